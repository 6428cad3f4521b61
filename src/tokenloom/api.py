"""The public functions: they check options and wire the packages together.

The building half is imported when it is used, so that a training job loads little but NumPy.
"""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenloom.core.errors import UsageError, one_of, printable, whole_number
from tokenloom.core.inputs import look_up
from tokenloom.core.urls import hide, is_url, is_web
from tokenloom.store.dataset import Dataset, Decode, inside
from tokenloom.store.manifest import MANIFEST
from tokenloom.store.native import Native

if TYPE_CHECKING:
    from tokenloom.building.build import Request
    from tokenloom.building.summary import Summary

PathLike = str | os.PathLike[str]
Globs = str | Iterable[str]
Step = str | Callable[[str], Any]
Steps = Step | Iterable[Step]


def open(
    path: PathLike | Iterable[PathLike],
    *,
    split: str = "train",
    tokenizer: Any = None,
    dtype: Any = None,
    eos_id: int | None = None,
) -> Dataset:
    """Open a dataset of ours, which reads only its manifest, or another tool's tokens.

    Args:
        path: A folder, file, glob or URL, or a list of them. docs/formats.md lists the formats.
        split: "train" or "val".
        tokenizer: As for `build`, for data that has none. It gives `text` and the padding id.
        dtype: The tokens' type, such as "uint16", for a file that does not say.
        eos_id: End a document after each of these, for data without boundaries.
    """
    several = isinstance(path, Iterable) and not isinstance(path, str | bytes)
    given: Any = path if several else [path]
    if not (paths := [_location(item, "The dataset") for item in given]):
        raise UsageError("The list of paths is empty. Does your glob match anything?")
    options = {"tokenizer": tokenizer, "dtype": dtype, "eos_id": eos_id}
    options = {name: value for name, value in options.items() if value is not None}
    if len(paths) == 1 and not options and look_up(f"{paths[0]}/{MANIFEST}"):
        return Dataset(Native(paths[0], split), _decoder)
    from tokenloom.formats.opening import open_any

    stored = open_any(paths, split, tokenizer, dtype, eos_id)
    if dtype is not None:
        options["dtype"] = np.dtype(dtype).name
    stored.opened_with = {
        name: value if isinstance(value, int) else os.fspath(value)
        for name, value in options.items()
        if isinstance(value, str | int | os.PathLike)
    }
    return Dataset(stored, _decoder)


def convert(
    data: Dataset | PathLike,
    out: PathLike,
    *,
    to: str,
    seq_len: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    name: str | None = None,
    records_per_file: int = 100_000,
    compression: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write tokens in another format, in constant memory. Returns counts, and the files' paths.

    Args:
        data: A dataset, or what `open` takes.
        out: A folder for "tokenloom" and "tfrecord", the common start of the two files for
            "megatron", and the file for "tok16", "tok32", "npz" and "llmc".
        seq_len: Cut the token stream into rows of `seq_len + 1`, in place of whole documents.
        shuffle, seed: Shuffle the documents or rows.
        name, records_per_file, compression: For TFRecords. The name is by default the folder's.
        overwrite: Replace files of an earlier conversion.
    """
    options = locals()
    from tokenloom.formats.converting import Conversion

    stored = inside(data if isinstance(data, Dataset) else open(data))
    options["out"] = _path(out, "--out")
    return Conversion(**_some(options, *Conversion.__dataclass_fields__)).run(stored)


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


def build_with_summary(**options: Any) -> "Summary":
    """The body of `build`, which the command line shares. It takes every option of `build`."""
    from tokenloom.building.build import run_build
    from tokenloom.building.choosing import choose_output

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


def clean_with_summary(**options: Any) -> "Summary":
    from tokenloom.building.build import run_build
    from tokenloom.building.cleaned_text import CleanedText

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
    from tokenloom.building.vocabulary import train_and_save

    line = train_and_save(_request(options), _path(out, "--out"), options)
    if not quiet:
        print(printable(line), file=sys.stderr)
    return _path(out, "--out")


def _request(options: dict[str, Any]) -> "Request":
    from tokenloom.building.build import Request
    from tokenloom.building.fetching import fetched
    from tokenloom.building.parts import Part
    from tokenloom.cleaning.cleaner import Cleaner, language_of
    from tokenloom.sources.options import ReadOptions

    workers, registry = options.get("workers"), options["registry"]
    registry = None if registry is None else str(_path(registry, "--registry"))
    reading = ReadOptions(**_some(options, *ReadOptions.__dataclass_fields__))
    cleaner = Cleaner(options["clean"], language_of(options["language"], reading.include))
    sources, scratch = _sources(options["sources"]), options.get("scratch")
    return Request(
        sources=[fetched(source, registry, quiet=options["quiet"]) for source in sources],
        out=_location(options["out"], "--out").rstrip("/") or "/",
        reading=reading,
        cleaner=cleaner,
        skip_bad=one_of("--on-error", options["on_error"], ("stop", "skip")) == "skip",
        workers=None if workers is None else whole_number("--workers", workers, minimum=1),
        prune=options.get("prune", False),
        part=None if options.get("part") is None else Part.parse(options["part"]),
        scratch=scratch and os.path.abspath(_path(scratch, "--scratch")),
        **_some(options, "quiet", "executor", "ray_address"),
    )


def _some(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def write(
    documents: Iterable[Any], out: PathLike, *, tokenizer: Any = None, dtype: Any = None
) -> Dataset:
    """Store token ids that you already have, exactly as given, in constant memory.

    Args:
        documents: Each is a sequence of ids, or a dict with "ids" and any of "weights" and
            "token_type_ids" (a value for each token) and "features" (one vector).
        out: A new or empty folder, or a dataset to replace.
        tokenizer: As for `build`. It is recorded, for `text` and for checks; nothing is added.
        dtype: "uint16" or "uint32". By default the narrower, if the ids fit.
    """
    from tokenloom.building.from_ids import write_ids
    from tokenloom.tokenization.tokenizer import load_tokenizer

    loaded = None if tokenizer is None else load_tokenizer(tokenizer, strict=False)
    write_ids(documents, _location(out, "out"), loaded, dtype)
    return open(out)


def _decoder(definition: str, bos: int | None, eos: int | None) -> Decode:
    from tokenloom.tokenization.tokenizer import make_decoder

    return make_decoder(definition, bos, eos)


def _location(path: Any, what: str) -> str:
    """A local path, or a URL without its credentials."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise UsageError(f"{what} must be a path, not {path!r}.")
    return os.path.expanduser(hide(os.fspath(path)))


def _path(path: Any, what: str) -> Path:
    if is_url(location := _location(path, what)):
        raise UsageError(f"{what} must be a local path, not a URL.")
    return Path(location)


def _sources(sources: Any) -> list[str]:
    several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
    paths = list(sources) if several else [sources]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"A source must be a file, folder or glob, not {repr(path)[:80]}.")
    given = list(dict.fromkeys(map(os.fspath, paths)))
    hidden = list(map(hide, given))
    web = [url for url in hidden if is_web(url)]
    if len(set(web)) < len(web):
        raise UsageError("Two sources differ only in their queries. Download them first.")
    return hidden
