"""Building with GPT-2's tokenizer: MB of JSON per second, from process start to exit."""

from collections.abc import Iterator

from huggingface_hub import hf_hub_download

import tokenloom as tl
from benchmarks.bench import WORKERS, Bench
from benchmarks.corpus import sample, write_evenly
from benchmarks.environment import pins
from benchmarks.measuring import job, medians, require_same_tokens, warm
from benchmarks.report import Result

# datatrove would need ten minutes or more for a gigabyte. On this much, starting up is a few
# percent of its time.
DATATROVE_BYTES = 50_000_000


def measure(bench: Bench) -> Iterator[Result]:
    python, corpus = bench.peers, bench.corpus
    # The peer gets the file itself, and so spends no time on looking up a name.
    tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    lines = sample(corpus, min(DATATROVE_BYTES, corpus.size))
    part = write_evenly(lines, bench.scratch / "sample", files=WORKERS)

    tokens = tl.open(bench.dataset).num_tokens
    with bench.fresh_folder() as out:
        bench.build(part.folder, out)
        part_tokens = tl.open(out).num_tokens

    def ours() -> float:
        with bench.fresh_folder() as out:
            return corpus.size / 1e6 / bench.build(corpus.folder, out).seconds

    def datatrove() -> float:
        warm(part.folder)
        with bench.fresh_folder() as out:
            run = job(python, "build_datatrove", part.folder, out, tokenizer, WORKERS)
        require_same_tokens("datatrove", run.output["tokens"], part_tokens)
        return part.size / 1e6 / run.seconds

    speed = medians({"tokenloom": ours, "datatrove": datatrove}, bench.repeats, "MB/s")
    against = (f"datatrove {pins()['datatrove']}", speed["datatrove"])
    what = f"build, GPT-2, {WORKERS} workers"
    yield Result(what, "MB/s", speed["tokenloom"], against, ("at least", 60))
    bench.notes.append(
        f"build: {corpus.size / 1e6:,.0f} MB of JSON, {corpus.size / tokens:.2f} bytes a token. "
        f"datatrove ran on an evenly spread sample of {part.size / 1e6:,.0f} MB, "
        f"{part.size / part_tokens:.2f} bytes a token."
    )
    if corpus.size < 10 * DATATROVE_BYTES:
        bench.notes.append("build: the corpus is so small that starting up weighs on the figures.")
