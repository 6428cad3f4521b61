"""`curate --dedup near`: its speed beside datatrove's MinHash, its recall, and how it scales."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

import tokenloom as tl
from benchmarks.bench import WORKERS, Bench
from benchmarks.measuring import Run, job, medians, run, warm
from benchmarks.report import Result

UNIT = "MB/CPU-s"
SAMPLE_BYTES, SAMPLE_PAGE = 2_000_000, 100_000
THRESHOLDS, PAIRS, PASSAGE_WORDS = (0.5, 0.7, 0.8, 0.9, 1.0), 1000, 200
MILLION = 1_000_000
FRAGMENTS, FRAGMENT_WORDS = 400_000, 8


def measure(bench: Bench) -> Iterator[Result]:
    yield from speed(bench)
    yield from recall(bench)
    yield from copies(bench)
    yield from scale(bench, MILLION)
    yield from scale(bench, 10 * MILLION)


def speed(bench: Bench) -> Iterator[Result]:
    texts = list(bench.corpus.texts())
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    shuffled = [texts[n][:SAMPLE_PAGE] for n in np.random.default_rng(0).permutation(len(texts))]
    sizes = np.cumsum([len(text.encode()) for text in shuffled])
    last = min(int(np.searchsorted(sizes, SAMPLE_BYTES)), len(sizes) - 1)

    def theirs() -> float:
        with bench.fresh_folder() as sample, bench.fresh_folder() as folder:
            _write(sample / "pages.jsonl", shuffled[: last + 1])
            done = job(bench.peers, "minhash_datatrove", sample, folder)
        return sizes[last] / 1e6 / done.output["seconds"]

    def ours() -> float:
        return megabytes / _curate(bench, bench.dataset)[0].cpu

    _, dropped = _curate(bench, bench.dataset)  # compiles the kernels
    speeds = medians({"tokenloom": ours, "datatrove": theirs}, bench.repeats, UNIT)
    against = "datatrove", speeds["datatrove"]
    yield Result("near dedup", UNIT, speeds["tokenloom"], against, ("at least", 200))
    again, _ = _curate(bench, bench.dataset, 0.7, is_rerun=True)
    shutil.rmtree(bench.dataset / "measures")
    yield Result("  again, with another threshold", "CPU-s", again.cpu)
    bench.notes.append(
        f"dedup: the whole command on {megabytes:,.0f} MB and one worker, beside datatrove's four "
        f"stages on {sizes[last] / 1e6:.0f} MB. {len(dropped):,} of {len(texts):,} documents went."
    )


def recall(bench: Bench) -> Iterator[Result]:
    """Edit passages until one more edit would take them under the threshold."""
    rng, passages = np.random.default_rng(0), list(islice(_passages(bench), PAIRS))
    for threshold in THRESHOLDS:
        edited = [_edit(words, threshold, rng) for words in passages]
        texts = [*map(" ".join, passages), *("\n".join(words).upper() for words in edited)]
        with bench.fresh_folder() as folder:
            _, dropped = _curate(bench, _build(bench, folder, texts), threshold)
        is_dropped = np.isin(np.arange(len(texts)), dropped).reshape(2, -1)
        share = 100 * is_dropped[1][~is_dropped[0]].mean()
        yield Result(f"recall at a threshold of {threshold}", "%", share, target=("at least", 98))


def copies(bench: Bench) -> Iterator[Result]:
    words = next(_passages(bench))[:60]
    page = " ".join(words)
    for what, ending in (("copies", ""), ("near copies", " {}")):
        seconds = []
        for size in (MILLION // 4, MILLION):
            with bench.fresh_folder() as folder:
                data = _build(bench, folder, (page + ending.format(n) for n in range(size)))
                done, dropped = _curate(bench, data)
            if len(dropped) != size - 1:
                raise SystemExit(f"Of {size:,} {what}, {size - len(dropped):,} were kept.")
            seconds.append(done.cpu)
        against = "a quarter of them", seconds[0]
        yield Result(f"a million {what} of one page", "CPU-s", done.cpu, against, ("under", 5))
        yield Result("  its memory", "MB", done.peak_mb)


def scale(bench: Bench, size: int) -> Iterator[Result]:
    with bench.fresh_folder() as folder:
        data = _build(bench, folder, _short_documents(bench, size))
        done, dropped = _curate(bench, data)
        yield Result(f"{size:,} short documents, of which {len(dropped):,} go", "CPU-s", done.cpu)
        yield Result("  its memory", "MB", done.peak_mb)
        if size <= MILLION:
            yield from _other_thresholds(bench, data)


def _other_thresholds(bench: Bench, data: Path) -> Iterator[Result]:
    """Time reruns by the clock, on all cores. Each finds only what the first run saved."""
    saved = set((data / "measures").glob("*/*"))

    def seconds(threshold: float) -> float:
        done, _ = _curate(bench, data, threshold, is_rerun=True, workers=WORKERS)
        for path in set((data / "measures").glob("*/*")) - saved:
            path.unlink()
        return done.seconds

    trials = {f"a threshold of {own}": partial(seconds, own) for own in (0.9, 0.7)}
    for name, figure in medians(trials, bench.repeats, "s").items():
        yield Result(f"  again, with {name}", "s", figure, target=("under", 2))


def _curate(
    bench: Bench, data: Path, threshold: float = 0.8, is_rerun: bool = False, workers: int = 1
) -> tuple[Run, np.ndarray]:
    """Run the command, by default without saved signatures. Also return the dropped documents."""
    if not is_rerun:
        shutil.rmtree(data / "measures", ignore_errors=True)
    warm(data)
    with bench.fresh_folder() as out, bench.fresh_folder() as cache:
        done = run(
            *(sys.executable, "-m", "tokenloom", "curate", data, "--out", out),
            *("--dedup", "near", "--threshold", threshold, "--workers", workers),
            env={"TOKENLOOM_CACHE": str(cache), **bench.machine_code},
        )
        return done, tl.open(out).dropped()["document"].to_numpy()


def _passages(bench: Bench) -> Iterator[list[str]]:
    """Yield a run of words from the middle of each document that is long enough."""
    for text in bench.corpus.texts():
        if len(words := re.findall("[a-z]+", text[:SAMPLE_PAGE].lower())) >= 3 * PASSAGE_WORDS:
            yield words[len(words) // 2 :][:PASSAGE_WORDS]


def _edit(words: list[str], threshold: float, rng: np.random.Generator) -> list[str]:
    """Replace, insert and delete words, and then add some at the end to come closer still."""

    def shingles(own: list[str]) -> set[tuple[str, ...]]:
        return set(zip(*(own[at:] for at in range(5)), strict=False))

    original = shingles(words)
    for is_fine in (False, True):
        while True:
            at, new = rng.integers(len(words)), [f"w{rng.integers(1 << 40)}"]
            gone, added = [(1, new), (0, new), (1, [])][rng.integers(3)]
            after = words + new if is_fine else words[:at] + added + words[at + gone :]
            if len((own := shingles(after)) & original) / len(own | original) < threshold:
                break
            words = after
    return words


def _short_documents(bench: Bench, size: int) -> Iterator[str]:
    """Join three fragments of the corpus. A tenth are exact copies or near ones, half each."""
    fragments: dict[str, None] = {}
    for text in bench.corpus.texts():
        words = iter(re.findall("[a-z]+", text.lower()))
        fragments.update(dict.fromkeys(map(" ".join, zip(*[words] * FRAGMENT_WORDS, strict=False))))
        if len(fragments) >= FRAGMENTS:
            break
    pool, rng = list(fragments), np.random.default_rng(0)
    picks = rng.integers(len(pool), size=(size, 3), dtype=np.int32)
    picks[::10] = picks[rng.integers(size // 10, size=size // 10) * 10 + 1]
    for low in range(0, size, MILLION):
        for number, (a, b, c) in enumerate(picks[low : low + MILLION].tolist()):
            yield f"{pool[a]} {pool[b]} {pool[c]}{'' if number % 20 else ' too'}"


def _build(bench: Bench, folder: Path, texts: Iterable[str]) -> Path:
    (folder / "texts").mkdir()
    _write(folder / "texts" / "all.jsonl", texts)
    bench.build(folder / "texts", folder / "data")
    shutil.rmtree(folder / "texts")
    return folder / "data"


def _write(path: Path, texts: Iterable[str]) -> None:
    encode = msgspec.json.Encoder().encode
    with open(path, "wb") as file:
        file.writelines(encode({"text": text}) + b"\n" for text in texts)
