"""`open`, `build` and `write`: they check options and wire the packages together.

The building half is imported when it is used, so that a training job loads little but NumPy.
"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenloom.core.errors import UsageError, one_of, whole_number
from tokenloom.store.dataset import Dataset, Decode, Stored
from tokenloom.store.manifest import MANIFEST

if TYPE_CHECKING:
    from tokenloom.building.summary import Summary

PathLike = str | os.PathLike[str]


def open(path: PathLike, *, split: str = "train") -> Dataset:
    """Open the "train" or "val" split of a dataset. It reads only the manifest."""
    folder = _path(path, "The dataset")
    return Dataset(Stored(folder.parent if folder.name == MANIFEST else folder, split), _decoder)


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
    encoding: str | None = None,
    on_error: str = "stop",
    quiet: bool = False,
) -> Dataset:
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
        encoding: Of text that is not UTF-8 and has no byte order mark.
        on_error: "stop" at a bad record, or "skip" it and list it in `rejects.jsonl`.
        quiet: Print no progress and no summary.
    """
    summary = build_with_summary(**locals())
    if not quiet:
        print(summary, file=sys.stderr)
    return open(out)


def build_with_summary(sources: Any, out: PathLike, **options: Any) -> "Summary":
    """The body of `build`, which the command line shares. It takes every option of `build`."""
    from tokenloom.building.build import run_build
    from tokenloom.building.tokenizing import Tokenizing
    from tokenloom.sources.options import ReadOptions
    from tokenloom.tokenization.encoder import choose_engine
    from tokenloom.tokenization.tokenizer import load_tokenizer

    def some(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names}

    workers = options["workers"]
    workers = None if workers is None else whole_number("--workers", workers, minimum=1)
    skip_bad = one_of("--on-error", options["on_error"], ("stop", "skip")) == "skip"
    reading = ReadOptions(**some("text_field", "encoding"))
    paths, folder = _sources(sources), _path(out, "--out")

    def output() -> Tokenizing:
        tokenizer = load_tokenizer(options["tokenizer"], **some("bos", "eos", "allow_special"))
        engine = choose_engine(tokenizer, options["engine"])
        return Tokenizing(tokenizer, engine, **some("val_fraction"))

    return run_build(
        paths, folder, reading, output, skip_bad=skip_bad, workers=workers, quiet=options["quiet"]
    )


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
    write_ids(documents, _path(out, "out"), loaded, dtype)
    return open(out)


def _decoder(definition: str, bos: int | None, eos: int | None) -> Decode:
    from tokenloom.tokenization.tokenizer import make_decoder

    return make_decoder(definition, bos, eos)


def _path(path: Any, what: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise UsageError(f"{what} must be a path, not {path!r}.")
    if "://" in str(path):
        raise UsageError(f"{what} must be a local path, not a URL.")
    return Path(os.path.expanduser(path))


def _sources(sources: Any) -> list[str]:
    several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
    paths = list(sources) if several else [sources]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"A source must be a file, folder or glob, not {repr(path)[:80]}.")
    return [os.fspath(path) for path in paths]
