"""A build's peak memory: that of its largest process, as the input grows tenfold."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import WORKERS, Bench
from benchmarks.corpus import Corpus, random_words, sample, write_evenly
from benchmarks.measuring import medians
from benchmarks.report import Result

SIZES = {"100 MB": 10**8, "1 GB": 10**9}
LIMIT_MB = 1000
FLAT = 1.25
"""How much the peak may grow from the small input to the large one."""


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

    if (times := max(SIZES.values()) / bench.corpus.size) > 1.1:
        bench.notes.append(
            f"memory: the largest real text is the corpus {times:,.1f} times over, "
            "so it has fewer distinct words than its size suggests."
        )
