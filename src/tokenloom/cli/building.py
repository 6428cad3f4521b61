"""The commands that read sources."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from tokenloom import api
from tokenloom.api.building import build_with_summary, clean_with_summary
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
    language: shared.Language = None,
    registry: shared.Registry = None,
    min_tokens: Annotated[
        int | None, Option(metavar="N", help="Drop shorter documents, counting BOS and EOS.")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(metavar="N", help="Drop longer documents, counting BOS and EOS.")
    ] = None,
    features: Annotated[
        list[str] | None,
        Option(metavar="grewe|autophase|instcount", help="Code: for each document. Repeatable."),
    ] = None,
    kind: Annotated[
        str | None, Option(metavar="text|conversations", help="Default: by the first record.")
    ] = None,
    chat_template: Annotated[
        str | None, Option(metavar="FILE", help="Chat: a Jinja template. Default: the tokenizer's.")
    ] = None,
    train_on: Annotated[
        str | None,
        Option(metavar="assistant|last|all", help="Chat: the targets. Default: assistant."),
    ] = None,
    allow_dropped: Annotated[
        bool, Option("--allow-dropped", help="Chat: count what the template drops, and go on.")
    ] = False,
    turn_weights: Annotated[
        bool | None, Option(help="DialoGPT: turns begin with weights. Default: by the file.")
    ] = None,
    reverse: Annotated[bool, Option("--reverse", help="DialoGPT: last turn first.")] = False,
    two_turn: Annotated[bool, Option("--two-turn", help="DialoGPT: keep two turns.")] = False,
    max_seq_len: Annotated[
        int | None, Option(metavar="N", help="DialoGPT: cut at turns, to fit rows of N.")
    ] = None,
    on_error: shared.OnError = "stop",
    prune: shared.Prune = False,
    executor: shared.Executor = "local",
    ray_address: shared.RayAddress = None,
    part: shared.Part = None,
    scratch: shared.Scratch = None,
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Tokenize text or conversations into a dataset.

    Run it again to finish an interrupted build, or after the files have changed.
    """
    _run(build_with_summary, **locals())


def clean(
    sources: shared.Sources,
    out: shared.Out,
    clean: shared.Clean = None,
    language: shared.Language = None,
    registry: shared.Registry = None,
    workers: shared.Workers = None,
    text_field: shared.TextField = "text",
    format: shared.Format = None,
    include: shared.Include = None,
    exclude: shared.Exclude = None,
    split_on: shared.SplitOn = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    prune: shared.Prune = False,
    executor: shared.Executor = "local",
    ray_address: shared.RayAddress = None,
    part: shared.Part = None,
    scratch: shared.Scratch = None,
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Write cleaned text as .jsonl.zst, to build from with any tokenizer.

    Each record keeps its origin. Reruns work as for build.
    """
    _run(clean_with_summary, **locals())


def train_tokenizer(
    out: shared.Out,
    sources: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help="Files, folders or globs.")
    ] = None,
    kind: Annotated[str, Option(metavar="bpe|char|word|code", help="What a token is.")] = "bpe",
    vocab_size: Annotated[int, Option(metavar="N", help="The most tokens to have.")] = 32768,
    token_list: Annotated[
        str | None,
        Option(metavar="FILE", help="For word and code: a JSON list, or one on each line."),
    ] = None,
    base: Annotated[
        str | None, Option(metavar="NAME", help="Only add the meta tokens to this tokenizer.")
    ] = None,
    sample_chars: Annotated[int, Option(metavar="N", help="How much to train on.")] = 100_000_000,
    seed: shared.Seed = 0,
    text_field: shared.TextField = "text",
    format: shared.Format = None,
    include: shared.Include = None,
    exclude: shared.Exclude = None,
    split_on: shared.SplitOn = None,
    encoding: shared.Encoding = None,
    clean: shared.Clean = None,
    language: shared.Language = None,
    registry: shared.Registry = None,
    on_error: shared.OnError = "stop",
    quiet: shared.Quiet = False,
) -> None:
    """Train a tokenizer that has start, end, pad, mask, hole and end-hole tokens."""
    sources = sources or []
    api.train_tokenizer(**locals())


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
