from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np

import tokenloom as tl


@dataclass(frozen=True, kw_only=True)
class Roomy(tl.Causal):
    """A causal objective that asks for room beside each document, and leaves it as padding."""

    _name = "roomy"
    cells: int

    @property
    def _extra(self):
        return self.cells


def without_repeats(stages):
    return dict(next(run) for _, run in groupby(stages.items(), lambda stage: stage[1]))


def numbered(lengths, first=1):
    """Documents in which no id occurs twice."""
    ids = iter(range(first, 10**9))
    return [list(islice(ids, length)) for length in lengths]


def take(loader, count=None):
    return [{key: rows.tolist() for key, rows in batch.items()} for batch in islice(loader, count)]


def ranks(data, world_size, **options):
    return [tl.Loader(data, rank=r, world_size=world_size, **options) for r in range(world_size)]


def joined(loaders, count, sizes):
    """The ranks' slices as global batches, once the rows that only even them out are checked."""
    steps = zip(*(islice(loader, count) for loader in loaders), strict=True)
    batches = []
    for slices, size in zip(steps, sizes, strict=False):
        side = "chosen_" if "chosen_targets" in slices[0] else ""
        assert len({part[f"{side}targets"].shape for part in slices}) == 1
        batch = {key: np.concatenate([part[key] for part in slices]) for key in slices[0]}
        assert not batch[f"{side}segment_ids"][size:].any()
        assert (batch[f"{side}targets"][size:] == -100).all()
        batches.append({key: rows[:size].tolist() for key, rows in batch.items()})
    return batches
