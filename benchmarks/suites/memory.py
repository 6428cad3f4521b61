"""A build's peak memory: that of its largest process, as the input grows, and at its worst."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import WORKERS, Bench
from benchmarks.corpus import Corpus, random_words, sample, write_evenly
from benchmarks.measuring import medians
from benchmarks.report import Result

SIZES = {"100 MB": 10**8, "1 GB": 10**9}
LIMIT_MB = 1000
FLAT = 1.25
"""How much the peak may grow from the small input to the large one."""


def write_repeated_rows(folder: Path) -> None:
    """Write a Parquet file of under 1 kB that holds 4,000 identical rows of 1 MB."""
    rows = pa.DictionaryArray.from_arrays(pa.array([0] * 4000, pa.int32()), ["ab " * 350_000])
    table = pa.table({"text": rows})
    pq.write_table(table, folder / "rows.parquet", compression="zstd", store_schema=False)


def write_huge_metadata(folder: Path) -> None:
    """Write one short text whose metadata is 128 MiB of empty lists."""
    lists = b"[]," * ((128 << 20) // 3)
    (folder / "metadata.jsonl").write_bytes(b'{"text":"a","metadata":[%b[]]}\n' % lists)


AWKWARD = {
    "4,000 identical Parquet rows of 1 MB": write_repeated_rows,
    "a first record with 128 MiB of metadata": write_huge_metadata,
}


def measure(bench: Bench) -> Iterator[Result]:
    def peak(text: Corpus) -> float:
        with bench.fresh_folder() as out:
            return bench.build(text.folder, out).peak_mb

    texts = {"real text": partial(sample, bench.corpus), "random words": random_words}
    for kind, lines in texts.items():
        with bench.fresh_folder() as folder:
            # One file a worker, so that files grow too: small ones would hide reading one whole.
            trials = {
                f"{name} of {kind}": partial(
                    peak, write_evenly(lines(size), folder / str(size), files=WORKERS)
                )
                for name, size in SIZES.items()
            }
            peaks = medians(trials, bench.repeats, "MB")
        for name, megabytes in peaks.items():
            yield Result(f"build memory, {name}", "MB", megabytes, target=("under", LIMIT_MB))
        small, large = peaks.values()
        against = (f"at {next(iter(SIZES))}", small)
        yield Result(f"build memory is flat, {kind}", "MB", large, against, ("at most", FLAT))

    for name, write in AWKWARD.items():
        with bench.fresh_folder() as folder, bench.fresh_folder() as out:
            write(folder)
            megabytes = bench.build(folder, out).peak_mb
        yield Result(f"build memory, {name}", "MB", megabytes, target=("under", LIMIT_MB))

    if (times := max(SIZES.values()) / bench.corpus.size) > 1.1:
        bench.notes.append(
            f"memory: the largest real text is the corpus {times:,.1f} times over, "
            "so it has fewer distinct words than its size suggests."
        )
