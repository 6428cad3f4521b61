"""Applying `Masked` and `Holes` to a batch."""

from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import Words
from tokenloom.loading import hiding_loops as loops
from tokenloom.loading.objectives import Holes, Masked
from tokenloom.loading.window import Batch
from tokenloom.store.manifest import TokenizerInfo

_NAMES = {"mask_id": ("[MASK]", "<mask>"), "hole_id": ("[HOLE]",), "end_hole_id": ("[ENDHOLE]",)}


class Hiding:
    def __init__(
        self, options: Masked | Holes, tokenizer: TokenizerInfo | None, pad_id: int
    ) -> None:
        self.options, self._pad_id = options, pad_id
        special = tokenizer.special if tokenizer else {}
        roles = ["mask_id"]
        if isinstance(options, Holes):
            roles = ["hole_id" if options.variant == "hole" else "mask_id", "end_hole_id"]
        self._ids = [_id_of(role, options, tokenizer) for role in roles]
        frame = (tokenizer.bos_id, tokenizer.eos_id) if tokenizer else ()
        spared = {*special.values(), *options.spare_ids, *self._ids, *frame} - {None}
        self._spared = np.zeros(max(map(int, filter(None, [1, *spared]))) + 2, np.bool_)
        self._spared[list(spared)] = True
        if isinstance(options, Masked):
            if not (size := options.vocab_size or (tokenizer.vocab_size if tokenizer else 0)):
                raise UsageError("Masked needs a tokenizer or vocab_size, to draw random tokens.")
            self._ordinary = np.setdiff1d(np.arange(size), np.flatnonzero(self._spared))
            if not len(self._ordinary):
                raise UsageError("Every id is special or spared, so none can be drawn at random.")

    def __call__(self, batch: Batch, keys: Words) -> Batch:
        """`keys` has one for each row."""
        options, ids, segments = self.options, batch["input_ids"], batch["segment_ids"]
        open_ = segments if "weights" not in batch else segments * (batch["weights"] != 0)
        budget = options.probability, options.max_predictions or ids.shape[1]
        if isinstance(options, Masked):
            marks = self._ids[0], self._ordinary
            loops.mask(ids, open_, self._spared, keys, *budget, *marks, batch["targets"])
            return batch
        starts = np.full_like(ids, -1)
        as_runs = options.variant == "mask_seq"
        law: Any = as_runs, *_law(options), starts
        loops.choose_holes(ids, segments, open_, self._spared, keys, *budget, *law)
        made: Batch = {
            key: np.empty_like(ids) for key in ("input_ids", "position_ids", "segment_ids")
        }
        made |= {"targets": batch["targets"], "hole_lengths": np.full_like(ids, -1)}
        taken = np.zeros_like(ids) if batch.keys() & {"weights", "token_type_ids"} else ids[:0]
        rest: Any = *self._ids, self._pad_id, *made.values(), taken
        loops.cut_holes(ids, segments, starts, as_runs, *rest)
        for key in batch.keys() & {"weights", "token_type_ids"}:
            made[key] = np.take_along_axis(batch[key], taken, 1) * (made["segment_ids"] > 0)
        return batch | made


def _law(options: Holes) -> tuple[Any, ...]:
    """Whether lengths are relative, the longest, and the normal law's mean and spread, or -1."""
    relative = options.relative_length is not None
    most = options.relative_length if relative else options.max_length
    most = float(8 if most is None else most)
    mean = most / 2 if options.mean is None else options.mean
    std = most / 4 if options.std is None else options.std
    return relative, most, mean, std if options.distribution == "normal" else -1.0


def _id_of(role: str, options: Masked | Holes, tokenizer: TokenizerInfo | None) -> int:
    own = map((tokenizer.special if tokenizer else {}).get, _NAMES[role])
    if (id_ := next((i for i in (getattr(options, role), *own) if i is not None), None)) is None:
        raise UsageError(
            f"The data has no {_NAMES[role][0]} token. Pass {role}=, or build with a tokenizer "
            "from `tokenloom train-tokenizer --base NAME --out DIR`."
        )
    if id_ >= 1 << 24:
        raise UsageError(f"{role}={id_} is larger than any vocabulary.")
    return int(id_)
