"""Tell the benchmarks apart in the paths that a user names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import count

from tokenloom.core.errors import UsageError, quoted, warn
from tokenloom.core.spelling import option, renamed_options
from tokenloom.curation.decontamination.options import READING, DecontaminationOptions
from tokenloom.io.urls import is_url
from tokenloom.sources.discovery import SourceFile, find_files
from tokenloom.sources.formats import without_compression
from tokenloom.sources.hub_layout import part_of
from tokenloom.sources.options import SourceOptions

_PAPERWORK = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|requirements)(\.(txt|md|rst|cff))?", re.I
)
_SHARD = re.compile(r"[-_.]\d+[-_]of[-_]\d+.*")


@dataclass(frozen=True)
class Benchmark:
    name: str
    path: str
    files: list[SourceFile]
    fields: tuple[str, ...] = ()
    """The fields that the user chose, if any."""
    has_own_fields: bool = False
    """Whether they were chosen for this benchmark, and not for all."""

    def name_of(self, file: SourceFile) -> str:
        """Name a file as a view keeps it: the same wherever it lies, and however it was typed."""
        inside = os.path.relpath(file.path, os.path.dirname(os.path.abspath(self.path)))
        inside = inside.partition("?")[0] if is_url(file.path) else inside
        return encodable(os.path.join(os.path.dirname(self.name), inside))


def advice_for_benchmarks() -> AbstractContextManager[None]:
    """Make the readers' messages, which name options of `build`, name those of `curate`."""

    def rename(name: str, value: object) -> str | None:
        if name in READING:
            return option("benchmark_options", f"{name}={name.upper() if value is ... else value}")
        return option("benchmark_fields", value) if name == "text_field" else None

    return renamed_options(rename)


def find_benchmarks(options: DecontaminationOptions) -> list[Benchmark]:
    """List the benchmarks by name, each with its files and its chosen fields.

    Each file or folder in a named folder is a benchmark, unless they are the splits or the shards
    of one. Every split is read.
    """
    reading = SourceOptions(**options.reading_options())
    by_path: dict[str, dict[str, SourceFile]] = defaultdict(dict)
    typed: dict[str, str] = {}
    for source in options.benchmark_paths:
        files = _files(source, reading)
        is_named = files[0].path == os.path.expanduser(source)
        for path, file in [(files[0].path, files[0])] if is_named else _grouped(files):
            first = typed.setdefault(os.path.abspath(path), path)
            by_path[first].setdefault(os.path.abspath(file.path), file)
    benchmarks = [
        Benchmark(encodable(name), path, [*by_path[path].values()])
        for path, name in _names(list(by_path)).items()
    ]
    return _with_fields(sorted(benchmarks, key=lambda one: one.name), options.chosen_fields())


def encodable(text: str) -> str:
    """Replace lone surrogates, which JSON and the names of files can have, and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _files(source: str, reading: SourceOptions) -> list[SourceFile]:
    found = find_files([source], reading, avoid=os.devnull, in_parts=False)
    missed = [
        f"{name} ({reason})"
        for name, reason in found.skipped
        if reason not in ("hidden", "metadata", "excluded", "not included", "not in the dataset")
        and not _is_paperwork(name)
    ]
    if missed:
        warn(
            f"In {source}, {quoted(missed, limit=5)} will not be looked for. If that is a "
            f"benchmark's data, name it in {option('decontaminate')}."
        )
    return [file for file in found.files if not _is_paperwork(file.name)] or found.files


def _is_paperwork(name: str) -> bool:
    return bool(_PAPERWORK.fullmatch(os.path.basename(name)))


def _grouped(files: list[SourceFile]) -> Iterator[tuple[str, SourceFile]]:
    """Yield each of one source's files after the path of its benchmark."""
    entries = [file.name.partition("/")[0] for file in files]
    is_one = all(entry == "data" or _SHARD.search(entry) or _is_split(entry) for entry in entries)
    is_one &= len({_SHARD.sub("", entry) for entry in entries if not _is_split(entry)}) <= 1
    for entry, file in zip(entries, files, strict=True):
        folder = os.path.abspath(file.path) if file.path == file.name else file.path
        for _ in file.name.split("/"):
            folder = os.path.dirname(folder)
        if is_one:
            yield folder or os.getcwd(), file
        else:
            yield (
                os.path.join("" if file.path == file.name else folder, _SHARD.sub("", entry)),
                file,
            )


def _is_split(entry: str) -> bool:
    """Tell whether a name says only which split it is, as `test-00000-of-00001.parquet` does."""
    stem = _SHARD.sub("", entry).partition(".")[0].rstrip("0123456789-_").removeprefix("auxiliary_")
    return stem.isalpha() and part_of(stem) is not None and not stem.lower().startswith("eval")


def _names(paths: list[str]) -> dict[str, str]:
    """Name each benchmark. Namesakes get as much of their paths' ends as tells them apart."""
    names = {path: _short_name(path) for path in paths}
    for depth in count(1):
        uses = Counter(names.values())
        if not (namesakes := [path for path, name in names.items() if uses[name] > 1]):
            break
        names |= {path: "/".join(os.path.abspath(path).split("/")[-depth:]) for path in namesakes}
    return names


def _short_name(path: str) -> str:
    folder, name = os.path.split(os.path.abspath(without_compression(path)))
    stem, extension = os.path.splitext(name)
    stem = stem if extension[1:].isalpha() else name
    return f"{os.path.basename(folder)}/{stem}" if stem == "data" or _is_split(name) else stem


def _with_fields(benchmarks: list[Benchmark], chosen: dict[str, list[str]]) -> list[Benchmark]:
    own: dict[str, list[str]] = defaultdict(list)
    for given, fields in chosen.items():
        named = [one.path for one in benchmarks if _is_called(one, given)] if given else []
        if given and not named:
            raise UsageError(
                f"{option('benchmark_fields')} names the benchmark {quoted([given])}, but the "
                f"benchmarks are {quoted((one.name for one in benchmarks), limit=30)}."
            )
        for path in named:
            own[path] += fields
    return [
        replace(
            one,
            fields=tuple(dict.fromkeys(own.get(one.path) or chosen.get("", []))),
            has_own_fields=one.path in own,
        )
        for one in benchmarks
    ]


def _is_called(benchmark: Benchmark, given: str) -> bool:
    """Tell whether `given` is a benchmark's name, the name of its file, or a path that holds it."""
    paths = [os.path.abspath(file.path) for file in benchmark.files]
    inside = os.path.abspath(os.path.expanduser(given)) + os.sep
    return (
        f"/{benchmark.name}".casefold().endswith(f"/{given}".casefold())
        or all((path + os.sep).startswith(inside) for path in paths)
        or all(f"/{given.strip('/')}/" in f"/{file.path}/" for file in benchmark.files)
    )
