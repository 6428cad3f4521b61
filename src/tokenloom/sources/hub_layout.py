"""Folders as Hugging Face lays them out: which files belong to the dataset, and to which part.

A part is "train", "validation" or "test". `datasets` saves a list of a dataset's files, a cloned
repository may have one in its README, and otherwise words in the names tell the parts apart.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from tokenloom.core.errors import Error, UsageError, quoted, warn
from tokenloom.core.spelling import option
from tokenloom.io.inputs import InputFile, require_file
from tokenloom.sources.formats import format_by_name, is_code_or_markup
from tokenloom.sources.options import SourceOptions

TEST_PART = "test split"
"""The reason under which a file of that part is skipped."""
_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_PATTERNS = {
    part: re.compile(rf"(?<![A-Za-z])({words})(?![A-Za-z])") for part, words in _WORDS.items()
}
_ANY_WORD = re.compile("|".join(_WORDS.values()), re.IGNORECASE)
_ABOUT_DATA = {"dataset_info.json", "dataset_dict.json", "state.json", "dummy_data.zip"}
_ABOUT_REPOSITORY = {"LICENSE.txt", "NOTICE.txt", "requirements.txt"}
_LEFTOVER = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
"""`datasets` leaves such a file in a dataset's folder for each `map` or `filter`."""
_FRONT_MATTER = re.compile(r"\s*---\r?\n(.*?)\n---", re.DOTALL)
_CARD_BYTES = 4 << 20


@dataclass
class Found:
    """A file that a source leads to. It is known by its name below the folder of all sources."""

    path: InputFile | str
    reason: str | None = None
    """Why it is skipped."""
    spelled: int = 0
    """How many leading components of its name the user wrote out."""
    in_folder: bool = True
    """Whether it was found in a folder, and not named or matched by a glob."""
    part: str | None = None

    @property
    def location(self) -> str:
        return self.path.path if isinstance(self.path, InputFile) else self.path

    def read(self, limit: int) -> bytes:
        file = self.path if isinstance(self.path, InputFile) else require_file(self.path)
        return file.read(0, min(file.size, limit))


class _SavedFile(msgspec.Struct):
    filename: str


class SavedDataset(msgspec.Struct):
    """The `state.json` of `save_to_disk`."""

    files: list[_SavedFile] = msgspec.field(name="_data_files")


def skip_strangers(found: Mapping[str, Found], options: SourceOptions) -> None:
    """Skip the files that lie in a dataset's folder, but are not its data."""
    folders: dict[str, dict[str, Found]] = defaultdict(dict)
    for name, file in found.items():
        folder, _, own = name.rpartition("/")
        folders[folder][own] = file
    for folder, files in folders.items():
        depth = folder.count("/") + bool(folder)
        unnamed = {name: file for name, file in files.items() if file.spelled <= depth}
        walked = {name: file for name, file in files.items() if file.in_folder}
        about = {"dataset_infos.json"}
        if "dataset_info.json" in files or "dataset_dict.json" in files:
            about |= _ABOUT_DATA
        if ".gitattributes" in files and "README.md" in files and not options.include:
            about |= _ABOUT_REPOSITORY
        for name in unnamed.keys() & about:
            unnamed[name].reason = "metadata"
        if "dataset_info.json" in walked and "state.json" in walked:
            _keep_saved_files(walked)
        if any(name.endswith(".arrow") and not _LEFTOVER.fullmatch(name) for name in files):
            for name in filter(_LEFTOVER.fullmatch, unnamed):
                files[name].reason = "not in the dataset"
        if "README.md" in walked and not options.include:
            _follow_card(walked["README.md"], folder, found)


def _keep_saved_files(files: Mapping[str, Found]) -> None:
    state = files["state.json"]
    where = state.location
    try:
        saved = msgspec.json.decode(state.read(1 << 26), type=SavedDataset)
    except (msgspec.DecodeError, UnicodeError):
        warn(f"{where} does not list the dataset's files, so all in its folder are read.")
        return
    listed = {file.filename for file in saved.files}
    if missing := sorted(listed - files.keys()):
        raise Error(
            f"{where}: lists {quoted(missing)}, which the folder lacks. Copy the whole folder."
        )
    for name in files.keys() - listed:
        files[name].reason = files[name].reason or "not in the dataset"


