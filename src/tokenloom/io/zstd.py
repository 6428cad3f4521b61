"""Python's zstd module, under either of its names.

Unlike the `zstandard` package, it can both limit its output and detect a truncated frame.
"""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["zstd"]
