"""Measure tokenloom beside its peers, and print tables of ratios and targets. Linux only."""

import argparse
import compileall
import os
import platform
import re
import sysconfig
import tempfile
import time
import traceback
from pathlib import Path

import tokenloom as tl
from benchmarks import debian_corpus
from benchmarks.bench import WORKERS, Bench
from benchmarks.report import say, table
from benchmarks.suites import SUITES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    folder = {"type": lambda text: Path(text).resolve(), "metavar": "DIR"}
    add("--corpus", **folder, help="any text that tokenloom builds (default: made in WORK/corpus)")
    add("--work", **folder, default=".bench", help="for inputs and outputs (default: .bench)")
    add("--peers-env", **folder, default=".bench/peers", help="made if missing (.bench/peers)")
    add("--repeats", type=int, default=3, metavar="N", help="runs per median (default: 3)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"no suite named {unknown[0]}. Choose from {', '.join(SUITES)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if arguments.corpus and not arguments.corpus.is_dir():
        parser.error(f"--corpus: {arguments.corpus} is not a folder")
    if arguments.corpus and arguments.work.is_relative_to(arguments.corpus):
        parser.error(f"{arguments.work} lies inside the corpus. Pass --work with another folder")
    if platform.system() != "Linux":
        parser.error("pinning cores and measuring memory need Linux")
    return arguments


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"tokenloom {tl.__version__}, Python {platform.python_version()}, "
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    )


def run_suite(name: str, bench: Bench) -> bool:
    """Print a suite's figures as soon as it ends, and tell whether it got through."""
    say(f"== {name}")
    results, started, is_whole = [], time.monotonic(), True
    try:
        for result in SUITES[name](bench):
            results.append(result)  # one by one, so that a failure keeps the earlier figures
    except (Exception, SystemExit):
        traceback.print_exc()
        is_whole = False
    heading = (
        f"## {name}, {'in' if is_whole else 'FAILED after'} {time.monotonic() - started:.0f} s"
    )
    notes = "".join(f"\n- {note}" for note in bench.notes)
    print(f"\n{heading}\n\n{table(results)}\n{notes}", flush=True)
    bench.notes.clear()
    return is_whole


def main() -> None:
    arguments = parse_arguments()
    corpus = arguments.corpus or arguments.work / "corpus"
    if not corpus.exists():
        debian_corpus.make(corpus)

    # Children inherit this, so no thread pool, ours or a peer's, gets more cores than the others.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])
    # pip does this for the peers, but not for an editable install, and uv does it for nothing.
    for folder in (Path(tl.__file__).parent, sysconfig.get_path("purelib")):
        compileall.compile_dir(folder, quiet=2, workers=WORKERS)

    arguments.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=arguments.work) as scratch:
        bench = Bench(corpus, Path(scratch), arguments.peers_env, arguments.repeats)
        print(f"{describe_machine()}. Medians of {bench.repeats}.", flush=True)
        names = dict.fromkeys(arguments.suites or SUITES)
        failed = [name for name in names if not run_suite(name, bench)]
    if failed:
        raise SystemExit(f"These suites failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
