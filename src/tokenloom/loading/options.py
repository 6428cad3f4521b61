"""The options of `Loader` that decide the global batches. All ranks share them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tokenloom.core.errors import warn, whole_number
from tokenloom.core.options import set_field
from tokenloom.loading.batch import BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.features import FeatureTokens, columns_to_read, expand_rows
from tokenloom.loading.objectives import OBJECTIVES, Objective
from tokenloom.loading.order.blocks import BlockShuffle
from tokenloom.loading.order.shuffle import Shuffle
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

    seq_len: int
    global_batch_size: int | Mapping[int, int]
    seed: int
    epochs: int | None
    steps: int | None
    drop_last: bool
    shuffle: Shuffle
    packing: Packing | None
    objective: Objective
    features: FeatureTokens | bool
    pad_id: int | None

    def __post_init__(self) -> None:
        minimums = {"seq_len": 1, "seed": None, "epochs": 1, "steps": 0, "pad_id": 0}
        for name, minimum in minimums.items():
            if (value := getattr(self, name)) is not None or name in ("seq_len", "seed"):
                set_field(self, name, whole_number(name, value, minimum=minimum))
        set_field(self, "drop_last", bool(self.drop_last))

    def columns(self, sources: Iterable[Storage | None]) -> list[str]:
        """Name the optional columns to deliver, if the data has them.

        Features that the data does not require come only where a row is one document anyway.
        """
        infos = [
            s.manifest.columns["features"]
            for s in sources
            if s and "features" in s.manifest.columns
        ]
        is_per_document = self.packing and self.packing._one_document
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
