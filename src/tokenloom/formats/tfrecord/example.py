"""`tf.train.Example`, without TensorFlow or protobuf."""

import threading
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error
from tokenloom.formats.tfrecord import varints
from tokenloom.formats.tfrecord.framing import TFRecordBlock

Example = dict[str, Any]

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_BYTES, _FLOATS, _INTS = 1, 2, 3
_MAX_LAYOUTS = 1 << 14


class _MalformedExample(Exception):
    pass


class Int64Examples(NamedTuple):
    """Examples whose only feature is the int64 list `key`, as in token records."""

    key: str
    values: Indices
    edges: Indices

    def examples(self) -> list[Example]:
        key, values = self.key, self.values
        return [{key: values[low:high]} for low, high in pairwise(self.edges.tolist())]


class ExampleParser:
    """A thread-safe parser. Token records of one size share a header, which it parses once."""

    def __init__(self) -> None:
        self._key: str | None = None
        self._heads: dict[int, bytes] = {}
        self._learning = threading.Lock()

    def examples(self, records: TFRecordBlock) -> Iterator[Example]:
        """Yield each example. A malformed one raises after those before it have been yielded."""
        if uniform := self.uniform(records):
            yield from uniform.examples()
            return
        for index, payload in enumerate(records.payloads):
            try:
                yield _parse(payload)
            except _MalformedExample as error:
                raise records.error(index, f"not a tf.train.Example: {error}.") from None

    def uniform(self, records: TFRecordBlock) -> Int64Examples | None:
        """Decode all the records at once, or return None unless all are token records."""
        payloads, known = records.payloads, self._heads.get
        if payloads and not (known(len(payloads[0])) or self._learn(payloads[0])):
            return None  # spares parsing the other records
        heads = [known(len(payload)) or self._learn(payload) for payload in payloads]
        if not (all(heads) and all(map(bytes.startswith, payloads, heads))):
            return None
        stops = np.cumsum(sizes := np.array(list(map(len, payloads))))
        spans = np.stack([stops - sizes + list(map(len, heads)), stops], axis=1)
        values, edges = varints.decode(b"".join(payloads), spans)
        return Int64Examples(str(self._key), values, edges) if len(edges) > len(payloads) else None

    def _learn(self, payload: bytes) -> bytes:
        """Remember and return a token record's header. Return no bytes for any other record."""
        try:
            ((key, (kind, spans)),) = _features(payload).items()
            ((start, stop),) = spans
        except (_MalformedExample, ValueError):
            return b""
        if kind != _INTS or stop != len(payload) or payload[:start] != _head(key, stop - start):
            return b""
        with self._learning:
            if self._key not in (None, key):
                return b""
            if len(self._heads) >= _MAX_LAYOUTS:
                self._heads.clear()
            self._key, self._heads[len(payload)] = key, payload[:start]
        return payload[:start]


def _parse(payload: bytes) -> Example:
    example: Example = {}
    for key, (kind, spans) in _features(payload).items():
        if kind == _INTS:
            values, edges = varints.decode(payload, np.array(spans, np.int64).reshape(-1, 2))
            if len(edges) <= len(spans):
                raise _MalformedExample("a number is cut short or too long")
            example[key] = values[: edges[-1]]
            continue
        parts = [payload[start:stop] for start, stop in spans]
        if kind == _FLOATS and any(len(part) % 4 for part in parts):
            raise _MalformedExample("a float is cut short")
        example[key] = np.frombuffer(b"".join(parts), "<f4").copy() if kind == _FLOATS else parts
    return example


