"""A user's own objective: its record in a state, its random numbers, and checks on its result."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError, quoted, whole_number
from tokenloom.core.hashing import Words, draw, key_of
from tokenloom.core.options import set_field
from tokenloom.loading.batch import IGNORE, Batch, BatchLayout, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.objectives.base import KeyedTransform, Objective

_DTYPES = "int32", "float32"


class RowRandom:
    """Random numbers for each row, decided by the seed, the source, the epoch, the row and a name.

    One name always gives the same numbers, so no call depends on the calls before it.
    """

    def __init__(self, keys: Words) -> None:
        self._keys = keys

    def uniform(self, name: str, count: int | None = None) -> NDArray[np.float64]:
        """Draw from 0 to below 1: one number for each row, or an array of `(rows, count)`."""
        if not isinstance(name, str):
            raise UsageError(f'A draw begins with its name, as in uniform("drop"), not {name!r}.')
        shape = len(self._keys), 1 if count is None else whole_number("count", count, minimum=0)
        keys = draw(self._keys, np.full(shape[0], key_of(name), np.uint64))
        words = draw(keys[:, None], np.broadcast_to(np.arange(shape[1]), shape))
        numbers = (words >> np.uint64(11)).astype(np.float64, order="C") / (1 << 53)
        return numbers[:, 0] if count is None else numbers

    def integers(self, name: str, stop: Any, count: int | None = None) -> NDArray[np.int32]:
        """Draw from 0 to below `stop`, which is one number, or one for each row. 0 gives 0."""
        numbers, stops = self.uniform(name, count), np.asarray(stop)
        is_whole = stops.dtype.kind in "iu" and stops.shape in ((), (len(numbers),))
        if not (is_whole and stops.min() >= 0 and stops.max() <= 1 << 31):
            raise UsageError(
                f"integers({name!r}, stop) needs a whole number from 0 to 2^31, or one for each "
                f"row, not {stop!r}."
            )
        return np.asarray(numbers * (stops if count is None else stops[..., None]), np.int32)


@dataclass(frozen=True, eq=False)
class CustomObjective(Objective):
    """Stands for a user's objective. One that is made from a state has no `code`, and runs none."""

    _name = "custom"
    _order_version = 2
    _keeps_segments = False  # so the user's code never sees a banned token

    kind: str
    fields: dict[str, Any]
    code: Objective | None = None

    def __post_init__(self) -> None:
        causal, room = self.fields.get("causal", True), self.fields.get("room", 0)
        if not isinstance(causal, bool):
            raise UsageError(f"{self.kind}.causal must be True or False, not {causal!r}.")
        set_field(self, "_shift", int(causal))
        set_field(self, "_extra", whole_number(f"{self.kind}.room", room, minimum=0))

    @classmethod
    def of(cls, code: Objective) -> Self:
        return cls(type(code).__qualname__, _fields_of(code), code)

    def _saved(self) -> dict[str, Any]:
        now = _fields_of(self.code) if self.code is not None else self.fields
        if changed := [key for key in now | self.fields if now.get(key) != self.fields.get(key)]:
            raise UsageError(
                f"{self.kind} has changed its {quoted(changed)} since the loader was made, so a "
                "resumed run would differ. If that decides no batch, begin the name with _."
            )
        return {"name": self._name, "kind": self.kind, "fields": now}

    @classmethod
    def _restored(cls, saved: Mapping[str, object], **unsaved: object) -> Self:
        kind, fields = saved["kind"], saved["fields"]
        if not (isinstance(kind, str) and isinstance(fields, dict)):
            raise UsageError(f"The state has the unknown setting {quoted([saved])}.")
        return cls(kind, fields)

    def _transforms(
        self, corpus: Corpus, pad_id: int, seed: int, seq_len: int
    ) -> list[BatchTransform]:
        return [] if self.code is None else [_CheckedCall(self, self.code, corpus, seed)]


