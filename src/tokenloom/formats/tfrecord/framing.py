"""The file format: each record is its length, that length's CRC, its bytes, and their CRC."""

import struct
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, one_of
from tokenloom.io.inputs import InputFile
from tokenloom.sources.streams import ByteStream, Unreadable, decompressed

MAX_RECORD = 2**31 - 1
"""The most bytes in one record, which is the limit of Protocol Buffers."""
_BLOCK = 1 << 20
_HEADER = struct.Struct("<QI")


class TFRecordBlock(NamedTuple):
    """Consecutive records of a file, whose CRCs have been checked."""

    path: str
    first: int
    """The number of the first record, counted from 1."""
    offset: int
    payloads: list[bytes]

    def error(self, index: int, problem: str) -> Error:
        rest = self.after(index)
        return Error(f"{self.path}, record {rest.first}, offset {rest.offset}: {problem}")

    def after(self, count: int) -> "TFRecordBlock":
        offset = self.offset + sum(map(len, self.payloads[:count])) + 16 * count
        return TFRecordBlock(self.path, self.first + count, offset, self.payloads[count:])


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def starts_with_record(head: bytes) -> bool:
    return len(head) >= 12 and _masked(crc32c(head[:8])) == _HEADER.unpack_from(head)[1]


def read_records(file: InputFile) -> Generator[TFRecordBlock, None, None]:
    """Yield about a megabyte of records at a time. Offsets count decompressed bytes."""
    with closing(file.chunks(0, file.size, _BLOCK)) as chunks:
        stream = ByteStream(lambda _: next(chunks, b""))
        if not starts_with_record(stream.peek(12)):
            stream = decompressed(stream, zlib=True)
        found, data = TFRecordBlock(file.path, 1, 0, []), b""
        while True:
            try:
                needed = _HEADER.unpack_from(data)[0] + 16 - len(data) if len(data) >= 12 else 0
                more = stream.read(needed) if needed > _BLOCK else stream.read_some()
            except Unreadable as fault:
                raise found.error(0, fault.message) from None
            if not more:
                break
            used, problem = _split_records(data := data + more, found.payloads)
            if found.payloads:
                yield found
            found = TFRecordBlock(
                file.path, found.first + len(found.payloads), found.offset + used, []
            )
            if problem:
                other = ", or this is no TFRecord file" if found.first == 1 else ""
                raise found.error(0, f"{problem}. It is damaged{other}: copy or write it again.")
            data = data[used:]
        if data:
            raise found.error(0, "the file ends inside this record. Copy or write it again.")


def _split_records(data: bytes, payloads: list[bytes]) -> tuple[int, str | None]:
    """Append the intact records to `payloads`. Return their size, and what stopped it, if any."""
    at, end, unpack = 0, len(data), _HEADER.unpack_from
    starts, problem = [0], None
    while at + 12 <= end and (stop := at + 16 + unpack(data, at)[0]) <= end:
        payloads.append(data[at + 12 : stop - 4])
        starts.append(at := stop)
    if payloads:
        edges = np.array(starts)
        stored = np.frombuffer(data, np.uint8)[_crc_places(edges)].view("<u4")
        if len(wrong := np.flatnonzero(stored != _crcs(data, starts, payloads))):
            del payloads[wrong[0] // 2 :]
            part = "bytes do not match their" if wrong[0] % 2 else "length does not match its"
            return starts[len(payloads)], f"the record's {part} CRC"
    if at + 12 <= end:
        if not starts_with_record(data[at : at + 12]):
            problem = "the record's length does not match its CRC"
        elif (length := unpack(data, at)[0]) > MAX_RECORD:
            problem = f"the record claims {length:,} bytes, and 2 GiB is the limit"
    return at, problem


def _crc_places(edges: Indices) -> Indices:
    return (np.stack([edges[:-1] + 8, edges[1:] - 4], axis=1).reshape(-1, 1) + np.arange(4)).ravel()


def _crcs(data: Any, starts: list[int], payloads: list[Any]) -> NDArray[np.uint32]:
    """Return the CRC of each record's length followed by that of its payload."""
    crcs = np.empty(2 * len(payloads), "<u4")
    crcs[0::2] = [crc32c(data[start : start + 8]) for start in starts[:-1]]
    crcs[1::2] = list(map(crc32c, payloads))
    return np.asarray(_masked(crcs))


def frame(payload: bytes) -> bytes:
    header = _HEADER.pack(len(payload), _masked(crc32c(len(payload).to_bytes(8, "little"))))
    return header + payload + struct.pack("<I", _masked(crc32c(payload)))


def fill_crcs(records: NDArray[np.uint8], edges: Indices) -> NDArray[np.uint8]:
    """Fill in the blank CRCs of framed records, in place."""
    starts = edges.tolist()
    payloads = [records[start + 12 : stop - 4] for start, stop in pairwise(starts)]
    records[_crc_places(edges)] = _crcs(records, starts, payloads).view(np.uint8)
    return records


def compressor(
    write: Callable[[Any], object], compression: str | None
) -> tuple[Callable[[Any], object], Callable[[], object]]:
    """Return a function that compresses and writes data, and one that ends the stream."""
    name = one_of("compression", str(compression or "none").lower(), ("none", "gzip", "zlib"))
    if name == "none":
        return write, lambda: None
    from isal import isal_zlib

    packer = isal_zlib.compressobj(wbits=zlib.MAX_WBITS + (16 if name == "gzip" else 0))
    return lambda data: write(packer.compress(data)), lambda: write(packer.flush())
