"""`Bench`: the settings of a run, and the inputs that suites share."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

import tokenloom as tl
from benchmarks import environment
from benchmarks.corpus import SUFFIX, Corpus, to_line, write_in_turn
from benchmarks.measuring import Run, job, run, warm
from benchmarks.report import say

WORKERS = 2


@dataclass
class Bench:
    """Inputs are made on first use, untimed, and last for one run, so that none can go stale."""

    source: Path
    """The user's folder of text."""
    scratch: Path
    peers_env: Path
    repeats: int
    notes: list[str] = field(default_factory=list)
    """Facts that a reader needs beside the figures; printed under the table."""

    @cached_property
    def peers(self) -> Path:
        """The Python that has the peers."""
        return environment.peers_python(self.peers_env)

    @cached_property
    def corpus(self) -> Corpus:
        """The source, in a form that the peers can read too."""
        corpus = Corpus(self.source)
        if corpus.files and all(path.name.endswith(SUFFIX) for path in corpus.files):
            return corpus
        dataset = tl.open(self.dataset)
        say(f"Converting {self.source} to {SUFFIX}")
        self.notes.append(f"The corpus was converted to {SUFFIX} first, for tokenloom too.")
        lines = (to_line({"text": dataset.text(index)}) for index in range(len(dataset)))
        return write_in_turn(lines, self.scratch / "converted")

    @cached_property
    def dataset(self) -> Path:
        """The source as a tokenloom dataset."""
        say(f"Building {self.source}")
        self.build(self.source, self.scratch / "dataset")
        return self.scratch / "dataset"

    @cached_property
    def flat(self) -> Path:
        """The dataset as a folder with `tokens.bin` (uint16) and the documents' `ends.npy`."""
        dataset, folder = tl.open(self.dataset), self.scratch / "flat"
        folder.mkdir()
        lengths = []
        with open(folder / "tokens.bin", "wb") as file:
            for index in range(len(dataset)):
                document = np.ascontiguousarray(dataset[index], np.uint16)
                file.write(document.data)
                lengths.append(len(document))
        np.save(folder / "ends.npy", np.cumsum(lengths))
        return folder

    def build(
        self,
        source: Path,
        out: Path,
        cache: Path | None = None,
        tokenizer: Path | str = "gpt2",
        flags: Sequence[str] = (),
    ) -> Run:
        """Build with the command line. By default its cache is empty, so it hashes the input."""
        warm(source)
        with self.fresh_folder() as empty:
            return run(
                *(sys.executable, "-m", "tokenloom", "build", source, "--out", out),
                *("--tokenizer", tokenizer, "--workers", WORKERS, *flags),
                env={"TOKENLOOM_CACHE": str(cache or empty), **self.machine_code},
            )

    @cached_property
    def machine_code(self) -> dict[str, str]:
        """The variable that leads to the compiled engine, as a first large build leaves it."""
        seconds = self.compile_engine("gpt2", "<|endoftext|>")
        self.notes.append(f"The first build, which compiled the engine, took {seconds:.0f} s.")
        return {"NUMBA_CACHE_DIR": str(self.scratch / "numba")}

    def compile_engine(self, tokenizer: Path | str, eos: str) -> float:
        """Compile the stages that a tokenizer needs, by building the source. Return the seconds."""
        with self.fresh_folder() as out:
            env = {"NUMBA_CACHE_DIR": str(self.scratch / "numba")}
            return job(
                sys.executable, "compile_engine", self.source, out, tokenizer, eos, env=env
            ).seconds

    @contextmanager
    def fresh_folder(self) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            yield folder
        finally:
            shutil.rmtree(folder)
