"""The functions that read sources."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenloom.api.arguments import PathLike, listed, local_path, location_of, some
from tokenloom.api.tokens import open
from tokenloom.core.errors import UsageError, one_of, printable, whole_number
from tokenloom.io.urls import is_url, is_web, strip_credentials
from tokenloom.store.dataset import Dataset

if TYPE_CHECKING:
    from tokenloom.building.build import Request
    from tokenloom.building.summary import BuildSummary

Globs = str | Iterable[str]
Step = str | Callable[[str], Any]
Steps = Step | Iterable[Step]


def build(
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    tokenizer: Any,
    workers: int | None = None,
    text_field: str = "text",
    val_fraction: float = 0.0,
    bos: str | int | bool | None = None,
    eos: str | int | bool | None = None,
    allow_special: bool = False,
    engine: str = "auto",
    format: str | None = None,
    include: Globs = (),
    exclude: Globs = (),
    split_on: str | None = None,
    encoding: str | None = None,
    clean: Steps = (),
    language: str | None = None,
    registry: PathLike | None = None,
    min_tokens: int | None = None,
    max_tokens: int | None = None,
    features: str | Iterable[str] = (),
    kind: str | None = None,
    chat_template: PathLike | None = None,
    train_on: str | None = None,
    allow_dropped: bool = False,
    turn_weights: bool | None = None,
    reverse: bool = False,
    two_turn: bool = False,
    max_seq_len: int | None = None,
    on_error: str = "stop",
    prune: bool = False,
    executor: str = "local",
    ray_address: str | None = None,
    part: str | tuple[int, int] | None = None,
    scratch: PathLike | None = None,
    quiet: bool = False,
) -> Dataset | Any:
    """Tokenize files into a dataset at `out`, and return its train split.

    The same input gives the same bytes on any number of workers, and a rerun redoes only what has
    changed. It needs no `__main__` guard. docs/building.md has the details.

    Args:
        sources: Files, folders or globs.
        out: A new or empty folder, or one that an earlier build wrote.
        tokenizer: A Hub name, a folder, a `tokenizer.json`, a `vocab.json` beside its
            `merges.txt`, "bytes", or a tokenizer object of `tokenizers` or `transformers`.
        workers: Processes. By default all cores, or fewer if the input is small.
        text_field: The field that holds the text. `a.b` is the field `b` inside `a`.
        val_fraction: The share of documents for the "val" split, chosen by a hash of their text.
        bos, eos: The token before and after each document, as text or id, or False for none.
            By default the tokenizer's BOS if it adds one, and its EOS.
        allow_special: Turn text such as `<|endoftext|>` into its control id.
        engine: "reference" turns the fast path off. The output is the same.
        format: Of all records, whatever the files' names, such as "jsonl", "csv" or "text".
        include, exclude: Globs for the files of folders and the members of archives.
        split_on: Cut plain text at each "line", at each "blank-line", or at this marker.
        encoding: Of text that is not UTF-8 and has no byte order mark.
        clean: Steps, in order. Each is a name such as "ftfy" or "min-chars=200", or a function
            from a text to a text, a list of texts, or `tl.Reject(reason)`.
        language: "c", "c++" or "opencl", for the steps and features of code.
        registry: A JSON file of named corpora, for sources that are such names.
        features: Any of "grewe", "autophase" and "instcount", for each document.
        min_tokens, max_tokens: Drop documents outside these lengths, BOS and EOS included.
        kind: "text" or "conversations". By default the first record decides.
        chat_template: A Jinja file, in place of the tokenizer's template.
        train_on: "assistant" (the default), "last" for the last reply, or "all".
        allow_dropped: Count what the chat template leaves out, and do not stop at it.
        turn_weights, reverse, two_turn, max_seq_len: For `format="dialogpt"`: whether turns begin
            with weights, turning dialogues round, keeping two turns, and cutting long ones.
        on_error: "stop" at a bad record, or "skip" it and list it in `rejects.jsonl`.
        prune: Remove the shards of earlier builds. A job that still reads them will fail.
        executor, ray_address: "ray" runs on that cluster, or on a local one that it starts.
        part: "I/N" builds one share of N. It returns None unless it is the last, and commits.
        scratch: A folder on each machine's own disk, for shards until they are whole.
        quiet: Print no progress and no summary.
    """
    summary = build_with_summary(**locals())
    if not quiet:
        print(summary, file=sys.stderr)
    return open(out) if summary.committed else None


def build_with_summary(**options: Any) -> "BuildSummary":
    """The body of `build`, which the command line shares. It takes every option of `build`."""
    from tokenloom.building.build import run_build
    from tokenloom.building.outputs.select import choose_output

    return run_build(_request(options), partial(choose_output, options))


def clean(
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    clean: Steps = (),
    language: str | None = None,
    registry: PathLike | None = None,
    workers: int | None = None,
    text_field: str = "text",
    format: str | None = None,
    include: Globs = (),
    exclude: Globs = (),
    split_on: str | None = None,
    encoding: str | None = None,
    on_error: str = "stop",
    prune: bool = False,
    executor: str = "local",
    ray_address: str | None = None,
    part: str | tuple[int, int] | None = None,
    scratch: PathLike | None = None,
    quiet: bool = False,
) -> Path | str:
    """Write cleaned text as `.jsonl.zst` files, and return their folder. Options are `build`'s.

    Building from that folder gives the tokens and origins of building with the same steps.
    """
    summary = clean_with_summary(**locals())
    if not quiet:
        print(summary, file=sys.stderr)
    return summary.out if is_url(summary.out) else Path(summary.out)


def clean_with_summary(**options: Any) -> "BuildSummary":
    from tokenloom.building.build import run_build
    from tokenloom.building.outputs.cleaned import CleanedText

    if options["format"] == "dialogpt":
        raise UsageError("clean is for text. To clean dialogues, pass --clean to build.")
    return run_build(_request(options), lambda _, reading: (CleanedText(), reading), text=True)


def train_tokenizer(
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    kind: str = "bpe",
    vocab_size: int = 32768,
    token_list: PathLike | None = None,
    base: Any = None,
    sample_chars: int = 100_000_000,
    seed: int = 0,
    text_field: str = "text",
    format: str | None = None,
    include: Globs = (),
    exclude: Globs = (),
    split_on: str | None = None,
    encoding: str | None = None,
    clean: Steps = (),
    language: str | None = None,
    registry: PathLike | None = None,
    on_error: str = "stop",
    quiet: bool = False,
) -> Path:
    """Train a tokenizer that has the meta tokens, and return its folder.

    The same text and options give the same files. The options for reading are `build`'s.

    Args:
        kind: "bpe", "char", "word" (the longest match in a list) or "code" (C's lexical tokens).
        vocab_size: The most tokens to have.
        token_list: A file of words. By default the keywords and operators of C and OpenCL.
        base: A tokenizer to add the meta tokens to, in place of training. `sources` is then `[]`.
        sample_chars, seed: The size of the sample to train on, and what chooses it.
    """
    options = locals()
    from tokenloom.building.tokenizer_training import train_and_save

    line = train_and_save(_request(options), local_path(out, "--out"), options)
    if not quiet:
        print(printable(line), file=sys.stderr)
    return local_path(out, "--out")


def _request(options: dict[str, Any]) -> "Request":
    from tokenloom.building.build import Request
    from tokenloom.building.downloads import fetched
    from tokenloom.building.parts import Part
    from tokenloom.cleaning.cleaner import Cleaner, language_of
    from tokenloom.sources.options import ReadOptions

    workers, registry = options.get("workers"), options["registry"]
    registry = None if registry is None else str(local_path(registry, "--registry"))
    reading = ReadOptions(**some(options, *ReadOptions.__dataclass_fields__))
    cleaner = Cleaner(options["clean"], language_of(options["language"], reading.include))
    sources, scratch = _sources(options["sources"]), options.get("scratch")
    return Request(
        sources=[fetched(source, registry, quiet=options["quiet"]) for source in sources],
        out=location_of(options["out"], "--out").rstrip("/") or "/",
        reading=reading,
        cleaner=cleaner,
        skip_bad=one_of("--on-error", options["on_error"], ("stop", "skip")) == "skip",
        workers=None if workers is None else whole_number("--workers", workers, minimum=1),
        prune=options.get("prune", False),
        part=None if options.get("part") is None else Part.parse(options["part"]),
        scratch=scratch and os.path.abspath(local_path(scratch, "--scratch")),
        **some(options, "quiet", "executor", "ray_address"),
    )


def _sources(sources: Any) -> list[str]:
    paths = listed(sources)
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"A source must be a file, folder or glob, not {repr(path)[:80]}.")
    given = list(dict.fromkeys(map(os.fspath, paths)))
    hidden = list(map(strip_credentials, given))
    web = [url for url in hidden if is_web(url)]
    if len(set(web)) < len(web):
        raise UsageError("Two sources differ only in their queries. Download them first.")
    return hidden
