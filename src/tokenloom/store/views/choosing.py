"""The ways to choose documents. Each goes through them in lots, and gives a new view."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices, Mask
from tokenloom.core.errors import Error, UsageError, quoted, whole_number
from tokenloom.core.expressions import Expression
from tokenloom.core.hashing import Words, draw, key_of
from tokenloom.core.spelling import option
from tokenloom.core.wording import count
from tokenloom.store.attributes import LENGTH, DocumentNumbers, as_arrow
from tokenloom.store.computed import check_condition, computed_columns
from tokenloom.store.storage import Storage
from tokenloom.store.views import selection as selections
from tokenloom.store.views.changes import new_documents
from tokenloom.store.views.selection import BLOCK, Selection
from tokenloom.store.views.storage import Choice, ViewStorage, as_array, base_of

_BUCKET_BITS = 16


class EmptyView(Error):
    """A choice leaves no document."""


class Lot(NamedTuple):
    numbers: range
    """The documents' indices in the data that is being chosen from."""
    documents: DocumentNumbers
    """Their indices in its base."""
    lengths: Indices


def where(data: Storage, condition: str) -> ViewStorage:
    from tokenloom.core.expressions.evaluation import evaluate

    expression, base = Expression(condition), base_of(data)
    computed = check_condition(data, expression)

    def choose(lot: Lot) -> Mask:
        columns = computed_columns(base, computed, lot.documents)
        for name in expression.names.keys() - columns:
            is_length = name == LENGTH
            columns[name] = (
                as_arrow(lot.lengths) if is_length else base.attribute(name, lot.documents)
            )
        return evaluate(expression, columns, len(lot.numbers))

    return _view(data, choose, ["where", expression.text], f"The condition {quoted([condition])}")


def masked(data: Storage, mask: object) -> ViewStorage:
    if hasattr(mask, "fill_null"):  # a column of Arrow or Polars
        mask = mask.fill_null(False)
    flags = np.asarray(mask)
    if flags.dtype != bool or flags.shape != (data.documents,):
        found = f"{flags.dtype} values of shape {flags.shape}" if flags.ndim else quoted([mask])
        raise UsageError(
            f'where takes a condition such as "score >= 3", or one boolean for each of the '
            f"{count(data.documents, 'document')}, not {found}."
        )
    return _view(
        data, lambda lot: flags[lot.numbers.start : lot.numbers.stop], ["array"], "The array"
    )


def sliced(data: Storage, start: int | None, stop: int | None, step: int | None) -> ViewStorage:
    start, stop = (None if n is None else whole_number("A slice's bound", n) for n in (start, stop))
    if whole_number("A slice's step", 1 if step is None else step) < 1:
        raise UsageError("A view keeps the order of its documents, so a slice's step is above 0.")
    wanted = range(data.documents)[start:stop:step]

    def choose(lot: Lot) -> Mask:
        numbers = as_array(lot.numbers)
        chosen: Mask = (numbers - wanted.start) % wanted.step == 0
        return chosen & (wanted[0] <= numbers) & (numbers <= wanted[-1])

    return _view(
        data, choose, ["slice", wanted.start, wanted.stop, wanted.step], "The slice", wanted
    )


def sample(data: Storage, amount: int, noun: str, seed: int) -> ViewStorage:
    """Take documents in the order of their hashes, until they have `amount` tokens or documents.

    A first pass finds the top bits of the last hash, and a second sorts the hashes with those bits.
    """
    total = data.num_tokens if noun == "tokens" else data.documents
    if amount > total:
        raise UsageError(
            f"{option(noun, amount)} is more than the {total:,} that there are to choose from in "
            f"{data.location}. To repeat data, give the loader more epochs."
        )
    key, shift = key_of("sample", seed), np.uint64(64 - _BUCKET_BITS)

    def hashed() -> Iterator[tuple[Words, Indices]]:
        for lot in _lots(data, range(data.documents)):
            weights = lot.lengths if noun == "tokens" else np.ones_like(lot.lengths)
            yield draw(key, as_array(lot.numbers)), weights

    sums = np.zeros(1 << _BUCKET_BITS, np.int64)
    for hashes, weights in hashed():
        np.add.at(sums, (hashes >> shift).view(np.int64), weights)
    bucket = int(np.searchsorted(sums.cumsum(), amount))
    near = [(h[own], w[own]) for h, w in hashed() for own in [h >> shift == bucket]]
    hashes, weights = map(np.concatenate, zip(*near, strict=True))
    order = np.argsort(hashes)
    last = hashes[order[np.searchsorted(weights[order].cumsum(), amount - sums[:bucket].sum())]]
    choice = ["sample", amount, noun, seed]
    return _view(data, lambda lot: draw(key, as_array(lot.numbers)) <= last, choice, "The sample")


def since(data: Storage, version: str) -> ViewStorage:
    is_new = new_documents(base_of(data), version)
    what = f"No document is new since version {version}, so that"
    return _view(data, lambda lot: is_new(as_array(lot.documents)), ["since", version], what)


def choose_again(data: Storage, choice: Choice) -> Storage:
    """Repeat a choice that a loader's state recorded."""
    ways: dict[str, Any] = {"where": where, "slice": sliced, "sample": sample, "since": since}
    if choice[0] not in ways:
        raise Error(
            "Its documents were chosen by an array, which the state does not hold. Make that view "
            "again, and save it."
        )
    view: ViewStorage = ways[choice[0]](data, *choice[1:])
    return view


def _view(
    data: Storage,
    choose: Callable[[Lot], Mask],
    choice: Choice,
    what: str,
    within: range | None = None,
) -> ViewStorage:
    if not data.has_boundaries:
        raise UsageError(
            f"{data.location} has no documents to choose from. Pass {option('eos_id')}."
        )

    def chosen() -> Iterator[tuple[Indices, Indices]]:
        for lot in _lots(data, range(data.documents) if within is None else within):
            own, documents = np.flatnonzero(choose(lot)), lot.documents
            kept = own + documents.start if isinstance(documents, range) else documents[own]
            yield kept, lot.lengths[own]

    if not (selection := Selection.of(base_of(data), chosen())):
        raise EmptyView(
            f"{what} selects none of the {count(data.documents, 'document')} of {data.location}, "
            "and a view cannot be empty."
        )
    return ViewStorage(selection, data, choice)


def _lots(data: Storage, within: range) -> Iterator[Lot]:
    """Yield at least the documents from the first of `within` to its last. Lots end with blocks."""
    if not within:
        return
    if isinstance(data, ViewStorage):
        for members in data.selection.in_lots(within):
            numbers = range(members.numbers[0], members.numbers[-1] + 1)
            yield Lot(numbers, members.documents, members.lengths)
        return
    size = selections.LOT * BLOCK
    for low in range(within[0] // BLOCK * BLOCK, within[-1] + 1, size):
        numbers = range(low, min(low + size, within[-1] + 1))
        yield Lot(numbers, numbers, np.diff(data.ends.offsets(numbers.start, numbers.stop)))
