"""Find where the records of a JSON file end, when they are not one on each line."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices

_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_IS_STRUCTURAL = bytes(byte in b'"[]{},' for byte in range(256))


class Scanner:
    """Finds where records end, following strings and nesting from one block to the next."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = self._escaping = False

    def _structure(self, data: bytes) -> tuple[Indices, NDArray[np.uint8]]:
        """Find the brackets and commas outside strings. Return their places and their bytes."""
        if self._escaping:
            data = b"_" + data[1:]
        if b"\\" in data:
            data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = data.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(data.translate(_IS_STRUCTURAL), np.bool_))
        signs = np.frombuffer(data, np.uint8)[places]
        is_quote = signs == ord('"')
        inside = np.logical_xor.accumulate(is_quote) ^ self._in_string
        if len(inside):
            self._in_string = bool(inside[-1])
        outside = np.flatnonzero(~(inside | is_quote))
        return places[outside], signs[outside]

    def ends(self, data: bytes, *, array: bool) -> tuple[list[int], bool]:
        """Return where records end in `data`, and whether the last end closes the array."""
        places, signs = self._structure(data)
        if not len(places):
            return [], False
        steps = _DEPTH_CHANGE[signs]
        depths = self.depth + np.cumsum(steps)
        self.depth = int(depths[-1])
        if not array:
            return (places[(steps < 0) & (depths <= 0)] + 1).tolist(), False
        ends = places[((signs == ord(",")) & (depths == 0)) | (depths < 0)]
        closing = places[depths < 0][:1]
        return (ends[ends <= closing[0]] if len(closing) else ends).tolist(), bool(len(closing))
