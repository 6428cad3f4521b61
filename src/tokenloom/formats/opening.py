"""Finding the token files that some paths name, and opening them as one storage."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tokenloom.core.errors import Error, NoSplit, UsageError, quoted, warn
from tokenloom.core.spelling import option
from tokenloom.formats import folders, listings
from tokenloom.formats.in_place import EosSplitStorage, sample
from tokenloom.formats.options import OpenOptions
from tokenloom.formats.table import FORMATS, module_of
from tokenloom.io import inputs
from tokenloom.io.files import MARKER
from tokenloom.io.inputs import InputFile, absolute, map_files
from tokenloom.store.manifest import MANIFEST
from tokenloom.store.storage import JoinedStorage, Storage
from tokenloom.store.versions import why_no_dataset

_SPARE_IDS = 8
"""Trainers put padding just past the vocabulary, so this many ids beyond it are accepted."""
_MAX_SAVED_PATHS = 64
"""A loader's state records the paths for `trace`, and must stay small."""
_LEFTOVER = r"cache-[0-9a-f]{16}"
"""`datasets` leaves such a file in a dataset's folder for each `map` or `filter`."""
_LISTINGS = {"index": r"\.index", "config": r"\.json"}
"""Files that name other files, and are tried after the formats. `listings` reads them."""


class FormatMatch(NamedTuple):
    format: str
    file: InputFile
    split: str | None = None
    """The split that its folder stands for. It outranks a word in the file's name."""


def open_storage(paths: Sequence[str], options: OpenOptions, *, check_ids: bool) -> Storage:
    """Open and concatenate the paths. With `check_ids`, a sample of ids must fit the tokenizer."""
    paths, split, tokenizer = list(map(absolute, paths)), options.split, options.tokenizer
    location = paths[0] + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    found: list[FormatMatch] = []
    for match in (match for part in map_files(lambda p: _find(p, split), paths) for match in part):
        if match.format == "config":
            pattern, its_tokenizer = listings.read_config(match.file, split)
            found += _find(absolute(pattern), "train")
            tokenizer = its_tokenizer if tokenizer is None else tokenizer
        elif split == "train" or match.format == "native" or _split_in(match) == split:
            found += _listed_in(match) if match.format == "index" else [match]
        else:
            raise NoSplit(f'{match.file.path} has no "{split}" split. Leave out {option("split")}.')
    if options.version is not None and [match.format for match in found] != ["native"]:
        raise UsageError(
            f"Only a single tokenloom dataset has versions, and {location} is not one. "
            f"Leave out {option('version')}."
        )
    parts: list[Storage] = []
    for name, matches in groupby(found, lambda match: match.format):
        parts += module_of(name).open_files(location, [match.file for match in matches], options)
    storage = parts[0] if len(parts) == 1 else JoinedStorage(location, parts)
    if options.eos_id is not None:
        storage = EosSplitStorage(storage, int(options.eos_id))
    if tokenizer is not None:
        _attach_tokenizer(storage, tokenizer, options.eos_id, check_ids)
    storage.split, storage.opened_with = split, _arguments_to_reopen(paths, options)
    return storage


def _listed_in(index: FormatMatch) -> list[FormatMatch]:
    beside = listings.in_one_folder(lines := listings.read_index(index.file))
    files = map_files(lambda line: listings.listed_file(line, index.file, beside), lines)
    return [FormatMatch("token_records", file) for file in files]


def _attach_tokenizer(storage: Storage, source: object, eos_id: int | None, check: bool) -> None:
    from tokenloom.building.outputs.text import tokenizer_info
    from tokenloom.tokenization.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(source, eos=eos_id, strict=False)
    is_new = storage.manifest.tokenizer is None
    storage.adopt(tokenizer_info(tokenizer), tokenizer.definition)
    if check and is_new:
        ids = sample(storage.tokens)
        if len(wrong := ids[(ids < 0) | (ids >= tokenizer.vocab_size + _SPARE_IDS)]):
            raise Error(
                f"{storage.location} has the id {wrong[0]}, but {tokenizer.name} has only "
                f"{tokenizer.vocab_size:,}. Check {option('tokenizer')} and {option('dtype')}."
            )


def _arguments_to_reopen(paths: Sequence[str], options: OpenOptions) -> dict[str, object]:
    """Return the arguments that JSON can hold, with local paths made absolute."""
    given, tokenizer = options.given(), options.tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        is_file = tokenizer != "bytes" and os.path.exists(tokenizer)
        given["tokenizer"] = os.path.abspath(tokenizer) if is_file else os.fspath(tokenizer)
    if len(paths) > 1:
        given["paths"] = paths if len(paths) <= _MAX_SAVED_PATHS else []
    return {name: value for name, value in given.items() if isinstance(value, str | int | list)}


