"""Folders that list their own files: those of `datasets.save_to_disk`, and MosaicML's MDS."""

import os
import re
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from tokenloom.core.errors import Error, NoSplit, UsageError, quoted, warn, wrap_os_errors
from tokenloom.core.spelling import option
from tokenloom.formats.table import MDS_SHARD
from tokenloom.io import inputs, remote
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import is_url, is_web
from tokenloom.sources.hub_layout import SavedDataset

T = TypeVar("T")
_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train|val|valid|validation|eval|dev|test)(?![a-z])")


class _SavedSplits(msgspec.Struct):
    splits: list[str]


def split_of(name: str) -> str:
    """Tell the split from a word in a name, as nanoGPT, llm.c and the Hub name their files."""
    word = found[1].lower() if (found := _SPLIT_WORD.search(name)) else "train"
    return word if word in ("train", "test") else "val"


def listed_files(folder: str, files: Sequence[InputFile]) -> list[InputFile] | None:
    """Return the Arrow files that a saved dataset lists, or the index of MDS, or None."""
    named = {file.name: file for file in files}
    if "state.json" in named and "dataset_info.json" in named:
        listed = _parse(named["state.json"], SavedDataset).files
        if missing := [file.filename for file in listed if file.filename not in named]:
            raise Error(f"{folder}: lacks {quoted(missing)}. Copy the whole folder.")
        if not listed:
            raise Error(f"{folder}: holds no documents.")
        return [named[file.filename] for file in listed]
    if any(map(_is_shard, named)):
        if "index.json" not in named:
            raise Error(
                f"{folder}: has shards of MDS but no index.json, so their writer has not "
                "finished. Wait for it, or write them again."
            )
        return [named["index.json"]]
    return None


def saved_split(folder: str, files: Sequence[InputFile], split: str) -> str | None:
    """Return the folder of a split of a saved `DatasetDict`, or None if this is no such folder."""
    if not (file := next((f for f in files if f.name == "dataset_dict.json"), None)):
        return None
    names = _parse(file, _SavedSplits).splits
    return f"{folder}/{_choose(folder, names, split, may_join=False)[0]}"


def subfolders(folder: str, split: str) -> list[str]:
    """Return the split's subfolders, among those that hold a saved dataset or MDS."""
    names = {
        os.path.basename(os.path.dirname(path))
        for path in _second_level(folder)
        if os.path.basename(path) in ("index.json", "state.json") or _is_shard(path)
    }
    if not (visible := sorted(name for name in names if not name.startswith("."))):
        return []
    return [f"{folder}/{name}" for name in _choose(folder, visible, split, may_join=True)]


def _is_shard(name: str) -> bool:
    return bool(re.search(rf"{MDS_SHARD}\Z", name))


def _second_level(folder: str) -> list[str]:
    if is_url(folder):
        found = {} if is_web(folder) else remote.listing(folder, maxdepth=2)
        return [url for url in found if os.path.dirname(url) != folder.rstrip("/")]
    if not os.path.isdir(folder):
        return []
    with wrap_os_errors(folder, "list"):
        paths = [f"{folder}/{name}" for name in os.listdir(folder) if name != "lost+found"]
    return [file.path for path in paths for file in inputs.list_files(path)]


def _choose(folder: str, names: Sequence[str], split: str, *, may_join: bool) -> list[str]:
    """Choose the names that make up a split. With `may_join`, those without a split's word do."""
    alike = [name for name in names if split_of(name) == split]
    exact = [split] if split in names else [name for name in alike if _SPLIT_WORD.fullmatch(name)]
    if len(exact) == 1:
        if others := [name for name in alike if name not in exact]:
            warn(f'{folder}: only "{exact[0]}" is read, and not {quoted(others)}.')
        return exact
    if not alike:
        raise NoSplit(f'{folder} has no "{split}" split (it has {quoted(names)}).')
    if len(alike) > 1 and (not may_join or any(map(_SPLIT_WORD.search, alike))):
        raise UsageError(
            f'{folder}: any of {quoted(alike)} could be its "{split}" split. Pass '
            f"{option('split', alike[0])}, or open a list of their folders."
        )
    return alike


def _parse(file: InputFile, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(file.read(0, file.size), type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Error(
            f"{file.path}: damaged, or not as `datasets` saves it ({error}). Copy it again."
        ) from None
