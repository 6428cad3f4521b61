"""The commands that read sources."""

from typing import Annotated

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
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Tokenize text files into a dataset.

    Run it again to finish an interrupted build, or after the files have changed.
    """
    options = dict(locals())
    del options["as_json"]
    summary = api.build_with_summary(**options)
    if as_json:
        shared.print_json(summary.facts())
    elif not quiet:
        print(summary)
