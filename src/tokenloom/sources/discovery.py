"""Turn the files, folders, globs and URLs that a user names into a sorted list of files."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tokenloom.core.errors import Error, UsageError, one_of, quoted, warn, wrap_os_errors
from tokenloom.core.spelling import option
from tokenloom.io import inputs, remote
from tokenloom.io.files import MARKER
from tokenloom.io.inputs import InputFile, Stamp, is_glob, stamp_of
from tokenloom.io.urls import is_url, is_web
from tokenloom.sources import hub_layout, selection
from tokenloom.sources.formats import CHOICES, UNKNOWN, format_by_name, format_of, is_page
from tokenloom.sources.hub_layout import Found
from tokenloom.sources.options import SourceOptions
from tokenloom.sources.readers import cleaned
from tokenloom.sources.sniffing import format_of_file


class SourceFile(NamedTuple):
    path: str
    """The path as the user would write it, for opening and for messages."""
    name: str
    """The path from the folder that holds all sources, for the manifest."""
    format: str
    stamp: Stamp
    is_val: bool = False
    """Whether all its documents go to the val split."""

    @property
    def input(self) -> InputFile:
        return InputFile(self.path, self.stamp)

    @property
    def size(self) -> int:
        return self.stamp[0]


@dataclass
class Discovery:
    files: list[SourceFile] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The names of the files that are not read, each with the reason."""
    kept: list[str] = field(default_factory=list)
    """The fields that `clean` kept in these files."""


def find_files(
    sources: Sequence[str], options: SourceOptions, *, avoid: str, in_parts: bool = True
) -> Discovery:
    """List every file once, in the order of its path's bytes, whatever the order of `sources`.

    A file that is named, or matched by a glob, is taken whatever its name, unless it is
    excluded, or a glob matches the test part of a dataset. `avoid` is the output folder.
    Unless `in_parts`, files that are named as validation or test data are like any others.
    """
    if not sources:
        raise UsageError("No sources were given. Name some files, folders or globs.")
    if options.format is not None:
        one_of(option("format"), options.format, CHOICES)
    found, urls = Discovery(), [source for source in sources if is_url(source)]
    entries: dict[str, Found] = {}
    if len(urls) < len(sources):
        entries |= _local_files(
            [source for source in sources if not is_url(source)], options, avoid
        )
    for name, url, entry in _remote_files(urls, options, avoid) if urls else ():
        entries[url if name in entries else name] = entry
    hub_layout.skip_strangers(entries, options)
    for name, entry in entries.items():
        if selection.is_excluded(_printable(name), options):
            entry.reason = "excluded"
        if name.endswith(cleaned.VAL_SUFFIX):
            entry.part = "validation"
    if in_parts:
        hub_layout.assign_parts(entries, options)
    for name in sorted(entries, key=lambda name: os.fsencode(name).replace(b"/", b"\0")):
        if (entry := entries[name]).reason:
            found.skipped.append((_printable(name), entry.reason))
        else:
            file = _source_file(entry.path, _printable(name), format_of(name, options))
            is_val = entry.part and options.use_of(entry.part) == "val"
            found.files.append(file._replace(is_val=True) if is_val else file)
    found.skipped.sort(key=lambda pair: pair[1] != hub_layout.TEST_PART)  # the first are shown
    found.files = _with_known_formats(found.files, options)
    folders = {os.path.dirname(file.path) for file in found.files if file.format == "cleaned"}
    found.kept = list(dict.fromkeys(n for folder in sorted(folders) for n in cleaned.kept(folder)))
    if not found.files:
        passed = f" Skipped: {quoted(name for name, _ in found.skipped)}." if found.skipped else ""
        if any(is_page(name) or format_by_name(name) == "warc" for name, _ in found.skipped):
            passed += "" if options.reads_pages else f" Web pages need {option('clean', 'html')}."
        raise Error(
            f"No files to read in {quoted(sources)}.{passed} A folder gives its data files and "
            f"its .txt; take others as plain text with {option('include')}, as in "
            f"{option('include', '*.md')}."
        )
    return found


