"""From what a user names to files of tokens, each with its format."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tokenloom.core.errors import Error, NoSplit, quoted
from tokenloom.io import inputs
from tokenloom.io.inputs import InputFile, map_files
from tokenloom.store.manifest import MANIFEST, why_no_dataset

_BY_NAME = {
    "tokenloom": r"/manifest\.json",
    "megatron": r"\.idx",
    "datatrove": r"\.ds",
    "datatrove's": r"\.ds\.(index|metadata|loss)",
    "flat": r"\.(tok16|tok32|bin|npy)",
    "npz": r"\.npz",
    "tfrecord": r"\.tfrec(ords?)?([-._]\d[^/]*)?(\.(gz|gzip|zlib|zstd|z))?",
    "index": r"\.index",
    "dialogpt": r"/db(\.(dat|dir|bak|db|pag))?",
    "benchpress": r"\.(db|sqlite3?)",
    "config": r"\.json",
}
_IN_FOLDERS = ("megatron", "datatrove", "flat", "npz", "tfrecord", "dialogpt")


class FormatMatch(NamedTuple):
    format: str
    file: InputFile


def natural(path: str) -> list[tuple[int, str]]:
    """A key that puts `a_9` before `a_10`."""
    parts = re.split(r"([0-9]{1,30})", path)
    return [*((int(p), "") if i % 2 else (-1, p) for i, p in enumerate(parts)), (-1, path)]


def find(path: str, split: str) -> list[FormatMatch]:
    """A file, a folder, a glob, or the common start of Megatron's two files."""
    if file := inputs.stat_file(f"{path}/{MANIFEST}") or inputs.stat_file(path):
        return [_identify(file)]
    if file := inputs.stat_file(f"{path}.idx") or inputs.stat_file(f"{path}.dir"):
        return [_identify(file)]
    if inputs.is_glob(path) and not os.path.exists(path):
        if not (matches := sorted(inputs.glob_files(path), key=natural)):
            raise Error(f"No files match {path}. Check the pattern.")
        found = [entry for part in map_files(lambda p: find(p, split), matches) for entry in part]
    else:
        found = list(_in_folder(path, split))
    if not found:
        raise Error(why_no_dataset(path))
    return list(dict.fromkeys(found))


def _in_folder(folder: str, split: str) -> Iterator[FormatMatch]:
    files = sorted(inputs.list_files(folder), key=lambda file: natural(file.path))
    named = [(by_name(file.name), file) for file in files if not file.name.startswith(".")]
    if not any(kind in _IN_FOLDERS for kind, _ in named):
        yield from (
            FormatMatch("benchpress", file) for _, file in named if file.name == "encoded.db"
        )
    chosen = [file for kind, file in named if kind in _IN_FOLDERS]
    if len(splits := sorted(set(map(split_of, chosen)))) > 1:
        if split not in splits:
            raise NoSplit(f'{folder} has no "{split}" split (it has {quoted(splits)}).')
        chosen = [file for file in chosen if split_of(file) == split]
    yield from map_files(_identify, chosen)


def split_of(file: InputFile) -> str:
    """By a word in its name, as nanoGPT and llm.c have it."""
    word = re.search(
        r"(?i)(?<![a-z])(train|val|valid|validation|eval|dev|test)(?![a-z])", file.name
    )
    name = word[1].lower() if word else "train"
    return name if name in ("train", "test") else "val"


def by_name(name: str) -> str | None:
    path = f"/{name}"
    return next((k for k, end in _BY_NAME.items() if re.search(f"(?i){end}\\Z", path)), None)


def _identify(file: InputFile) -> FormatMatch:
    """A file that only goes with another stands for that one."""
    kind, stem = by_name(file.name), file.path.rpartition(".")[0]
    if kind == "datatrove's":
        return FormatMatch("datatrove", inputs.require_file(stem))
    if kind == "flat" and file.name.endswith(".bin") and (index := inputs.stat_file(f"{stem}.idx")):
        return FormatMatch("megatron", index)
    if kind == "dialogpt":
        return FormatMatch(kind, InputFile(os.path.dirname(file.path), (0, 0, 0)))
    return FormatMatch(kind or _by_content(file), file)


def _by_content(file: InputFile) -> str:
    from tokenloom.formats.tfrecord.framing import starts_with_record

    head = file.read(0, 16)
    if re.search(r"(?i)\.(txt|jsonl|csv|tsv|parquet|md)(\.\w+)?\Z", file.name):
        raise Error(f"{file.path}: holds text, not tokens. Tokenize it with `tokenloom build`.")
    if starts_with_record(head) or re.match(rb"\x1f\x8b\x08|\x78[\x01\x5e\x9c\xda]", head):
        return "tfrecord"
    return "npz" if head.startswith(b"PK\3\4") else "flat"