def _features(payload: bytes) -> dict[str, tuple[int, list[tuple[int, int]]]]:
    """Map each feature to its kind and byte spans. Repeated fields merge as in protobuf."""
    features = {}
    for _, *feature_map in _fields(payload, 0, len(payload), (1,)):
        for _, *entry in _fields(payload, feature_map[0], feature_map[1], (1,)):
            key, kind = b"", 0
            spans: list[tuple[int, int]] = []
            for number, start, stop in _fields(payload, entry[0], entry[1], (1, 2)):
                if number == 1:
                    key = payload[start:stop]
                    continue
                for found, low, high in _fields(payload, start, stop, (_BYTES, _FLOATS, _INTS)):
                    single = {_FLOATS: _FIXED32, _INTS: _VARINT}.get(found, _SIZED)
                    kind, spans = found, spans if found == kind else []
                    spans += [run[1:] for run in _fields(payload, low, high, (1,), single)]
            try:
                features[key.decode()] = kind, spans
            except UnicodeDecodeError:
                raise _MalformedExample("a feature's name is not UTF-8") from None
    return features


def _fields(
    data: bytes, at: int, stop: int, wanted: tuple[int, ...], also: int = _SIZED
) -> Iterator[tuple[int, int, int]]:
    """Yield (number, start, stop) of wanted fields that are sized or of the wire type `also`."""
    while at < stop:
        tag, start = _varint(data, at, stop)
        if (kind := tag & 7) == _SIZED:
            size, start = _varint(data, start, stop)
            at = start + size
        elif kind == _VARINT:
            at = _varint(data, start, stop)[1]
        elif kind in (_FIXED32, _FIXED64):
            at = start + (4 if kind == _FIXED32 else 8)
        if tag < 8 or kind not in (_SIZED, _VARINT, _FIXED32, _FIXED64):
            raise _MalformedExample("a field has no valid tag")
        if at > stop:
            raise _MalformedExample("a field is longer than what holds it")
        if tag >> 3 in wanted and kind in (_SIZED, also):
            yield tag >> 3, start, at


def _varint(data: bytes, at: int, stop: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : min(at + 10, stop)]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    raise _MalformedExample("a number is cut short or too long")


def _sized(number: int, body: bytes, more: int = 0) -> bytes:
    """Encode a length-delimited field whose body is `body` plus `more` bytes that follow later."""
    return bytes([number << 3 | _SIZED]) + varints.scalar(len(body) + more) + body


def _head(key: str, size: int) -> bytes:
    feature = _sized(2, _sized(_INTS, _sized(1, b"", size), size), size)
    return _sized(1, _sized(1, _sized(1, key.encode()) + feature, size), size)


def as_values(values: Any, where: str) -> list[bytes] | NDArray[Any]:
    """Convert a feature to a list of bytes, or to a flat array of int64 or float32."""
    items = values.tolist() if getattr(values, "dtype", np.dtype(int)).kind in "OSU" else values
    items = [items] if isinstance(items, str | bytes) else items
    try:
        if isinstance(items, list | tuple) and all(isinstance(i, str | bytes) for i in items):
            return [item.encode() if isinstance(item, str) else item for item in items]
        array = np.atleast_1d(values)
    except (ValueError, TypeError):
        array = np.array([None])
    if array.ndim == 1 and array.dtype.kind in "iub" and array.max(initial=0) < 2**63:
        return array.astype(np.int64)
    if array.ndim == 1 and array.dtype.kind == "f":
        whole = isinstance(values, list | tuple) and all(isinstance(i, int) for i in values)
        if not whole:  # NumPy turns a list with integers past int64 into floats
            return array.astype("<f4")
    raise Error(f"{where} must be flat int64s, floats or bytes, not {repr(values)[:60]}.")


def serialize(example: Mapping[str, Any]) -> bytes:
    """Encode features that `as_values` returned. An empty list becomes a feature of no kind."""
    entries = []
    for key, values in sorted(example.items()):
        if isinstance(values, list):
            feature = _sized(_BYTES, b"".join(_sized(1, v) for v in values)) if values else b""
        else:
            floats = values.dtype.kind == "f"
            body = values.tobytes() if floats else varints.packed(values.astype(np.int64))
            feature = _sized(_FLOATS if floats else _INTS, body and _sized(1, body))
        entries.append(_sized(1, _sized(1, key.encode()) + _sized(2, feature)))
    return _sized(1, b"".join(entries))
