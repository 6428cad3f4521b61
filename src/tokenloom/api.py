"""`open`, `build`, `clean` and `write`: they check options and wire the packages together.

The building half is imported when it is used, so that a training job loads little but NumPy.
"""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenloom.core.errors import UsageError, one_of, whole_number
from tokenloom.store.dataset import Dataset, Decode, Stored
from tokenloom.store.manifest import MANIFEST

if TYPE_CHECKING:
    from tokenloom.building.build import Request
    from tokenloom.building.summary import Summary

PathLike = str | os.PathLike[str]
Globs = str | Iterable[str]
Step = str | Callable[[str], Any]
Steps = Step | Iterable[Step]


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
    format: str | None = None,
    include: Globs = (),
    exclude: Globs = (),
    split_on: str | None = None,
    encoding: str | None = None,
    clean: Steps = (),
    min_tokens: int | None = None,
    max_tokens: int | None = None,
    on_error: str = "stop",
    prune: bool = False,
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
        format: Of all records, whatever the files' names, such as "jsonl", "csv" or "text".
        include, exclude: Globs for the files of folders and the members of archives.
        split_on: Cut plain text at each "line", at each "blank-line", or at this marker.
        encoding: Of text that is not UTF-8 and has no byte order mark.
        clean: Steps, in order. Each is a name such as "ftfy" or "min-chars=200", or a function
            from a text to a text, a list of texts, or `tl.Reject(reason)`.
        min_tokens, max_tokens: Drop documents outside these lengths, BOS and EOS included.
        on_error: "stop" at a bad record, or "skip" it and list it in `rejects.jsonl`.
        prune: Remove the shards of earlier builds. A job that still reads them will fail.
        quiet: Print no progress and no summary.
    """
    summary = build_with_summary(**locals())
    if not quiet:
        print(summary, file=sys.stderr)
    return open(out)


def build_with_summary(**options: Any) -> "Summary":
    """The body of `build`, which the command line shares. It takes every option of `build`."""
    from tokenloom.building.build import run_build
    from tokenloom.building.tokenizing import Tokenizing
    from tokenloom.tokenization.encoder import choose_engine
    from tokenloom.tokenization.tokenizer import load_tokenizer

    def output() -> Tokenizing:
        ends = _some(options, "bos", "eos", "allow_special")
        tokenizer = load_tokenizer(options["tokenizer"], **ends)
        engine = choose_engine(tokenizer, options["engine"])
        limits = _some(options, "val_fraction", "min_tokens", "max_tokens")
        return Tokenizing(tokenizer, engine, **limits)

    return run_build(_request(options), output)


def clean(
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    clean: Steps = (),
    workers: int | None = None,
    text_field: str = "text",
    format: str | None = None,
    include: Globs = (),
    exclude: Globs = (),
    split_on: str | None = None,
    encoding: str | None = None,
    on_error: str = "stop",
    prune: bool = False,
    quiet: bool = False,
) -> Path:
    """Write cleaned text as `.jsonl.zst` files, and return their folder. Options are `build`'s.

    Building from that folder gives the tokens and origins of building with the same steps.
    """
    summary = clean_with_summary(**locals())
    if not quiet:
        print(summary, file=sys.stderr)
    return _path(out, "--out")


def clean_with_summary(**options: Any) -> "Summary":
    from tokenloom.building.build import run_build
    from tokenloom.building.cleaned_text import CleanedText

    return run_build(_request(options), CleanedText, text=True)


def _request(options: dict[str, Any]) -> "Request":
    from tokenloom.building.build import Request
    from tokenloom.cleaning.cleaner import Cleaner
    from tokenloom.sources.options import ReadOptions

    workers = options["workers"]
    return Request(
        sources=_sources(options["sources"]),
        out=_path(options["out"], "--out"),
        reading=ReadOptions(**_some(options, *ReadOptions.__dataclass_fields__)),
        cleaner=Cleaner(options["clean"]),
        skip_bad=one_of("--on-error", options["on_error"], ("stop", "skip")) == "skip",
        workers=None if workers is None else whole_number("--workers", workers, minimum=1),
        **_some(options, "prune", "quiet"),
    )


def _some(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names}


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
