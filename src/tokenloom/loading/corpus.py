"""All sources of a loader, joined end to end, so that one read serves any mix of them."""

from collections.abc import Mapping

import numpy as np

from tokenloom.core.arrays import borders
from tokenloom.core.errors import UsageError, quoted
from tokenloom.store.column import Column, Extent
from tokenloom.store.ends import Ends
from tokenloom.store.manifest import COLUMNS
from tokenloom.store.stored import Stored

_ABSENT = {"weights": 1, "token_type_ids": 0, "features": 0}
"""What a source without the column contributes to a mix that has it."""


class Corpus:
    """Sources are numbered in the order of `sources`. One that is None is no longer at hand."""

    def __init__(self, sources: Mapping[str, Stored | None], *, features: bool = True) -> None:
        self.names = list(sources)
        self.sources = list(sources.values())
        self.present = {name: stored for name, stored in sources.items() if stored}
        stores = list(self.present.values())
        self.token_bases = borders([stored.num_tokens if stored else 0 for stored in self.sources])
        self.document_bases = borders(
            [stored.documents if stored else 0 for stored in self.sources]
        )
        self.tokens = Column.join([stored.tokens for stored in stores])
        self.ends = Ends.join([stored.ends for stored in stores])
        wanted = [name for name in COLUMNS if features or name != "features"]
        self.widths = {name: width for name in wanted if (width := self._width(name))}
        named = (stored.manifest.settings.get("features") for stored in stores)
        self.feature_names: dict[str, list[str]] = next(filter(None, named), {})
        self.tokenizer = next((s.manifest.tokenizer for s in stores if s.manifest.tokenizer), None)
        self.columns = {
            name: Column.join([self._column(stored, name) for stored in stores])
            for name in self.widths
        }

    def _width(self, column: str) -> int:
        widths = {
            name: stored.manifest.columns[column].width
            for name, stored in self.present.items()
            if column in stored.manifest.columns
        }
        if len(set(widths.values())) > 1:
            found = quoted(f"{name}: {width}" for name, width in widths.items())
            raise UsageError(f"The sources' {column} differ in width ({found}). Give them one.")
        return next(iter(widths.values()), 0)

    def _column(self, stored: Stored, name: str) -> Column:
        if name in stored.columns:
            return stored.columns[name]
        info = COLUMNS[name]
        items = stored.num_tokens if info.per == "token" else stored.documents * self.widths[name]
        return Column([Extent(None, items, np.dtype(info.dtype), _ABSENT[name])])

    def pad_id(self) -> int:
        """The tokenizer's padding id, else its EOS, else 0."""
        infos = [info for stored in self.present.values() if (info := stored.manifest.tokenizer)]
        choices = [info.pad_id for info in infos] + [info.eos_id for info in infos]
        return next((id_ for id_ in choices if id_ is not None), 0)