def _natural_order(path: str) -> list[tuple[int, str]]:
    """Return a sort key that puts `a_9` before `a_10`."""
    parts = re.split(r"([0-9]{1,30})", path)
    return [*((int(p), "") if i % 2 else (-1, p) for i, p in enumerate(parts)), (-1, path)]


def _find(path: str, split: str) -> list[FormatMatch]:
    """Resolve a file, a folder, a glob, or the common prefix of Megatron's two files."""
    if file := inputs.stat_file(f"{path}/{MANIFEST}") or inputs.stat_file(path):
        return [_identify(file)]
    if file := inputs.stat_file(f"{path}.idx") or inputs.stat_file(f"{path}.dir"):
        return [_identify(file)]
    if inputs.is_glob(path) and not os.path.exists(path):
        if not (matches := sorted(inputs.glob_files(path), key=_natural_order)):
            raise Error(f"No files match {path}. Check the pattern.")
        found = [entry for part in map_files(lambda p: _find(p, split), matches) for entry in part]
    else:
        found = list(_in_folder(path, split))
    if not found:
        raise Error(why_no_dataset(path))
    return list(dict.fromkeys(found))


def _in_folder(folder: str, split: str) -> Iterator[FormatMatch]:
    files = sorted(inputs.list_files(folder), key=lambda file: _natural_order(file.path))
    if listed := folders.listed_files(folder, files):
        yield from map(_identify, listed)
    elif saved := folders.saved_split(folder, files, split):
        yield from _in_subfolders([saved], split)
    elif chosen := _token_files(folder, files):
        if len(splits := sorted({folders.split_of(file.name) for file in chosen})) > 1:
            if split not in splits:
                raise NoSplit(f'{folder} has no "{split}" split (it has {quoted(splits)}).')
            chosen = [file for file in chosen if folders.split_of(file.name) == split]
        yield from map_files(_identify, chosen)
    elif not inputs.stat_file(f"{folder}/{MARKER}"):
        yield from _in_subfolders(folders.subfolders(folder, split), split)


def _in_subfolders(paths: Sequence[str], split: str) -> Iterator[FormatMatch]:
    for path in sorted(paths, key=_natural_order):
        yield from (match._replace(split=split) for match in _find(path, "train"))


def _token_files(folder: str, files: Sequence[InputFile]) -> list[InputFile]:
    """Choose a folder's token files. Beside others, a table is more likely to be about them."""
    kinds = {file: _by_name(file.name) for file in files if not file.name.startswith(".")}
    wanted = {name for name, entry in FORMATS.items() if entry.in_folders}
    tables = [file for file, kind in kinds.items() if kind == "arrow"]
    chosen = (
        [file for file, kind in kinds.items() if kind in wanted]
        or [file for file in files if file.name in ("encoded.db", "index.json")][:1]
        or [file for file in tables if not re.match(_LEFTOVER, file.name)]
    )
    if unread := sorted(file.name for file in set(tables) - set(chosen)):
        warn(f"{folder}: left out {quoted(unread, limit=3)}. To read such a table, name its file.")
    return chosen


def _split_in(match: FormatMatch) -> str:
    return match.split or folders.split_of(match.file.name)


def _by_name(name: str) -> str | None:
    def ends_with(pattern: str | None) -> bool:
        return bool(pattern and re.search(f"(?i){pattern}\\Z", f"/{name}"))

    for kind, entry in FORMATS.items():
        if ends_with(entry.pattern):
            return kind
        if ends_with(entry.sidecars):
            return "sidecar"
    return next((kind for kind, pattern in _LISTINGS.items() if ends_with(pattern)), None)


def _identify(file: InputFile) -> FormatMatch:
    """Return the file's format. A file that only accompanies another stands for that one."""
    kind, stem = _by_name(file.name), file.path.rpartition(".")[0]
    if kind == "sidecar":
        return _identify(inputs.require_file(stem))
    if kind == "flat" and file.name.endswith(".bin") and (index := inputs.stat_file(f"{stem}.idx")):
        return FormatMatch("megatron", index)
    if kind == "dialogpt":
        return FormatMatch(kind, InputFile(os.path.dirname(file.path), (0, 0, 0)))
    return FormatMatch(kind or _by_content(file), file)


def _by_content(file: InputFile) -> str:
    from tokenloom.formats.tfrecord.framing import starts_with_record  # it loads numba

    head = file.read(0, 16)
    if head.startswith((b"PAR1\x15", b"ARROW1\0\0")):
        return "arrow"
    if re.search(r"(?i)\.(txt|jsonl|csv|tsv|parquet|md)(\.\w+)?\Z", file.name):
        raise Error(f"{file.path}: holds text, not tokens. Tokenize it with `tokenloom build`.")
    if starts_with_record(head) or re.match(rb"\x1f\x8b\x08|\x78[\x01\x5e\x9c\xda]", head):
        return "token_records"
    return "npz" if head.startswith(b"PK\3\4") else "flat"
