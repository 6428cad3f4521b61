"""The options of decontamination. The options of `curate` inherit them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.options import (
    Options,
    PathLike,
    as_list,
    check_whole_number,
    option_field,
    set_field,
)
from tokenloom.core.spelling import option

NGRAM = 13
"""The words in an n-gram. A shorter text is matched whole."""
MIN_WORDS = 8
READING = ("format", "encoding", "split_on", "include", "exclude")
_REPEATABLE = ("include", "exclude")


@dataclass(frozen=True, kw_only=True)
class DecontaminationOptions(Options):
    """Which benchmarks to look for. After the checks, each list is a tuple of strings."""

    decontaminate: PathLike | Iterable[PathLike] = option_field(
        (),
        "PATH",
        help="Drop documents that share 13 words in a row with a benchmark: a file, a folder of "
        "benchmarks, a glob or a URL, in any format that build reads.",
    )
    benchmark_fields: str | Iterable[str] | Mapping[str, str | Iterable[str]] = option_field(
        (),
        "[BENCHMARK=]F,F",
        help="The fields to look for, in all benchmarks or in one; a.b is b inside a. Default: all "
        "text but ids, labels of topics and the like.",
    )
    benchmark_min_words: int = option_field(
        MIN_WORDS, "N", help="A benchmark's text of N to 12 words is matched whole."
    )
    benchmark_options: str | Iterable[str] | Mapping[str, str | Iterable[str]] = option_field(
        (),
        "NAME=VALUE",
        help="How to read the benchmarks: format, encoding, split_on, include or exclude, as for "
        "build.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        paths = as_list(self.decontaminate)
        if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths):
            raise UsageError(
                f"{option('decontaminate')} takes paths of benchmarks, not {self.decontaminate!r}."
            )
        set_field(self, "decontaminate", tuple(dict.fromkeys(map(os.fspath, paths))))
        for name in ("benchmark_fields", "benchmark_options"):
            set_field(self, name, _as_words(name, getattr(self, name)))
        check_whole_number(self, "benchmark_min_words", minimum=2)
        if (self.benchmark_min_words or NGRAM + 1) > NGRAM:
            raise UsageError(f"{option('benchmark_min_words')} must be from 2 to {NGRAM}.")
        given = {
            "benchmark_fields": self.chosen_fields(),
            "benchmark_options": self.reading_options(),
            "benchmark_min_words": self.benchmark_min_words != MIN_WORDS,
        }
        for name, is_given in given.items():
            if is_given and not paths:
                raise UsageError(f"{option(name)} needs {option('decontaminate')}.")

    @property
    def benchmark_paths(self) -> list[str]:
        return as_list(self.decontaminate)

    def chosen_fields(self) -> dict[str, list[str]]:
        """Return the fields by benchmark. Those for all other benchmarks are under ""."""
        chosen: dict[str, list[str]] = {}
        for given in self.benchmark_fields:
            benchmark, _, listed = given.rpartition("=")
            if not all(names := [name.strip() for name in listed.split(",")]):
                raise UsageError(
                    f"{option('benchmark_fields')} takes names, as in question,answer or "
                    f"gsm8k=question, not {given!r}."
                )
            chosen.setdefault(benchmark.strip(), []).extend(names)
        return chosen

    def reading_options(self) -> dict[str, Any]:
        """Return `benchmark_options` as keywords of `SourceOptions`."""
        keywords: dict[str, Any] = {}
        for given in self.benchmark_options:
            name, _, value = given.partition("=")
            name = name.strip().replace("-", "_")
            one_of(f"The name before = in {option('benchmark_options')}", name, READING)
            keywords[name] = [*keywords.get(name, ()), value] if name in _REPEATABLE else value
        return keywords


def _as_words(name: str, given: object) -> tuple[str, ...]:
    """Turn a mapping into the NAME=VALUE words that a shell would give."""
    if isinstance(given, Mapping):
        words = [(f"{key}=", value) for key in given for value in as_list(given[key]) or [None]]
    else:
        words = [("", value) for value in as_list(given)]
    if not all(isinstance(value, str) for _, value in words):
        raise UsageError(f"{option(name)} takes text, or a mapping to text, not {given!r}.")
    return tuple(f"{key}{value}" for key, value in words)
