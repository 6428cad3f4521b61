"""Reading WARC and the steps for web text, on one core, beside datatrove where it has the step."""

import gzip
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.filters import C4QualityFilter
from datatrove.pipeline.formatters import PIIFormatter

from benchmarks.bench import Bench
from benchmarks.report import Result, say
from tokenloom.cleaning.steps import STEPS
from tokenloom.sources.discovery import find_files
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.reading import Reader

FIXTURES = Path(__file__).parents[3] / "shared/fixtures"
COPIES = 30


def measure(bench: Bench) -> Iterator[Result]:
    if not FIXTURES.is_dir():
        say("  skipped: it needs ../shared/fixtures")
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pages.warc.gz")
        path.write_bytes((FIXTURES / "warc/sample-0000.warc.gz").read_bytes() * COPIES)
        pages = _read(path)
        yield Result("reading WARC", "MB/s", _speed(lambda _: _read(path), pages))
    pages = pages[: len(pages) // COPIES * 3]
    for library in ("trafilatura", "resiliparse"):
        step = STEPS["html"].make(library)
        yield Result(f"html={library}", "MB/s", _speed(step, pages))

    lines = (FIXTURES / "webtext/c4_demo.jsonl").read_bytes().splitlines()
    lines += gzip.decompress((FIXTURES / "webtext/000.json.gz").read_bytes()).splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    # The peer counts no sentences here, since the step does not either.
    c4 = C4QualityFilter(filter_no_terminal_punct=False, min_num_sentences=-1)
    pii = PIIFormatter()
    for name, ours, theirs in [
        ("c4-lines", STEPS["c4-lines"].make("fineweb"), lambda t: c4.filter(Document(t, ""))),
        ("mask-pii", STEPS["mask-pii"].make(), pii.format),
    ]:
        peer = _speed(lambda batch, one=theirs: list(map(one, batch)), texts)
        yield Result(name, "MB/s", _speed(ours, texts * 5), ("datatrove", peer))


def _read(path: Path) -> list[str]:
    options = ReadOptions(pages=True)
    (file,) = find_files([str(path)], options, avoid=f"{path}.out").files
    blocks = Reader(options).read(file, 0, 0, file.size)
    return [text for block in blocks for text in block.texts.strings()]


def _speed(step: Callable[[list[str]], object], texts: list[str]) -> float:
    step(texts[:1])
    start = time.process_time()
    step(texts)
    seconds = time.process_time() - start
    return sum(len(text.encode()) for text in texts) / 1e6 / seconds
