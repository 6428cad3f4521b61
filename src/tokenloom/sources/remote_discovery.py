"""The files that URLs name, with the names that they would have on a disk."""

import os
from collections.abc import Iterator, Sequence

from tokenloom.core.errors import Error
from tokenloom.io import inputs, remote
from tokenloom.io.files import MARKER
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import is_web
from tokenloom.sources import selection
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.readers import cleaned


def remote_files(
    sources: Sequence[str], options: ReadOptions, avoid: str
) -> Iterator[tuple[str, InputFile, str | None]]:
    """Each one's name, and any reason to skip it. With several hosts, a name is a URL."""
    found: dict[str, tuple[InputFile, str | None]] = {}
    named, homes = set(), set()
    for source, file in zip(sources, remote.threads().map(inputs.stat_file, sources), strict=True):
        if file or inputs.is_glob(source):
            matches = [file] if file else _listed(source, "glob", avoid)
            found |= {match.path: (match, None) for match in matches}
            named |= {match.path for match in matches}
            homes |= {os.path.dirname(match.path) for match in matches}
        else:
            matches = [] if is_web(source) else _listed(source, "find", avoid)
            found = dict(_in_folder(source, matches)) | found
            homes.add(source)
        if not matches:
            raise Error(f"{source}: no such object, and none under or like it. Check the URL.")
    hosts = {"/".join(home.split("/")[:3]) for home in homes}
    root = inputs.common_root([f"{home}/" for home in homes]) if len(hosts) == 1 else ""
    for url, (file, reason) in found.items():
        name = url.removeprefix(root)
        yield (
            name,
            file,
            reason or (None if url in named else selection.reason_to_skip_file(name, options)),
        )


def _listed(url: str, method: str, avoid: str) -> list[InputFile]:
    entries = remote.listing(url, method).items()
    kept = ((path, entry) for path, entry in entries if not path.startswith(f"{avoid}/"))
    return [InputFile(path, inputs.remote_stamp(entry)) for path, entry in kept if path[-1] != "/"]


def _in_folder(
    folder: str, files: list[InputFile]
) -> Iterator[tuple[str, tuple[InputFile, str | None]]]:
    paths = {file.path for file in files}
    outputs = {
        os.path.dirname(path): cleaned.listed_parts(os.path.dirname(path))
        for path in paths
        if os.path.basename(path) in (MARKER, cleaned.LISTING)
    }
    if outputs.get(folder, []) is None and f"{folder}/{MARKER}" in paths:
        raise Error(f"{folder} is a dataset, or an unfinished run. Name the text it came from.")
    for file in files:
        reason, home = None, os.path.dirname(file.path)
        if owner := next((owner for owner in outputs if file.path.startswith(f"{owner}/")), None):
            if (parts := outputs[owner]) is None:
                reason = "tokenloom's output" if f"{owner}/{MARKER}" in paths else None
            elif home != owner or file.name in (MARKER, *cleaned.BESIDE):
                continue
            elif file.name not in parts:
                reason = "not cleaned"
        if any(map(selection.is_hidden, file.path[len(folder) :].split("/"))):
            reason = reason or "hidden"
        elif file.name in selection.DATASETS_METADATA and f"{home}/dataset_info.json" in paths:
            reason = "metadata"
        yield file.path, (file, reason)
