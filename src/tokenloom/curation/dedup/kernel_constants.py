"""The numbers that the kernels share with their callers. Importing them does not load numba."""

SHINGLE = 5
"""The words in a shingle."""
HASHES = 128
"""The values in a signature."""
WINDOW = 64
"""A document is held against this many at its bucket's start, and as many just before it."""

# A proposed pair is a document, and a word with its candidate, `CAPPED`, and their distance.
TWIN_SHIFT = 9
CAPPED = 1 << 8
"""Says that the document has more candidates than were proposed."""
NO_CANDIDATE = 255
"""The distance in a pair that only carries `CAPPED`."""
