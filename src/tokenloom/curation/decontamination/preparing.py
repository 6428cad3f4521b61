"""Get the benchmarks' index, from the cache if they have not changed. Refuse a useless one."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from tokenloom.core.errors import Error, UsageError, quoted, warn, wrap_os_errors
from tokenloom.core.garbage import collecting_seldom
from tokenloom.core.hashing import checksum_of, digest
from tokenloom.core.spelling import option
from tokenloom.core.wording import by_reason, count
from tokenloom.curation.decontamination import indexing
from tokenloom.curation.decontamination.benchmarks import (
    Benchmark,
    advice_for_benchmarks,
    find_benchmarks,
)
from tokenloom.curation.decontamination.findings import BenchmarkHits
from tokenloom.curation.decontamination.index import TOPIC, IndexRecord
from tokenloom.curation.decontamination.items import ItemReader
from tokenloom.curation.decontamination.options import DecontaminationOptions
from tokenloom.curation.decontamination.scan import RECIPE
from tokenloom.curation.texts import TextReader, decoding_of
from tokenloom.curation.words import WORD_RECIPE
from tokenloom.io.urls import is_url
from tokenloom.sources.discovery import SourceFile
from tokenloom.store.derived import derive
from tokenloom.store.folder import Folder
from tokenloom.store.storage import Storage

_MOST_FIELDS = 100
"""So many names are kept, since some files use their data as names."""
_FIELDS = option("benchmark_fields")
_REMEDIES = {
    indexing.NO_TEXT: f"Choose other fields with {_FIELDS}.",
    indexing.TOO_SHORT: f"Lower {option('benchmark_min_words')}, or choose longer fields with "
    f"{_FIELDS}.",
    indexing.UNKNOWN_TOKENS: "The dataset's tokenizer cannot spell its words. Curate a build that "
    f"has another tokenizer, such as {option('tokenizer', 'bytes')}.",
    indexing.FILLER: f"Choose fields that have words with {_FIELDS}.",
    indexing.BOILERPLATE: f"Choose fields that differ from item to item with {_FIELDS}.",
}


def prepare_index(options: DecontaminationOptions, storage: Storage) -> tuple[Path, IndexRecord]:
    """Return the folder and the record of an index in which every benchmark has n-grams."""
    reader = TextReader(storage, "whole")
    with advice_for_benchmarks(), collecting_seldom():
        benchmarks = find_benchmarks(options)
        key = digest(
            [RECIPE, WORD_RECIPE, options.benchmark_min_words, options.reading_options()],
            decoding_of(storage),
            [(b.name, b.fields, b.has_own_fields) for b in benchmarks],
            [[(b.name_of(file), *_version(file)) for file in b.files] for b in benchmarks],
        )
        make = partial(_make, benchmarks, options, reader)
        folder, record = derive(TOPIC, key, IndexRecord, make, "the index of the benchmarks")
    for hits in record.benchmarks:
        if 2 * (sum(hits.unsearched.values()) + hits.joined) > hits.items:
            reasons = hits.unsearched | (
                {"matched only with their answers": hits.joined} if hits.joined else {}
            )
            warn(
                f"Most of the {count(hits.items, 'item')} of {quoted([hits.name])} would be missed "
                f"in a page that has only the question: {by_reason(reasons)}. {_remedy(hits)}"
            )
    return folder, record


def _version(file: SourceFile) -> tuple[object, ...]:
    if is_url(file.path) and file.stamp[1]:
        return file.path, file.format, file.stamp
    return file.format, checksum_of(file.input.chunks(0, file.size, 1 << 20))


def check_benchmarks(options: DecontaminationOptions) -> None:
    """Raise if a benchmark cannot be read, or lacks the chosen fields. This needs no dataset."""
    with advice_for_benchmarks(), collecting_seldom():
        _read(find_benchmarks(options), options, None)


def _read(
    benchmarks: Sequence[Benchmark],
    options: DecontaminationOptions,
    indexer: indexing.Indexer | None,
) -> None:
    unmet = {field for one in benchmarks if not one.has_own_fields for field in one.fields}
    known: list[str] = []
    for benchmark in benchmarks:
        hits = BenchmarkHits(benchmark.name, len(benchmark.files))
        reader = ItemReader(benchmark, options)
        if indexer:
            indexer.start(hits)
        for items in reader.lots():
            hits.items += len(items)
            if indexer:
                indexer.add(items)
        hits.fields = [name for name, used in reader.is_used.items() if used][:_MOST_FIELDS]
        hits.unused_fields = [n for n, used in reader.is_used.items() if not used][:_MOST_FIELDS]
        hits.skipped = dict(reader.skipped)
        _require_fields(benchmark, reader, hits)
        unmet -= reader.chosen_fields_met
        known += hits.fields + hits.unused_fields
    if unmet:
        raise UsageError(
            f"No benchmark has text in {quoted(sorted(unmet))}. Give {_FIELDS} some of "
            f"{quoted(dict.fromkeys(known), limit=20)}."
        )


def _make(
    benchmarks: Sequence[Benchmark],
    options: DecontaminationOptions,
    text_reader: TextReader,
    folder: Folder,
) -> IndexRecord:
    with wrap_os_errors(folder.location, "write"), ExitStack() as files:

        def new_file() -> IO[bytes]:
            return files.enter_context(tempfile.TemporaryFile(dir=folder.path))

        indexer = indexing.Indexer(options.benchmark_min_words, text_reader.as_stored, new_file)
        _read(benchmarks, options, indexer)
        record = indexer.finish(folder)
    for benchmark, hits in zip(benchmarks, record.benchmarks, strict=True):
        if not hits.ngrams:
            raise Error(
                f"{benchmark.path}: none of its items can be looked for: "
                f"{by_reason(hits.unsearched)}, in the fields {quoted(hits.fields)}, where a text "
                f"needs {options.benchmark_min_words} words. {_remedy(hits)}"
            )
    return record


def _require_fields(benchmark: Benchmark, reader: ItemReader, hits: BenchmarkHits) -> None:
    if not reader.is_used:
        found = f"none of its {count(hits.items, 'record')} has text" if hits.items else "empty"
        raise Error(f"{benchmark.path}: {found}. Leave it out of {option('decontaminate')}.")
    lacking = [field for field in benchmark.fields if field not in reader.chosen_fields_met]
    if not hits.fields or (lacking and benchmark.has_own_fields):
        names = hits.fields + hits.unused_fields
        found = f"no text in {quoted(lacking)}" if lacking else "no field that looks like an item's"
        raise UsageError(
            f"{benchmark.path}: {found}. It has text in {quoted(names, limit=20)}. Choose as in "
            f"{option('benchmark_fields', f'{benchmark.name}={names[0]}')}."
        )


def _remedy(hits: BenchmarkHits) -> str:
    usual = max(hits.unsearched, key=hits.unsearched.__getitem__, default=indexing.TOO_SHORT)
    return _REMEDIES[usual]
