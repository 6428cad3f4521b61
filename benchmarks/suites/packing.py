"""Whole-document packings and mixes: their speed, their planning and their padding."""

import random
import sys
import time
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.jobs.timing import SEQ_LEN
from benchmarks.measuring import job, medians, run, warm
from benchmarks.report import Result
from benchmarks.stores import write_lengths

UNIT = "M tokens/s"
PLANNED, SOURCES = 10_000_000, 100
DIALOGUES, TURNS_BATCH, TURNS_LEN, CHUNK = 2 * 65536, 64, 128, 65536


def measure(bench: Bench) -> Iterator[Result]:
    yield from _speeds(bench)
    yield from _planning(bench)
    yield from _bucketing(bench)


def _speeds(bench: Bench) -> Iterator[Result]:
    def speed(packing: str, *paths: Path) -> float:
        warm(*paths)
        output = job(sys.executable, "load_tokenloom", packing, *paths).output
        return output["tokens_per_second"] / 1e6

    data = tl.open(bench.dataset)
    with bench.fresh_folder() as folder:
        parts = [folder / str(number) for number in range(SOURCES)]
        for number, path in enumerate(parts):
            tl.write(map(data.__getitem__, range(number, len(data), SOURCES)), path)
        trials = {
            "concat": partial(speed, "concat", bench.dataset),
            "best_fit": partial(speed, "best_fit", bench.dataset),
            f"a mix of {SOURCES}": partial(speed, "concat", *parts),
        }
        speeds = medians(trials, bench.repeats, UNIT)
    concat = "concat", speeds.pop("concat")
    for name, ours in speeds.items():
        yield Result(f"loader, {name}", UNIT, ours, concat, ("at least", 0.5))


def _planning(bench: Bench) -> Iterator[Result]:
    real = np.diff(np.load(bench.flat / "ends.npy"), prepend=0)
    lengths = np.random.default_rng(0).choice(real, PLANNED)
    with bench.fresh_folder() as folder:
        write_lengths(folder / "data", lengths)

        def start(cache: Path, packing: str = "best_fit") -> dict[str, float]:
            command = sys.executable, "-m", "benchmarks.jobs.plan", folder / "data", packing
            return run(*command, env={"TOKENLOOM_CACHE": str(cache)}).output

        def cold() -> float:
            with bench.fresh_folder() as empty:
                return start(empty)["seconds"]

        def bytes_per_document(packing: str) -> float:
            with bench.fresh_folder() as empty:
                start(empty, packing)
                files = [path for path in (empty / "plans").rglob("*") if path.is_file()]
                return sum(path.stat().st_size for path in files) / PLANNED

        sizes = {name: bytes_per_document(name) for name in ("best_fit", "padded", "bucketed")}
        rows = start(folder / "cache")["rows"]
        trials = {"cold": cold, "warm": lambda: start(folder / "cache")["seconds"]}
        seconds = medians(trials, bench.repeats, "s")
    rate = PLANNED / 1e6 / seconds["cold"]
    yield Result("best_fit, planning", "M documents/s", rate, target=("at least", 3))
    what = f"best_fit, warm start, {PLANNED // 10**6}M documents"
    yield Result(what, "s", seconds["warm"], target=("under", 1))
    for packing, size in sizes.items():
        yield Result(f"{packing}, size of the plan", "bytes/document", size, target=("at most", 8))
    filled = int((lengths - 1).sum()) / SEQ_LEN
    ours, best = (100 * (1 - filled / count) for count in (rows, _global_rows(lengths - 1)))
    what = "best_fit, padding above global best-fit-decreasing"
    yield Result(what, "points", ours - best, target=("at most", 1))
    bench.notes.append(f"packing: best_fit pads {ours:.3f}%, and one global packing {best:.3f}%.")


def _global_rows(lengths: np.ndarray) -> int:
    """Plain best-fit-decreasing, an item at a time. Long documents are split first."""
    rows, rooms, counts = int((lengths // SEQ_LEN).sum()), [], [0] * SEQ_LEN
    rests = lengths % SEQ_LEN
    for length in np.sort(rests[rests > 0])[::-1].tolist():
        if (at := bisect_left(rooms, length)) == len(rooms):
            rows, room = rows + 1, SEQ_LEN
        else:
            counts[room := rooms[at]] -= 1
            if not counts[room]:
                del rooms[at]
        if not counts[room - length]:
            insort(rooms, room - length)
        counts[room - length] += 1
    return rows


def _bucketing(bench: Bench) -> Iterator[Result]:
    generator = np.random.default_rng(0)
    lengths = np.clip(generator.lognormal(3.4, 0.6, DIALOGUES), 2, TURNS_LEN).astype(int)
    documents = [generator.integers(1, 50_000, length + 1) for length in lengths]
    examples = [_example(ids.tolist()) for ids in documents]
    padding = {}

    def rate(name: str, inputs: Iterable[np.ndarray]) -> float:
        started, cells = time.perf_counter(), 0
        for rows in inputs:
            cells += rows.shape[0] * rows.shape[1]
        padding[name] = 100 * (1 - lengths.sum() / cells)
        return lengths.sum() / 1e6 / (time.perf_counter() - started)

    with bench.fresh_folder() as folder:
        data = tl.write(documents, folder)
        options = {"seq_len": TURNS_LEN, "global_batch_size": TURNS_BATCH, "epochs": 1}
        loader = tl.Loader(data, packing="bucketed", **options)
        trials = {
            "tokenloom": lambda: rate("tokenloom", (batch["input_ids"] for batch in loader)),
            "pad_sequence": lambda: rate("pad_sequence", (b[0] for b in _dialogpt(examples))),
        }
        speeds = medians(trials, bench.repeats, UNIT)
    what, peer = f"bucketed, {TURNS_BATCH} dialogues", "pad_sequence"
    yield Result(what, UNIT, speeds["tokenloom"], (peer, speeds[peer]), ("at least", 10))
    against = peer, padding[peer]
    yield Result(f"{what}, padding", "%", padding["tokenloom"], against, ("at most", 1))


def _example(ids: list[int]) -> list[list[int]]:
    """As DialoGPT stores one: four lists, padded to a multiple of 8."""
    size, spare = len(ids) - 1, -(len(ids) - 1) % 8
    inputs, labels = ids[:-1] + [0] * spare, ids[1:] + [-1] * spare
    return [inputs, list(range(size + spare)), [0] * (size + spare), labels]


def _dialogpt(examples: list[list[list[int]]]) -> Iterator[list]:
    """Its way of batching, with the examples already parsed and in memory."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    for first in range(0, len(examples), CHUNK):
        chunk = random.sample(examples[first : first + CHUNK], CHUNK)
        batches = []
        for low in range(0, CHUNK, 100 * TURNS_BATCH):
            bucket = sorted(chunk[low : low + 100 * TURNS_BATCH], key=lambda e: -len(e[0]))
            batches += [bucket[i : i + TURNS_BATCH] for i in range(0, len(bucket), TURNS_BATCH)]
        for batch in random.sample(batches, len(batches)):
            yield [
                pad_sequence([torch.tensor(e[i], dtype=torch.long) for e in batch], True, fill)
                for i, fill in enumerate((0, 0, 0, -1))
            ]
