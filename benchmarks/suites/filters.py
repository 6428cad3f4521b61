"""`curate` with the four filter sets, beside datatrove's chain: speed and agreement."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.corpus import to_line
from benchmarks.measuring import job, medians, run, warm
from benchmarks.report import Result, say
from benchmarks.suites.crawl import FIXTURES
from tests.curation.filter_pages import web_pages
from tokenloom.curation.filters import FILTERS

SAMPLE_BYTES, LARGEST_SAMPLED = 1_000_000, 50_000
UNIT = "MB/CPU-s"


def measure(bench: Bench) -> Iterator[Result]:
    megabytes = sum(len(text.encode()) for text in bench.corpus.texts()) / 1e6
    sample = _sample(tl.open(bench.dataset))
    with bench.fresh_folder() as folder:
        pages = _write(folder / "sample.jsonl", sample)

        def ours() -> float:
            return megabytes / _curate(bench, bench.dataset, list(FILTERS))[0]

        def theirs() -> float:
            seconds = job(bench.peers, "filters_datatrove", pages, "chain").output["cpu"]
            return sum(len(text.encode()) for text in sample) / 1e6 / seconds

        # This comes first, since it also compiles the kernels.
        yield from _agreement(bench, pages, f"{len(sample)} documents of the corpus")
        speeds = medians({"tokenloom": ours, "datatrove": theirs}, bench.repeats, UNIT)
        against = "datatrove", speeds["datatrove"]
        yield Result("the four filter sets", UNIT, speeds["tokenloom"], against, ("at least", 200))
        if FIXTURES.is_dir():
            web = list(web_pages(FIXTURES))
            yield from _agreement(bench, _write(folder / "web.jsonl", web), f"{len(web)} web pages")
        else:
            say("  skipped the web pages: they need ../shared/fixtures")
    bench.notes.append(
        f"filters: the whole command on {megabytes:,.0f} MB, against datatrove's chain alone on "
        f"{SAMPLE_BYTES / 1e6:.0f} MB in memory."
    )


def _agreement(bench: Bench, pages: Path, what: str) -> Iterator[Result]:
    theirs = job(bench.peers, "filters_datatrove", pages, "verdicts").output
    with bench.fresh_folder() as folder:
        total = len(tl.build(pages, folder / "data", tokenizer="gpt2", quiet=True))
        for name in FILTERS:
            dropped = {index for own in theirs[name].values() for index in own}
            differing = dropped ^ _curate(bench, folder / "data", [name])[1]
            share = 100 * (1 - len(differing) / total)
            yield Result(f"{name}: equal verdicts on {what}", "%", share, None, ("at least", 97))


def _sample(data: tl.Dataset) -> list[str]:
    """Return random documents. A few large ones would fill the sample, so those are left out."""
    sample, size = [], 0
    for index in np.random.default_rng(0).permutation(len(data)).tolist():
        if len((text := data.text(index)).encode()) <= LARGEST_SAMPLED and text.strip():
            sample.append(text)
            if (size := size + len(text.encode())) >= SAMPLE_BYTES:
                break
    return sample


def _write(path: Path, texts: list[str]) -> Path:
    path.write_bytes(b"".join(to_line({"text": text}) for text in texts))
    return path


def _curate(bench: Bench, dataset: Path, sets: list[str]) -> tuple[float, set[int]]:
    """Filter a copy without saved results. Return the CPU-seconds and the documents that went."""
    with bench.fresh_folder() as folder:
        data = shutil.copytree(dataset, folder / "data", copy_function=os.link)
        shutil.rmtree(data / "measures", ignore_errors=True)
        warm(data)
        done = run(
            *(sys.executable, "-m", "tokenloom", "curate", data, "--out", folder / "kept"),
            *(word for name in sets for word in ("--filter", name)),
            *("--workers", 1),
            env={"TOKENLOOM_CACHE": str(folder / "cache"), **bench.machine_code},
        )
        return done.cpu, set(tl.open(folder / "kept").dropped()["document"].to_pylist())
