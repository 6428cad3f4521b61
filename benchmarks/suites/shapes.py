"""The same text in awkward shapes: does a build keep its cores busy? And what does a rerun cost?"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import WORKERS, Bench
from benchmarks.corpus import Corpus, write_evenly
from benchmarks.report import Result, say

FILES = 100_000
BUSY = 0.75 * WORKERS
"""Starting up is on one core, and is included."""


def _plain(corpus: Corpus, folder: Path) -> None:
    folder.mkdir()
    with open(folder / "all.jsonl", "wb") as file:
        file.writelines(corpus.lines())


def _compressed(corpus: Corpus, folder: Path) -> None:
    write_evenly(corpus.lines(), folder, files=1)


def _parquet(corpus: Corpus, folder: Path) -> None:
    folder.mkdir()
    texts = corpus.texts()
    with pq.ParquetWriter(folder / "all.parquet", pa.schema({"text": pa.string()})) as writer:
        while rows := list(islice(texts, 1000)):
            writer.write_table(pa.table({"text": rows}))


def _small_files(corpus: Corpus, folder: Path, files: int = FILES) -> None:
    size = max(1, int(0.85 * corpus.size / FILES))
    pieces = (text[at : at + size] for text in corpus.texts() for at in range(0, len(text), size))
    for number, piece in enumerate(islice(pieces, files)):
        (parent := folder / f"{number // 1000:03}").mkdir(parents=True, exist_ok=True)
        (parent / f"{number:06}.txt").write_bytes(piece.encode())


SHAPES = {
    "one plain file": _plain,
    "one compressed file": _compressed,
    "one Parquet file": _parquet,
    f"{FILES:,} small files": _small_files,
}


def measure(bench: Bench) -> Iterator[Result]:
    for shape, write in SHAPES.items():
        say(f"  {shape}")
        with bench.fresh_folder() as folder:
            write(bench.corpus, folder / "in")
            runs = []
            for _ in range(bench.repeats):
                with bench.fresh_folder() as out:
                    runs.append(bench.build(folder / "in", out))
        busy = median(run.cpu / run.seconds for run in runs)
        yield Result(f"build, {shape}, time", "s", median(run.seconds for run in runs))
        yield Result(f"build, {shape}, cores busy", "cores", busy, target=("at least", BUSY))

    with bench.fresh_folder() as folder:
        _small_files(bench.corpus, folder / "in", FILES // 10)
        for what, source in {"the corpus": bench.source, "10,000 files": folder / "in"}.items():
            with bench.fresh_folder() as out, bench.fresh_folder() as cache:
                runs = [bench.build(source, out, cache) for _ in range(1 + bench.repeats)]
            yield Result(f"unchanged rerun, {what}", "s", median(run.seconds for run in runs[1:]))
