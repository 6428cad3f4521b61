"""UTF-8 that is too large to decode at once. One emoji makes a Python string four times as wide."""

import codecs
from collections.abc import Iterator

PIECE = 8 << 20


def decode_in_pieces(data: bytes) -> Iterator[str]:
    """Yield the text in consecutive pieces. An error's positions count from the start of `data`."""
    start = 0
    while start < len(data):
        is_last = start + PIECE >= len(data)
        try:
            text, used = codecs.utf_8_decode(data[start : start + PIECE], "strict", is_last)
        except UnicodeDecodeError as error:
            low, high = start + error.start, start + error.end
            raise UnicodeDecodeError("utf-8", data, low, high, error.reason) from None
        start += used
        yield text


def check_utf8(data: bytes) -> None:
    """Raise `UnicodeDecodeError` unless `data` is valid UTF-8."""
    if data.isascii():
        return
    if len(data) <= PIECE:
        data.decode()
        return
    for _ in decode_in_pieces(data):
        pass
