"""The documents that `curate` dropped, as they are saved with its view: a record for each."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError
from tokenloom.core.spelling import either
from tokenloom.store.attributes import as_arrow
from tokenloom.store.manifest import TwinSource, shard_file
from tokenloom.store.storage import Storage
from tokenloom.store.views.links import resolved
from tokenloom.store.views.saving import SavedView, open_reference, view_info

if TYPE_CHECKING:
    import pyarrow as pa

DROP = np.dtype(
    [
        ("document", "<i8"),  # its index in the data that was curated, which may be a view
        ("stored", "<i8"),  # its index in the view's base
        ("value", "<f8"),  # NaN for none
        ("match", "<i8"),  # the twin's index in its source as that was given, or an item's key
        ("match_stored", "<i8"),  # the twin's index in that source's base
        ("rule", "<i4"),
        ("source", "<i4"),  # an index into `twin_sources`, or one of the next two
    ]
)
NO_MATCH, BENCHMARK = -1, -2
Drops = NDArray[np.void]
_LOT = 1 << 16


class MatchedItem(Struct, frozen=True):
    """A benchmark's text that some document has."""

    benchmark: str
    file: str
    record: int
    member: str | None
    field: str
    text: str


class SavedDrops:
    """Reads the drops of one split of a curated view."""

    def __init__(self, view: Storage) -> None:
        if not (isinstance(view, SavedView) and view.manifest.curation):
            curate = either("tl.curate", "`tokenloom curate`")
            raise UsageError(
                f"This data ({view.location}) is not what {curate} saved, but a dataset or another "
                "view, so it has no list of dropped documents. Open the folder that it wrote."
            )
        self.view, self.info = view, view.manifest.curation
        self.counts = self.info.drops[view.split].counts
        self._sources: dict[int, Storage] = {}

    def lots(self) -> Iterator[Drops]:
        """Yield the records in the order in which they were dropped."""
        files, size = self.info.drops[self.view.split].files, sum(self.counts) * DROP.itemsize
        data = self.view.files.as_bytes(files, "drops", size) if size else None
        for low in range(0, size, step := _LOT * DROP.itemsize):
            assert data is not None
            yield data.read(low, min(low + step, size)).view(DROP)

    @cached_property
    def items(self) -> dict[int, MatchedItem]:
        if not self.info.items:
            return {}
        data = self.view.files.read_whole(shard_file(self.info.items, "items"))
        return msgspec.json.decode(data, type=dict[int, MatchedItem])

    def name_of(self, source: TwinSource) -> str:
        if not (source.data and source.is_other):
            return source.split
        path = resolved(source.data.paths[0], self.view.location)
        return path if source.split == "train" else f"{path} ({source.split})"

    def source(self, number: int) -> Storage:
        """Open the base of the data that has some twins. Raise if it is gone or has changed."""
        if number not in self._sources:
            view, source = self.view, self.info.twin_sources[number]
            if source.data is None and source.split == view.split:
                return view.base
            assert view.open_base
            info = source.data or view_info(view.manifest, source.split)
            self._sources[number] = base = open_reference(view.location, info, view.open_base)
            if not (source.is_other or base.manifest.tokenizer) and view.manifest.tokenizer:
                base.adopt(view.manifest.tokenizer, view.definition() or "")
        return self._sources[number]

    def table(self) -> "pa.Table":
        import pyarrow as pa

        drops = np.concatenate([np.empty(0, DROP), *self.lots()])
        drops = drops[np.argsort(drops["document"])]
        names = [self.name_of(source) for source in self.info.twin_sources]
        matches, places = drops["match"].copy(), drops["source"].astype(np.int64)
        keys, items = np.array(sorted(self.items), np.int64), sorted(self.items.items())
        own = np.searchsorted(keys, matches[is_item := places == BENCHMARK])
        matches[is_item] = np.array([item.record for _, item in items], np.int64)[own]
        places[is_item] = len(names) + own
        names += ["/".join(filter(None, [item.file, item.member])) for _, item in items]

        def column(values: NDArray[Any], missing: NDArray[np.bool_]) -> "pa.Array":
            return pa.array(np.ascontiguousarray(values), mask=missing)

        reasons = pa.array([rule.reason for rule in self.info.rules], pa.large_string())
        return pa.table(
            {
                "document": as_arrow(drops["document"]),
                "reason": reasons.take(as_arrow(drops["rule"])),
                "value": column(drops["value"], np.isnan(drops["value"])),
                "match": column(matches, places == NO_MATCH),
                "match_in": pa.array(names, pa.large_string()).take(column(places, places < 0)),
            }
        )
