"""Building with each family of tokenizer: MB of JSON per second, from process start to exit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

import tokenloom as tl
from benchmarks.bench import WORKERS, Bench
from benchmarks.corpus import Corpus, sample, write_evenly
from benchmarks.environment import pins
from benchmarks.measuring import job, medians, require_same_tokens, warm
from benchmarks.real_tokenizers import EOS, real_tokenizer
from benchmarks.report import Result

TARGETS = {
    "gpt2": ("GPT-2", "gigatoken", 1.4),
    "llama3": ("Llama 3", "gigatoken", 1.2),
    "llama4": ("Llama 4 (o200k's pattern)", "gigatoken", 1.2),
    "tekken": ("Tekken", "gigatoken", 1.2),
    "mistral": ("Mistral v1 (SentencePiece BPE)", "gigatoken", 2.5),
    "bert": ("BERT (WordPiece)", "reference", 40),
    "t5": ("T5 (Unigram)", "reference", 20),
    "xlmr": ("XLM-R (Unigram)", "reference", 20),
}
REFERENCE_BYTES = 20_000_000


def measure(bench: Bench) -> Iterator[Result]:
    for name, (label, peer, factor) in TARGETS.items():
        family = Family(bench, name)
        trials = {"tokenloom": family.ours, peer: getattr(family, peer)}
        speed = medians(trials, bench.repeats, "MB/s")
        shown = f"gigatoken {pins()[peer]}" if peer == "gigatoken" else "--engine reference"
        what = f"build, {label}, {WORKERS} workers"
        yield Result(what, "MB/s", speed["tokenloom"], (shown, speed[peer]), ("at least", factor))
    bench.notes.append(
        "tokenizers: the machine code was on disk. The reference ran on an evenly spread sample of "
        f"{REFERENCE_BYTES / 1e6:,.0f} MB, less the time that it takes for two records."
    )


class Family:
    def __init__(self, bench: Bench, name: str) -> None:
        self._bench, self._tokens = bench, 0
        self._path = real_tokenizer(name, bench.peers_env.parent / "tokenizers")
        self._eos = Tokenizer.from_file(str(self._path)).token_to_id(EOS[name])
        self._build = partial(bench.build, tokenizer=self._path, flags=("--eos", EOS[name]))
        if bench.machine_code and name != "gpt2":
            bench.compile_engine(self._path, EOS[name])

    def ours(self) -> float:
        corpus = self._bench.corpus
        with self._bench.fresh_folder() as out:
            seconds = self._build(corpus.folder, out).seconds
            self._tokens = tl.open(out).num_tokens
        return corpus.size / 1e6 / seconds

    def gigatoken(self) -> float:
        corpus = self._bench.corpus
        warm(corpus.folder)
        with self._bench.fresh_folder() as out:
            arguments = corpus.folder, out, self._path, WORKERS, self._eos
            run = job(self._bench.peers, "build_gigatoken", *arguments)
        require_same_tokens("gigatoken", run.output["tokens"], self._tokens)
        return corpus.size / 1e6 / run.seconds

    def reference(self) -> float:
        corpus = self._bench.corpus
        with self._bench.fresh_folder() as folder:
            lines = sample(corpus, min(REFERENCE_BYTES, corpus.size))
            part = write_evenly(lines, folder / "sample", files=WORKERS)
            tiny = write_evenly([b'{"text":"a"}\n'] * WORKERS, folder / "tiny", files=WORKERS)
            seconds = self._by_reference(part, folder / "a") - self._by_reference(
                tiny, folder / "b"
            )
            return part.size / 1e6 / seconds

    def _by_reference(self, text: Corpus, out: Path) -> float:
        flags = *self._build.keywords["flags"], "--engine", "reference"
        return self._build(text.folder, out, flags=flags).seconds
