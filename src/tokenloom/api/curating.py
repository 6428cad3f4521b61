"""The public function that filters, decontaminates and deduplicates a dataset."""

from typing import TYPE_CHECKING

from tokenloom.api.tokens import open, open_splits
from tokenloom.core.options import PathLike, as_list, takes_options
from tokenloom.core.progress import notify
from tokenloom.curation.options import CurateOptions
from tokenloom.formats.options import TokenOptions
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.storage import Storage

if TYPE_CHECKING:
    from tokenloom.curation.curate import CurationSummary


@takes_options(CurateOptions)
def curate(options: CurateOptions) -> Dataset | None:
    """Save a view of the documents that pass the rules, and return it. `dropped()` lists the rest.

    Filters come first, then `where`, decontamination, and exact and near duplicates. Every split
    is curated, and a validation copy beats a training one. Scores are kept beside the data, so
    other limits take seconds. The result is the same on any number of workers. A `part` that is
    not the last returns None.

    >>> texts = b"one two", b"one", b"one two", b"a b c"
    >>> data = tl.write(map(list, texts), "data", tokenizer="bytes")
    >>> kept = tl.curate(data, "kept", rules={"few-words": 2}, dedup="exact", quiet=True)
    >>> len(kept), kept.dropped()["reason"].to_pylist()
    (2, ['few-words', 'exact duplicate'])
    """
    summary = curate_splits(options, TokenOptions())
    if not options.quiet:
        notify(str(summary))
    if not summary.manifest:
        return None
    split = storage_of(options.data).split if isinstance(options.data, Dataset) else "train"
    split = split if split in summary.manifest.splits else "train"
    return open(summary.out, split=split, version=summary.manifest.data_version)


def curate_splits(options: CurateOptions, opening: TokenOptions) -> "CurationSummary":
    from tokenloom.curation.curate import run_curation

    splits = _all_splits(options.data, opening)
    given = {data.split: data for data in splits[1:]} | {"train": splits[0]}
    others = [split for other in as_list(options.against) for split in _winning_splits(other)]
    return run_curation(given, others, options)


def _winning_splits(other: Dataset | PathLike) -> list[Storage]:
    """List the splits whose copies win: all, as for a path, unless a held-out one was opened."""
    if isinstance(other, Dataset) and storage_of(other).split != "train":
        return [storage_of(other)]
    return _all_splits(other, TokenOptions())


def _all_splits(data: Dataset | PathLike, opening: TokenOptions) -> list[Storage]:
    """List the splits, with "train" first. A view that is not saved stands for itself alone."""
    if not isinstance(data, Dataset):
        return list(map(storage_of, open_splits(data, opening)))
    if not (own := storage_of(data)).version:
        return [own]
    splits = [
        own
        if name == own.split
        else storage_of(open(own.location, split=name, version=own.version))
        for name in sorted(own.manifest.splits, key=lambda name: name != "train")
    ]
    if (info := own.manifest.tokenizer) and (definition := own.given_definition()):
        for split in splits:
            split.adopt(info, definition)
    return splits
