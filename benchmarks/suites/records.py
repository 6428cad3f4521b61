"""TFRecords of 2,049 tokens, beside TensorFlow."""

import sys
from collections.abc import Iterator
from functools import partial

from huggingface_hub import hf_hub_download

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.corpus import Corpus
from benchmarks.jobs.records import LENGTH
from benchmarks.measuring import job, medians, require_same_tokens, run, warm
from benchmarks.report import Result

UNIT = "M tokens/s"
RECORDS = 25_000


def measure(bench: Bench) -> Iterator[Result]:
    def speed(*arguments: object) -> float:
        output = job(sys.executable, "records", *arguments).output
        return output["tokens"] / 1e6 / output["seconds"]

    with bench.fresh_folder() as folder:
        tl.convert(bench.dataset, folder / "records", to="tfrecord", seq_len=LENGTH - 1)

        def read(name: str) -> float:
            warm(folder / "records")
            return speed(f"reader_{name}", folder / "records")

        names = "ours", "examples", "tensorflow"
        reading = medians({name: partial(read, name) for name in names}, bench.repeats, UNIT)
        trials = {
            name: partial(speed, f"writer_{name}", bench.flat, RECORDS, folder / "out")
            for name in ("ours", "tensorflow")
        }
        writing = medians(trials, bench.repeats, UNIT)
    peer = "tf.data", reading["tensorflow"]
    yield Result("TFRecord, read", UNIT, reading["examples"], peer, ("at least", 2))
    yield Result("TFRecord, compat.gptj's batches", UNIT, reading["ours"], peer)
    peer = "TFRecordWriter", writing["tensorflow"]
    yield Result("TFRecord, write", UNIT, writing["ours"], peer, ("at least", 20))
    yield _script(bench)


def _script(bench: Bench) -> Result:
    prose = bench.source / "prose"
    text = Corpus(prose) if prose.is_dir() else bench.corpus
    tokenizer, tokens = hf_hub_download("openai-community/gpt2", "tokenizer.json"), {}

    def ours() -> float:
        with bench.fresh_folder() as out:
            command = sys.executable, "-m", "tokenloom", "create-tfrecords"
            flags = "--input_dir", text.folder, "--output_dir", out / "records"
            seconds = run(*command, *flags, env={"TOKENLOOM_CACHE": str(out)}).seconds
            tokens["ours"] = tl.open(out / "records").num_tokens
        return text.size / 1e6 / seconds

    def theirs() -> float:
        with bench.fresh_folder() as out:
            done = job(sys.executable, "records", "script", text.folder, tokenizer, out / "a")
        require_same_tokens("the loop", done.output["tokens"], tokens["ours"])
        return text.size / 1e6 / done.seconds

    speed = medians({"tokenloom": ours}, bench.repeats, "MB/s")["tokenloom"]
    peer = "ftfy, tokenizers, TensorFlow", medians({"loop": theirs}, 1, "MB/s")["loop"]
    bench.notes.append(f"create-tfrecords: {text.size / 1e6:,.0f} MB, whole processes.")
    return Result("create-tfrecords", "MB/s", speed, peer, ("at least", 25))