def _printable(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def _with_known_formats(files: list[SourceFile], options: SourceOptions) -> list[SourceFile]:
    """Look into each file with an unknown extension, and into the first that is named as text."""
    unknown = [file for file in files if file.format == UNKNOWN]
    formats = iter(inputs.map_files(lambda file: format_of_file(file.input, options), unknown))
    is_free = not (options.format or options.split_on)
    for file in [file for file in files if is_free and format_by_name(file.name) == "text"][:1]:
        if (found := format_of_file(file.input, options)) != "text":
            warn(
                f"{file.path} is read as one plain document, but looks like {found}. Choose with "
                f"{option('format', found)} or {option('format', 'text')}."
            )
    return [f._replace(format=next(formats)) if f.format == UNKNOWN else f for f in files]


def _local_files(sources: Sequence[str], options: SourceOptions, avoid: str) -> dict[str, Found]:
    named = {os.path.abspath(path): path for source in sources for path in _expand(source)}
    written_out = {os.path.abspath(os.path.expanduser(source)) for source in sources}
    avoid = os.path.realpath(avoid)
    for full, path in list(named.items()):
        if (os.path.realpath(full) + os.sep).startswith(avoid + os.sep):
            if path in sources:
                out = option("out")
                raise UsageError(f"The source {path} is inside {out}. Give {out} another folder.")
            del named[full]
    folders = {full for full in named if os.path.isdir(full)}
    parents = [full if full in folders else os.path.dirname(full) for full in named]
    root = os.path.join(os.path.commonpath(parents or ["/"]), "")

    entries: dict[str, Found] = {}
    for full in sorted(folders):
        if _is_other_output(full):
            raise Error(
                f"{named[full]} is a dataset, or the output of a run that has not finished. "
                "Name the text that it came from, or finish that run."
            )
        prefix = os.path.join(full, "").removeprefix(root)
        spelled = prefix.count("/") if full in written_out else 0
        for name, path, reason in _walk(named[full], prefix, {avoid}):
            entries[name] = Found(
                path, reason or selection.reason_to_skip_file(name, options), spelled
            )
    for full in named.keys() - folders:
        name = full.removeprefix(root)
        spelled = name.count("/") + 1 if full in written_out else 0
        entries[name] = Found(named[full], None, spelled, in_folder=False)
    return entries


def _expand(source: str) -> list[str]:
    path = os.path.expanduser(source)
    if os.path.lexists(path):
        return [path]
    if not is_glob(path):
        raise Error(f"{source or repr('')}: no such file or folder. Check the path.")
    if matches := inputs.glob_files(path):
        return matches
    raise Error(f"No files match {source}. Check the pattern; ** reaches into folders.")


def _walk(folder: str, prefix: str, barred: set[str]) -> Iterator[tuple[str, str, str | None]]:
    """Yield names, paths and reasons to skip. Links are followed, but not into `barred` ones."""
    barred = barred | {os.path.realpath(folder)}
    with wrap_os_errors(folder, "list"):
        entries = list(os.scandir(folder))
    names = {entry.name for entry in entries}
    if (parts := cleaned.listed_parts(folder)) is not None:
        yield from ((prefix + part, os.path.join(folder, part), None) for part in parts)
        others = names - {*parts, *cleaned.BOOKKEEPING}
        yield from ((prefix + name, name, "not cleaned") for name in others if name[0] != ".")
        return
    for entry in entries:
        name = prefix + entry.name
        with wrap_os_errors(entry.path, "read"):
            is_folder = entry.is_dir()
        if is_folder and os.path.realpath(entry.path) in barred:
            continue
        if selection.is_hidden(entry.name):
            yield f"{name}/" if is_folder else name, entry.path, "hidden"
        elif not is_folder:
            yield name, entry.path, None
        elif _is_other_output(entry.path):
            yield name + "/", entry.path, "tokenloom's output"
        else:
            yield from _walk(entry.path, name + "/", barred)


def _is_other_output(folder: str) -> bool:
    marker = inputs.stat_file(os.path.join(folder, MARKER))
    return marker is not None and cleaned.listed_parts(folder) is None


def _source_file(path: InputFile | str, name: str, kind: str) -> SourceFile:
    if isinstance(path, InputFile):
        return SourceFile(path.path, name, kind, path.stamp)
    try:
        status = os.stat(path)
    except OSError as error:
        remedy = f"Mend it, or leave it out with {option('exclude')}."
        raise Error(f"{path}: cannot read: {error.strerror}. {remedy}") from error
    if not stat.S_ISREG(status.st_mode):
        raise Error(f"{path}: a pipe or device, which cannot be read twice. Save it to a file.")
    if kind == "sqlite":
        from tokenloom.sources.readers.sqlite import refuse_unfinished

        refuse_unfinished(path)
    return SourceFile(path, name, kind, stamp_of(status))


def _remote_files(
    sources: Sequence[str], options: SourceOptions, avoid: str
) -> Iterator[tuple[str, str, Found]]:
    """Yield each object's name and URL with what was found. Across hosts, names are URLs."""
    found: dict[str, tuple[InputFile, str | None]] = {}
    named, parents, written_out = set(), set(), {source.rstrip("/") for source in sources}
    for source, file in zip(sources, remote.threads().map(inputs.stat_file, sources), strict=True):
        if file or inputs.is_glob(source):
            matches = [file] if file else _listed(source, "glob", avoid)
            found |= {match.path: (match, None) for match in matches}
            named |= {match.path for match in matches}
            parents |= {os.path.dirname(match.path) for match in matches}
        else:
            matches = [] if is_web(source) else _listed(source, "find", avoid)
            found = dict(_in_folder(source, matches)) | found
            parents.add(source)
        if not matches:
            raise Error(f"{source}: no such object, and none under or like it. Check the URL.")
    hosts = {"/".join(parent.split("/")[:3]) for parent in parents}
    root = inputs.common_root([f"{parent}/" for parent in parents]) if len(hosts) == 1 else ""
    for url, (file, reason) in found.items():
        name = url.removeprefix(root)
        reason = reason or (None if url in named else selection.reason_to_skip_file(name, options))
        written = url
        while written.startswith(root) and "/" in written and written not in written_out:
            written = written.rpartition("/")[0]
        spelled = written.removeprefix(root).count("/") + 1 if written.startswith(root) else 0
        yield name, url, Found(file, reason, spelled, in_folder=url not in named)


def _listed(url: str, method: Literal["find", "glob"], avoid: str) -> list[InputFile]:
    entries = remote.listing(url, method).items()
    kept = ((path, entry) for path, entry in entries if not path.startswith(f"{avoid}/"))
    return [InputFile(path, inputs.remote_stamp(entry)) for path, entry in kept]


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
        reason, parent = None, os.path.dirname(file.path)
        if owner := next((owner for owner in outputs if file.path.startswith(f"{owner}/")), None):
            if (parts := outputs[owner]) is None:
                reason = "tokenloom's output" if f"{owner}/{MARKER}" in paths else None
            elif parent != owner or file.name in (MARKER, *cleaned.BOOKKEEPING):
                continue
            elif file.name not in parts:
                reason = "not cleaned"
        if any(map(selection.is_hidden, file.path[len(folder) :].split("/"))):
            reason = reason or "hidden"
        yield file.path, (file, reason)
