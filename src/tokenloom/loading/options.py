"""The options of `Loader` that decide the global batches. All ranks share them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tokenloom.core.errors import UsageError, warn, whole_number
from tokenloom.core.options import set_field
from tokenloom.loading.batch import BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.features import FeatureTokens, columns_to_read, expand_rows
from tokenloom.loading.objectives import OBJECTIVES, Objective
from tokenloom.loading.order.blocks import BlockShuffle
from tokenloom.loading.order.lengths import Lengths
from tokenloom.loading.order.shuffle import Shuffle
from tokenloom.loading.order.skips import Skips
from tokenloom.loading.packing import PACKINGS
from tokenloom.loading.packing.base import Packing, Rows
from tokenloom.loading.setting import LoaderSetting
from tokenloom.store.storage import Storage

SETTINGS: dict[str, Mapping[str, type[LoaderSetting]]] = {
    "packing": PACKINGS,
    "shuffle": {BlockShuffle._name: BlockShuffle},
    "objective": OBJECTIVES,
    "features": {FeatureTokens._name: FeatureTokens},
}
"""The options that take an object, each with its classes by the names that a state gives them."""


@dataclass(frozen=True, kw_only=True)
class LoaderOptions:
    """`Loader` documents the fields. If `packing` or `pad_id` is None, the data decides it."""

    lengths: Lengths
    global_batch_size: int | Mapping[int, int]
    seed: int
    epochs: int | None
    steps: int | None
    drop_last: bool
    shuffle: Shuffle
    packing: Packing | Mapping[str, Packing | None] | None
    objective: Objective | Mapping[str, Objective]
    features: FeatureTokens | bool
    pad_id: int | None
    bos: bool | int
    skip: Skips
    ban: object
    source_ids: bool

    def __post_init__(self) -> None:
        minimums = {"seed": None, "epochs": 1, "steps": 0, "pad_id": 0}
        for name, minimum in minimums.items():
            if (value := getattr(self, name)) is not None or name == "seed":
                set_field(self, name, whole_number(name, value, minimum=minimum))
        for name in ("drop_last", "source_ids"):
            set_field(self, name, bool(getattr(self, name)))
        if not isinstance(self.bos, bool):
            set_field(self, "bos", whole_number("bos", self.bos, minimum=0))
        if self.lengths[1:] and not isinstance(self.features, bool):
            raise UsageError("Feature tokens need one seq_len. Pass a number, or features=True.")

    @property
    def bos_cells(self) -> int:
        return int(self.bos is not False)

    def columns(self, sources: Iterable[Storage | None]) -> list[str]:
        """Name the optional columns to deliver, if the data has them.

        Features that the data does not require come only where a row is one document anyway.
        """
        infos = [
            s.manifest.columns["features"]
            for s in sources
            if s and "features" in s.manifest.columns
        ]
        packings = self.packing.values() if isinstance(self.packing, Mapping) else [self.packing]
        is_per_document = all(packing and packing._one_document for packing in packings)
        if (
            infos
            and self.features is True
            and not (is_per_document or any(i.required for i in infos))
        ):
            warn('The features are left out. They need packing="padded".', stacklevel=4)
            return columns_to_read(False)
        return columns_to_read(self.features)

    def expand(self, rows: Rows, corpus: Corpus) -> tuple[Rows, list[BatchTransform]]:
        """Repeat the packed rows as the options ask, with the transforms that vary the copies."""
        return expand_rows(self.features, rows, corpus)