def _follow_card(card: Found, folder: str, found: Mapping[str, Found]) -> None:
    """Keep the files that a README's `configs` name. If none of them is there, keep all."""
    from fsspec.utils import glob_translate

    prefix, parts = f"{folder}/" if folder else "", dict[str, str | None]()
    patterns = [(re.compile(glob_translate(glob)), split) for glob, split in _data_files(card)]
    own = {name: file for name, file in found.items() if patterns and name.startswith(prefix)}
    for name, file in own.items():
        for pattern, split in patterns:
            if not file.reason and pattern.match(name.removeprefix(prefix)):
                parts[name] = parts.get(name) or (split and (part_of(split) or "train"))
    has_train = "train" in parts.values()
    for name, file in own.items() if parts else ():
        if name not in parts and file.in_folder:
            file.reason = file.reason or "not in the README's configuration"
        elif has_train:
            file.part = parts.get(name)


def _data_files(card: Found) -> Iterator[tuple[str, str | None]]:
    """Yield the globs of the default configuration, or else of all, each with its split."""
    text = card.read(_CARD_BYTES).decode("utf-8-sig", "replace")
    if not (front := _FRONT_MATTER.match(text)) or not re.search("(?m)^configs:", front[1]):
        return
    import yaml

    try:
        configs = yaml.load(front[1], yaml.BaseLoader)["configs"]
        flagged = [c for c in configs if c.get("default", "").lower() == "true"]
        default = flagged or [c for c in configs if c["config_name"] == "default"]
        if not default and configs[1:]:
            names = quoted(config["config_name"] for config in configs)
            warn(
                f"{card.location} has the configurations {names} and no default, so all are read. "
                f"They may overlap. Choose with {option('include')}."
            )
        for config in default or configs:
            for glob, split in _globs(config.get("data_files", "**")):
                yield posixpath.normpath(posixpath.join(config.get("data_dir", ""), glob)), split
    except (yaml.YAMLError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Error(
            f"{card.location}: its configs cannot be read "
            f"({quoted([error])}). Mend them, or choose the files with {option('include')}."
        ) from None


def _globs(files: Any) -> Iterator[tuple[str, str | None]]:
    if isinstance(files, dict):
        files = [{"split": split, "path": path} for split, path in files.items()]
    for entry in [files] if isinstance(files, str) else files:
        paths, split = (entry, None) if isinstance(entry, str) else (entry["path"], entry["split"])
        yield from ((path, split) for path in ([paths] if isinstance(paths, str) else paths))


def part_of(name: str) -> str | None:
    """Return the part that a word in a name stands for, unless it has words of several.

    As on the Hub, the word is in lower case. It may be in any if it is the whole name.
    """
    if (stem := name.partition(".")[0]).isalpha():
        name = name.replace(stem, stem.lower(), 1)
    if " " in name:  # a title, such as "the test of time"
        return None
    parts = [part for part, pattern in _PATTERNS.items() if pattern.search(name)]
    return parts[0] if len(parts) == 1 else None


def assign_parts(found: Mapping[str, Found], options: SourceOptions) -> None:
    """Give files their parts by their names, and skip those of a part that is not wanted."""
    read = {name: file for name, file in found.items() if not file.reason}
    if any(map(_ANY_WORD.search, read)):
        _assign_by_names(read, is_asked=bool(options.splits))
    if options.splits and not any(file.part for file in read.values()):
        raise UsageError(
            f"{option('splits')} was given, but nothing is named as validation or test data. "
            "Leave it out."
        )
    for file in read.values():
        if file.part and options.use_of(file.part) == "skip":
            file.reason = TEST_PART if file.part == "test" else f"{file.part} split"


def _assign_by_names(read: Mapping[str, Found], *, is_asked: bool) -> None:
    """A folder has parts if most entries are named so, one as train, and these hold no code."""
    entries: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in read:
        for depth, own in enumerate(components := name.split("/")):
            entries[tuple(components[:depth])][own].append(name)
    doubtful = []
    for folder, own_entries in sorted(entries.items()):
        parts = {entry: part for entry in own_entries if (part := part_of(entry))}
        files = {name: part for entry, part in parts.items() for name in own_entries[entry]}
        if any(map(is_code_or_markup, files)):
            continue
        if not (has_train := "train" in parts.values()):  # then only files of records raise a doubt
            files = {
                n: part for n, part in files.items() if format_by_name(n) not in (None, "text")
            }
            files = files if len(own_entries) > 1 else {}
        is_most = has_train and 2 * len(parts) >= len(own_entries)
        is_all_train = set(parts.values()) == {"train"}
        for name, part in files.items():
            file = read[name]
            is_clear = is_most and file.spelled <= len(folder)
            if file.part is None and part != "train":
                if is_asked or is_clear:
                    file.part = part
                else:
                    doubtful.append(name)
            elif is_asked and not is_all_train and part == "train":
                file.part = file.part or part
    if doubtful := [name for name in doubtful if not read[name].part]:
        warn(
            f"{quoted(doubtful, limit=3)} will be trained on, though named as validation or test "
            f"data. With {option('splits', 'test=skip')}, test data is skipped and validation data "
            "becomes the val split."
        )
