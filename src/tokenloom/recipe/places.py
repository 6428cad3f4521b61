"""Where a source's data lies, and opening it in the version that the lock names."""

import os
from dataclasses import dataclass, field, replace

from tokenloom.api.tokens import open_dataset, open_splits
from tokenloom.core.errors import Error
from tokenloom.core.options import as_list
from tokenloom.formats.options import OpenOptions, TokenOptions
from tokenloom.recipe.file import Recipe, RecipeSource
from tokenloom.recipe.keys import located
from tokenloom.recipe.lock import LockedSource, lock_path
from tokenloom.store.dataset import Dataset, storage_of

Locked = dict[str, LockedSource]


@dataclass(frozen=True)
class DataPlace:
    """The arguments of `tl.open`, but for the split."""

    paths: tuple[str, ...]
    options: TokenOptions = field(default_factory=TokenOptions)

    def at(self, version: str | None) -> "DataPlace":
        return replace(self, options=replace(self.options, version=version))

    def open(self, split: str = "train") -> Dataset:
        return open_dataset(self.paths, OpenOptions(split=split, **self.options.given()))

    def splits(self) -> dict[str, Dataset]:
        found = {storage_of(data).split: data for data in open_splits(self.paths, self.options)}
        return found if "train" in found else {"train": self.open()}


def given_place(recipe: Recipe, source: RecipeSource, *, takes_tokenizer: bool) -> DataPlace:
    """Return the place that a source's `data` names."""
    table = source.table
    tokenizer = table.get("tokenizer", recipe.tokenizer if takes_tokenizer else None)
    if tokenizer not in (None, "bytes") and os.path.exists(beside := recipe.locate(tokenizer)):
        tokenizer = beside
    options = TokenOptions(
        tokenizer=tokenizer, dtype=table.get("dtype"), eos_id=table.get("eos_id")
    )
    return DataPlace(tuple(map(recipe.locate, as_list(table["data"]))), options)


def final_place(recipe: Recipe, source: RecipeSource, lock: Locked) -> DataPlace:
    """Return the place of the source's last step."""
    if "curate" in source.table or "files" in source.table or source.selects:
        return DataPlace((recipe.folder(source, curated="curate" in source.table),))
    if source.parent is not None:
        return final_place(recipe, recipe.sources[source.parent], lock)
    takes = source.name in lock and lock[source.name].takes_tokenizer
    return given_place(recipe, source, takes_tokenizer=takes)


def tokenizer_of(data: Dataset) -> str | None:
    info = storage_of(data).manifest.tokenizer
    return info.fingerprint if info else None


def open_locked(recipe: Recipe, name: str, lock: Locked, split: str = "train") -> Dataset:
    """Open the very data that `run` recorded, or raise."""
    source, entry, file = recipe.sources[name], lock[name], lock_path(recipe).name
    remedy = (
        f"Restore that data, or run `tokenloom run {recipe.name}` to lock what there is now, "
        "which may give other batches."
    )
    with located(f"{recipe.name}: {source.place}"):
        try:
            data = final_place(recipe, source, lock).at(entry.version).open(split)
        except Error as error:
            what = f"version {entry.version}" if entry.version else "data"
            raise Error(f"{file} names {what} that does not open. {error} {remedy}") from None
        storage = storage_of(data)
        if storage.fingerprint != entry.fingerprints.get(split):
            raise Error(f"{storage.location} has other tokens than {file} records. {remedy}")
        if tokenizer_of(data) != entry.tokenizer:
            raise Error(f"the tokenizer is not the one that {file} records. {remedy}")
    return data