class _CheckedCall(KeyedTransform):
    def __init__(self, own: CustomObjective, code: Objective, corpus: Corpus, seed: int) -> None:
        super().__init__(corpus, seed)
        self._code, self._kind, self._new = code, own.kind, own.fields.get("new_arrays", {})
        if not (isinstance(self._new, dict) and all(d in _DTYPES for d in self._new.values())):
            raise UsageError(
                f'{own.kind}.new_arrays must map names to "int32" or "float32", not {self._new!r}.'
            )

    def layout(self, before: BatchLayout) -> BatchLayout:
        if taken := sorted(self._new.keys() & {*before, "source_ids"}):
            raise UsageError(
                f"{self._kind}.new_arrays has {quoted(taken)}, which is the loader's own. Leave it "
                "out, or choose another name."
            )
        return before | {key: before["targets"]._replace(dtype=d) for key, d in self._new.items()}

    def apply(self, batch: Batch, keys: Words) -> Batch:
        wanted = {key: (array.shape, array.dtype) for key, array in batch.items()}
        wanted |= {key: (batch["targets"].shape, np.dtype(d)) for key, d in self._new.items()}
        result: object = self._code.apply(batch, RowRandom(keys))
        if not isinstance(result, Mapping):
            raise self._wrong(f"{type(result).__name__}, and not a dict", "Return the batch")
        if missing := [key for key in wanted if key not in result]:
            raise self._wrong(f"no {quoted(missing)}", "Return the whole batch")
        if unknown := [key for key in result if key not in wanted]:
            example = f'new_arrays = {{{unknown[0]!r}: "int32"}}'
            raise self._wrong(f"the unknown {quoted(unknown)}", f"Give the class {example}")
        made = {key: self._checked(key, result[key], *own) for key, own in wanted.items()}
        if (lowest := made["input_ids"].min()) < 0:
            raise self._wrong(f"the id {lowest} in input_ids", f"Only targets may be {IGNORE}")
        has_loss = made["targets"] != IGNORE
        if (has_loss & (made["targets"] < 0)).any():
            raise self._wrong("a negative target", f"Use {IGNORE} for a position without loss")
        if (has_loss & (made["segment_ids"] == 0)).any():
            raise self._wrong("a target for padding", f"Keep {IGNORE} where segment_ids is 0")
        return made

    def _checked(self, key: str, array: object, shape: object, dtype: object) -> NDArray[Any]:
        if not isinstance(array, np.ndarray):
            raise self._wrong(f"{key} as {type(array).__name__}", "Return NumPy arrays")
        if array.shape != shape:
            raise self._wrong(f"{key} of shape {array.shape}", f"Keep the shape {shape}")
        if array.dtype != dtype:
            raise self._wrong(f"{key} as {array.dtype}", f"Convert it with .astype(np.{dtype})")
        return np.require(array, requirements=["C", "W"])

    def _wrong(self, found: str, remedy: str) -> UsageError:
        return UsageError(f"{self._kind}.apply returned {found}. {remedy}.")


def _fields_of(code: Objective) -> dict[str, Any]:
    """Return the public attributes of an object and of its class, as JSON's own types."""
    fields = {}
    for name in (name for name in dir(code) if not name.startswith("_")):
        declared = inspect.getattr_static(type(code), name, None)
        is_method = inspect.isroutine(declared) and name not in getattr(code, "__dict__", ())
        if is_method or isinstance(declared, property | cached_property):
            continue
        value = getattr(code, name)
        try:
            fields[name] = json.loads(json.dumps(value, default=_plain, allow_nan=False))
        except (TypeError, ValueError):
            raise UsageError(
                f"A loader's state cannot record {type(code).__qualname__}.{name}, which holds "
                f"{type(value).__name__}. Use finite numbers, strings, lists and dicts, or begin "
                "the name with _ to leave it out of the state."
            ) from None
    return fields


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, set | frozenset | range):
        return list(value) if isinstance(value, range) else sorted(value)
    raise TypeError
