"""All sources of a loader, joined end to end, so that one read serves any mix of them."""

from collections.abc import Mapping

import numpy as np

from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import UsageError, quoted
from tokenloom.store.column import Column, Extent
from tokenloom.store.ends import Ends
from tokenloom.store.manifest import COLUMNS
from tokenloom.store.storage import Storage

_ABSENT = {"weights": 1, "token_type_ids": 0, "features": 0}
"""What a source without the column contributes to a mix that has it."""


class Corpus:
    """Sources are numbered in the order of `sources`. One that is None is no longer at hand."""

    def __init__(self, sources: Mapping[str, Storage | None], *, features: bool = True) -> None:
        self.names = list(sources)
        self.sources = list(sources.values())
        self.present = {name: storage for name, storage in sources.items() if storage}
        stores = list(self.present.values())
        self.token_bases = to_offsets(
            [storage.num_tokens if storage else 0 for storage in self.sources]
        )
        self.document_bases = to_offsets(
            [storage.documents if storage else 0 for storage in self.sources]
        )
        self.tokens = Column.join([storage.tokens for storage in stores])
        self.ends = Ends.join([storage.ends for storage in stores])
        wanted = [name for name in COLUMNS if features or name != "features"]
        self.widths = {name: width for name in wanted if (width := self._width(name))}
        named = (storage.manifest.settings.get("features") for storage in stores)
        self.feature_names: dict[str, list[str]] = next(filter(None, named), {})
        self.tokenizer = next((s.manifest.tokenizer for s in stores if s.manifest.tokenizer), None)
        self.columns = {
            name: Column.join([self._column(storage, name) for storage in stores])
            for name in self.widths
        }

    def _width(self, column: str) -> int:
        widths = {
            name: storage.manifest.columns[column].width
            for name, storage in self.present.items()
            if column in storage.manifest.columns
        }
        if len(set(widths.values())) > 1:
            found = quoted(f"{name}: {width}" for name, width in widths.items())
            raise UsageError(f"The sources' {column} differ in width ({found}). Give them one.")
        return next(iter(widths.values()), 0)

    def _column(self, storage: Storage, name: str) -> Column:
        if name in storage.columns:
            return storage.columns[name]
        info = COLUMNS[name]
        items = storage.num_tokens if info.per == "token" else storage.documents * self.widths[name]
        return Column([Extent(None, items, np.dtype(info.dtype), _ABSENT[name])])

    def pad_id(self) -> int:
        """The tokenizer's padding id, else its EOS, else 0."""
        infos = [info for storage in self.present.values() if (info := storage.manifest.tokenizer)]
        choices = [info.pad_id for info in infos] + [info.eos_id for info in infos]
        return next((id_ for id_ in choices if id_ is not None), 0)
