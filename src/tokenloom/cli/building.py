"""The commands that read sources."""

from typing import Annotated

from typer import Argument

from tokenloom.building.options import BuildOptions, RunOptions, TrainingOptions
from tokenloom.cli.options import AsJson, print_json, resumable, with_flags

OptionalSources = Annotated[
    list[str] | None, Argument(metavar="SOURCE", help="Files, folders, globs or URLs.")
]


@with_flags
def build(options: BuildOptions, as_json: AsJson = False) -> None:
    """Tokenize text or conversations into a dataset.

    Run it again to finish an interrupted build, or after the files have changed.
    """
    run_and_print(options, as_json)


@with_flags
def clean(options: RunOptions, as_json: AsJson = False) -> None:
    """Write cleaned text as .jsonl.zst, to build from with any tokenizer.

    Each record keeps its origin. Reruns work as for build.
    """
    run_and_print(options, as_json)


@with_flags
def train_tokenizer(options: TrainingOptions, sources: OptionalSources = None) -> None:
    """Train a tokenizer that has start, end, pad, mask, hole and end-hole tokens."""
    from tokenloom.building.tokenizer_training import train_and_save

    train_and_save(options)


def run_and_print(options: RunOptions, as_json: bool) -> None:
    from tokenloom.building.build import run_build

    with resumable():
        summary = run_build(options)
    if as_json:
        print_json(summary.facts())
    elif not options.quiet:
        print(summary)
