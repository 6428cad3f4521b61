"""The public functions that add attributes to a dataset, and write it back as text."""

from dataclasses import dataclass
from typing import Any

from tokenloom.api.tokens import open, open_splits
from tokenloom.building.options import AnnotateOptions
from tokenloom.core.errors import one_of
from tokenloom.core.options import PathLike, option_field, takes_options
from tokenloom.core.progress import notify
from tokenloom.core.spelling import option
from tokenloom.formats.options import DATA_HELP, TokenOptions
from tokenloom.io.paths import local_path
from tokenloom.store.dataset import Dataset, storage_of


@takes_options(AnnotateOptions)
def annotate(options: AnnotateOptions) -> Dataset:
    """Store a function's result for each document as an attribute, and return the new version.

    `function` takes a list of texts, and returns a number, boolean or text for each. It sees every
    split. After a crash or a rebuild, it sees only the documents that it has not scored.

    >>> data = tl.write([[104, 105], [33]], "data", tokenizer="bytes")
    >>> data = tl.annotate(data, "loud", lambda texts: ["!" in text for text in texts], quiet=True)
    >>> data.where("loud").text(0)
    '!'
    """
    from tokenloom.building.annotating import run_annotation

    storage = storage_of(options.data if isinstance(options.data, Dataset) else open(options.data))
    summary = run_annotation(storage, options)
    if not options.quiet:
        notify(summary)
    return open(storage.location, split=storage.split)


@dataclass(frozen=True)
class ExportOptions:
    data: Dataset | PathLike = option_field(metavar="DATA", help=DATA_HELP, kw_only=False)
    out: PathLike = option_field(metavar="DIR", help="A new or empty folder.", kw_only=False)
    to: str = option_field("jsonl", "jsonl|parquet", help="The files' format.")
    text_field: str = option_field("text", "F", help="The name of the field with the text.")
    overwrite: bool = option_field(False, help="Replace an earlier export.")

    def __post_init__(self) -> None:
        one_of(option("to"), self.to, ("jsonl", "parquet"))


@takes_options(ExportOptions)
def export(options: ExportOptions) -> dict[str, Any]:
    """Write each document's text and attributes. Return counts and the files' paths.

    A path stands for all its splits.

    >>> data = tl.write([[104, 105]], "data", tokenizer="bytes")
    >>> open(tl.export(data, "text")["files"][0]).read()
    '{"text":"hi"}\\n'
    """
    return export_splits(open_splits(options.data, TokenOptions()), options)


def export_splits(splits: list[Dataset], options: ExportOptions) -> dict[str, Any]:
    from tokenloom.formats.export import export_text

    out = local_path(options.out, option("out"))
    return export_text(splits, out, options.to, options.text_field, overwrite=options.overwrite)
