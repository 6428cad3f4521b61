"""How large the rows of an Arrow array become once they are read.

An array's own size does not tell: dictionaries, views and runs store a repeated value only once.
"""

import numpy as np
import pyarrow as pa
from pyarrow import types

from tokenloom.core.arrays import Indices, to_offsets

_PER_VALUE = 16
"""What each value counts for besides its bytes, so that a long list of empty values is large."""


def row_sizes(array: pa.Array) -> Indices:
    """Estimate each row's size in bytes, without expanding anything. The array must be valid."""
    kind = array.type
    if not len(array):
        return np.zeros(0, np.int64)
    if isinstance(kind, pa.BaseExtensionType):
        return row_sizes(array.storage)
    if types.is_dictionary(kind):
        sizes = np.append(row_sizes(array.dictionary), _PER_VALUE)
        indices: Indices = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return sizes[indices]
    if types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return row_sizes(array.values)[np.searchsorted(array.run_ends.to_numpy(), rows, "right")]
    return _content_sizes(array) + _PER_VALUE


def _content_sizes(array: pa.Array) -> Indices:
    kind, count = array.type, len(array)
    if kind in (pa.string(), pa.binary()):
        return np.diff(_integers(array, 1, np.int32, count + 1))
    if kind in (pa.large_string(), pa.large_binary()):
        return np.diff(_integers(array, 1, np.int64, count + 1))
    if kind in (pa.string_view(), pa.binary_view()):  # a view is 16 bytes, and its length is first
        views = np.frombuffer(array.buffers()[1], np.int32, 4 * count, 16 * array.offset)
        return views[::4].astype(np.int64).clip(0)
    if types.is_struct(kind):
        children = (row_sizes(array.field(i)) for i in range(kind.num_fields))
        return sum(children, np.zeros(count, np.int64))
    if types.is_fixed_size_list(kind):
        edges = np.arange(array.offset, array.offset + count + 1) * kind.list_size
        return _sums(array.values, edges[:-1], edges[1:])
    is_large = types.is_large_list(kind) or types.is_large_list_view(kind)
    width = np.int64 if is_large else np.int32
    if types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        edges = _integers(array, 1, width, count + 1)
        return _sums(array.values, edges[:-1], edges[1:])
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        starts = _integers(array, 1, width, count)
        return _sums(array.values, starts, starts + _integers(array, 2, width, count))
    return np.full(count, kind.byte_width if types.is_fixed_size_binary(kind) else 0)


def _integers(array: pa.Array, buffer: int, width: type[np.integer], count: int) -> Indices:
    start = array.offset * np.dtype(width).itemsize
    return np.frombuffer(array.buffers()[buffer], width, count, start).astype(np.int64)


def _sums(values: pa.Array, starts: Indices, stops: Indices) -> Indices:
    """Add up the sizes of each range of `values`."""
    low, high = int(starts.min()), int(stops.max())
    totals = to_offsets(row_sizes(values.slice(low, high - low)))
    return totals[stops - low] - totals[starts - low]
