"""The ids of one huge document, kept in a temporary file. They can take four times its text."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from tokenloom.core.errors import wrap_os_errors
from tokenloom.tokenization.engines.base import Frame, Ids

_READ_AT_ONCE = 1 << 24


class SpilledIds:
    """Takes ids in pieces, and gives them back in pieces. The file goes when this object does."""

    def __init__(self, pieces: Iterable[Ids], dtype: str) -> None:
        self._dtype, self._length = dtype, 0
        with wrap_os_errors(tempfile.gettempdir(), "write the ids of a large document"):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by the finalizer
            weakref.finalize(self, self._file.close)
            for piece in pieces:
                self._file.write(piece.astype(dtype, copy=False).data)
                self._length += len(piece)
            self._file.flush()

    def __len__(self) -> int:
        return self._length

    def framed(self, frame: Frame) -> Iterator[Ids]:
        """Yield the pieces between the BOS and the EOS."""
        before, after = ([] if id_ is None else [np.array([id_], self._dtype)] for id_ in frame)
        return chain(before, self, after)

    def __iter__(self) -> Iterator[Ids]:
        with wrap_os_errors(tempfile.gettempdir(), "read the ids of a large document"):
            self._file.seek(0)
            while data := self._file.read(_READ_AT_ONCE):
                yield np.frombuffer(data, self._dtype)
