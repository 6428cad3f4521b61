"""The commands that read sources."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from tokenloom import api
from tokenloom.cli import options as shared


def build(
    sources: shared.Sources,
    out: shared.Out,
    tokenizer: Annotated[
        str,
        Option(
            metavar="NAME",
            help="A Hub name, a folder, tokenizer.json, vocab.json (with merges.txt), or bytes.",
        ),
    ],
    workers: shared.Workers = None,
    text_field: shared.TextField = "text",
    val_fraction: Annotated[
        float, Option(metavar="X", help="The share of documents for the val split.")
    ] = 0.0,
    bos: Annotated[
        str | None,
        Option(metavar="TOKEN", help="Text or id before each document, or none. Default: its own."),
    ] = None,
    eos: Annotated[
        str | None,
        Option(metavar="TOKEN", help="Text or id after each document, or none. Default: its own."),
    ] = None,
    allow_special: Annotated[
        bool, Option("--allow-special", help="Turn text such as <|endoftext|> into its control id.")
    ] = False,
    engine: Annotated[
        str, Option(metavar="auto|reference", help="reference turns the fast path off.")
    ] = "auto",
    format: shared.Format = None,
    include: shared.Include = None,
    exclude: shared.Exclude = None,
    split_on: shared.SplitOn = None,
    encoding: shared.Encoding = None,
    clean: shared.Clean = None,
    min_tokens: Annotated[
        int | None, Option(metavar="N", help="Drop shorter documents, counting BOS and EOS.")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(metavar="N", help="Drop longer documents, counting BOS and EOS.")
    ] = None,
    on_error: shared.OnError = "stop",
    prune: shared.Prune = False,
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Tokenize text files into a dataset.

    Run it again to finish an interrupted build, or after the files have changed.
    """
    _run(api.build_with_summary, **locals())


def clean(
    sources: shared.Sources,
    out: shared.Out,
    clean: shared.Clean = None,
    workers: shared.Workers = None,
    text_field: shared.TextField = "text",
    format: shared.Format = None,
    include: shared.Include = None,
    exclude: shared.Exclude = None,
    split_on: shared.SplitOn = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    prune: shared.Prune = False,
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Write cleaned text as .jsonl.zst, to build from with any tokenizer.

    Each record keeps its origin. Reruns work as for build.
    """
    _run(api.clean_with_summary, **locals())


def _run(command: Callable[..., Any], as_json: bool, **options: Any) -> None:
    try:
        summary = command(**options)
    except KeyboardInterrupt:
        print("Interrupted. Run it again to go on; finished work is kept.", file=sys.stderr)
        sys.exit(130)
    if as_json:
        shared.print_json(summary.facts())
    elif not options["quiet"]:
        print(summary)
