"""Attributes that are computed from the text when they are first asked for.

The store cannot decode tokens, so `api` sets `load_computer`. A stored attribute of the same name
wins. No manifest lists computed attributes, so they change no version, batch or state.
"""

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from tokenloom.core.errors import one_of
from tokenloom.core.expressions import Expression
from tokenloom.core.values import AttributeType
from tokenloom.store.attributes import DocumentNumbers
from tokenloom.store.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa


class Computer(Protocol):
    @property
    def types(self) -> Mapping[str, AttributeType]: ...

    def columns(
        self, base: Storage, names: Sequence[str], documents: DocumentNumbers
    ) -> dict[str, "pa.ChunkedArray"]:
        """Return these attributes of some documents of data that is no view."""


def _no_computer() -> Computer:
    raise RuntimeError("Only data from tl.open has computed attributes.")


load_computer: Callable[[], Computer] = _no_computer
"""It is called only for a name that is not stored, since it imports much."""


def check_names(data: Storage, names: Collection[str]) -> list[str]:
    """Raise unless each attribute is stored for all documents, or can be computed. List those."""
    known = known_names(data.attribute_names, names)
    for name in names:
        one_of("An attribute", name, known)
    data.require_attributes(name for name in names if name in data.attribute_names)
    return [name for name in dict.fromkeys(names) if name not in data.attribute_names]


def check_condition(data: Storage, condition: Expression) -> list[str]:
    """Do the same for a condition, with an error that points into it."""
    condition.require_names(known_names(data.attribute_names, condition.names), "attribute")
    return check_names(data, condition.names)


def computed_columns(
    base: Storage, names: Sequence[str], documents: DocumentNumbers
) -> dict[str, "pa.ChunkedArray"]:
    return load_computer().columns(base, names, documents) if names else {}


def known_names(stored: Collection[str], asked: Collection[object]) -> list[str]:
    """List the stored names, and of the many computed ones those that may be meant."""
    others = [str(name) for name in asked if name not in stored]
    computed = list(load_computer().types) if others else []
    near = [own for name in others for own in difflib.get_close_matches(name, computed, 1, 0.7)]
    return list(dict.fromkeys([*stored, *near]))
