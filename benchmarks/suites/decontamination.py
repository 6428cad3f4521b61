"""`curate --decontaminate` beside datatrove's n-gram filter, per CPU-second.

Each run has an empty cache, so it reads the benchmark and makes the index too.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.corpus import to_line
from benchmarks.measuring import Run, job, medians, run, warm
from benchmarks.report import Result

NGRAMS, MANY_NGRAMS = 400_000, 10_000_000
QUESTION_WORDS, ANSWER_WORDS = 30, 70
SAMPLE_BYTES, SAMPLE_PAGE = 1_000_000, 5_000
UNIT = "MB/CPU-s"


def measure(bench: Bench) -> Iterator[Result]:
    texts = list(filter(str.strip, bench.corpus.texts()))
    if len(texts) != len(tl.open(bench.dataset)):
        raise SystemExit("The dataset does not have one document for each text of the corpus.")
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    sample = _sample(texts)
    leaked = _leaked_questions(sample)
    words = re.findall("[A-Za-z]+", " ".join(sample.values()))
    with bench.fresh_folder() as folder:
        pages = _write(folder / "pages.jsonl", [{"text": text} for text in sample.values()])
        known = _write(folder / "leaked.jsonl", [{"question": text} for text in leaked.values()])
        quiz = _write_quiz(folder / "quiz.jsonl", words, NGRAMS)

        def ours() -> float:
            return megabytes / _curate(bench, [known, quiz], set(leaked)).cpu

        def theirs() -> float:
            found = job(bench.peers, "decontaminate_datatrove", pages, known, NGRAMS, folder).output
            _require_found("datatrove", set(leaked), {[*sample][n] for n in found["dropped"]})
            return found["bytes_per_second"] / 1e6

        _curate(bench, [known], set(leaked))  # compiles the kernels
        speeds = medians({"tokenloom": ours, "datatrove": theirs}, bench.repeats, UNIT)
        large = _curate(bench, [known, _write_quiz(quiz, words, MANY_NGRAMS)], set(leaked))
    against = "datatrove", speeds["datatrove"]
    what = f"decontamination, {NGRAMS:,} 13-grams"
    yield Result(what, UNIT, speeds["tokenloom"], against, ("at least", 200))
    yield Result(f"  with {MANY_NGRAMS:,}, indexing included", "CPU-s", large.cpu)
    yield Result("  its memory", "MB", large.peak_mb)
    bench.notes.append(
        f"decontamination: the whole command on {megabytes:,.0f} MB, against datatrove's filter "
        f"alone on {SAMPLE_BYTES / 1e6:.0f} MB. Both found the {len(leaked)} leaked questions."
    )


def _sample(texts: list[str]) -> dict[int, str]:
    """Return random pages by their documents, so that all text is equally likely to be in them."""
    pages = [(n, at) for n, text in enumerate(texts) for at in range(0, len(text), SAMPLE_PAGE)]
    sample, size = dict[int, str](), 0
    for page in np.random.default_rng(0).permutation(len(pages)).tolist():
        document, start = pages[page]
        text = texts[document][start : start + SAMPLE_PAGE]
        sample[document] = f"{sample.get(document, '')}\n{text}"
        if (size := size + len(text.encode())) >= SAMPLE_BYTES:
            break
    return sample


def _leaked_questions(sample: dict[int, str]) -> dict[int, str]:
    """Take a run of plain words from some pages, and put it on one line and in capitals."""
    runs = {n: re.search(r"(\s+[a-z]{2,}){16}(?=\s)", text) for n, text in sample.items()}
    found = [(n, " ".join(run[0].upper().split())) for n, run in runs.items() if run]
    return dict(found[:10])


def _write_quiz(path: Path, words: list[str], ngrams: int) -> Path:
    """Write questions and answers of words drawn from the corpus, with so many 13-grams."""
    rng, pool = np.random.default_rng(0), np.array(words, object)
    sizes = {"question": QUESTION_WORDS, "answer": ANSWER_WORDS}
    records = [
        {name: " ".join(pool[rng.integers(len(pool), size=size)]) for name, size in sizes.items()}
        for _ in range(-(-ngrams // sum(size - 12 for size in sizes.values())))
    ]
    return _write(path, records)


def _write(path: Path, records: list[dict[str, object]]) -> Path:
    path.write_bytes(b"".join(map(to_line, records)))
    return path


def _curate(bench: Bench, paths: list[Path], leaked: set[int]) -> Run:
    with bench.fresh_folder() as folder:
        data = shutil.copytree(bench.dataset, folder / "data", copy_function=os.link)
        shutil.rmtree(data / "measures", ignore_errors=True)
        warm(data)
        done = run(
            *(sys.executable, "-m", "tokenloom", "curate", data, "--out", folder / "kept"),
            *(word for path in paths for word in ("--decontaminate", path)),
            *("--workers", 1),
            env={"TOKENLOOM_CACHE": str(folder / "cache"), **bench.machine_code},
        )
        dropped = tl.open(folder / "kept").dropped()["document"].to_pylist()
    _require_found("tokenloom", leaked, set(dropped))
    return done


def _require_found(name: str, leaked: set[int], dropped: set[int]) -> None:
    if missed := leaked - dropped:
        raise SystemExit(f"{name} missed the leaked questions in documents {sorted(missed)}.")
