"""The attributes that are computed on demand, for `where` and `attributes`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from tokenloom.core.errors import warn
from tokenloom.curation.filters import COMPUTED
from tokenloom.curation.pieces import Measure, Runner, ScoredPiece, pieces_of
from tokenloom.curation.results import Columns
from tokenloom.curation.texts import TextReader, describe_losses
from tokenloom.store.attributes import DocumentNumbers, arrow_type, as_arrow, by_part
from tokenloom.store.storage import Storage
from tokenloom.store.views.storage import as_array

if TYPE_CHECKING:
    import pyarrow as pa

_SPARSE = 32
"""If less than one in so many documents of a piece is asked for, only those are read."""
_PIECES: WeakKeyDictionary[Storage, list[ScoredPiece]] = WeakKeyDictionary()


def by_measure(names: Iterable[str]) -> dict[Measure, list[str]]:
    grouped: dict[Measure, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        grouped[COMPUTED[name].measure].append(name)
    return grouped


class TextAttributes:
    """Meets `store.computed.Computer`. Results are kept, unless they are of a sparse sample."""

    def __init__(self) -> None:
        self.types = {name: computed.type for name, computed in COMPUTED.items()}

    def columns(
        self, base: Storage, names: Sequence[str], documents: DocumentNumbers
    ) -> dict[str, "pa.ChunkedArray"]:
        import pyarrow as pa

        grouped, wanted = by_measure(names), _by_piece(base, documents)
        dense = {p: None for p, own in wanted if len(own) * _SPARSE >= p.stop - p.first}
        found: list[Columns] = []
        with Runner(quiet=False) as runner:
            runner.ensure(base, list(grouped), dense)
            for piece, own in wanted:
                rows = slice(own.start, own.stop) if isinstance(own, range) else own
                columns: Columns = {}
                found.append(columns)
                for measure, its_names in grouped.items():
                    if piece in dense or not runner.count_lacking(base, [measure], [piece]):
                        saved = runner.results(base, measure, piece, its_names)
                        columns |= {name: values[rows] for name, values in saved.items()}
                    else:
                        texts = TextReader(base, measure.reading).take(as_array(own) + piece.first)
                        columns |= measure.measure(texts)
                        runner.scored += 1
        if runner.scored and (losses := describe_losses(base)):
            warn(losses, stacklevel=5)
        kinds = {name: arrow_type(self.types[name]) for name in names}
        return {
            name: pa.chunked_array([as_arrow(own[name]).cast(kind) for own in found], kind)
            for name, kind in kinds.items()
        }


def _by_piece(
    base: Storage, documents: DocumentNumbers
) -> list[tuple[ScoredPiece, DocumentNumbers]]:
    """Pair each piece that has some of the documents with their indices in it."""
    if base not in _PIECES:
        _PIECES[base] = pieces_of(base)
    if not len(documents):
        return []
    pieces = _PIECES[base]
    low, high = (bisect_right(pieces, documents[i], key=lambda p: p.first) for i in (0, -1))
    pieces = pieces[low - 1 : high]
    edges = np.array([*(piece.first for piece in pieces), pieces[-1].stop])
    return [(pieces[number], own) for number, own in by_part(edges, documents)]
