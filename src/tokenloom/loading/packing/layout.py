"""How a plan is stored: in a few bytes a document, yet so that any row is found in three reads.

A plan holds token positions itself. Naming documents would be smaller still, but each piece would
then cost a read of the dataset's ends, which may be a request to a bucket.

Each group of documents has three packed tables:

- Stretches cut the group's tokens into consecutive parts, each with a size and a kind. A stretch
  begins with a bin's lead, unless it is skipped. A long document needs only one.
- Followers have a start and a length, bin after bin.
- Signposts stand a fixed number of rows apart, and a last one at the group's last row. Each gives
  its bin's stretch, start and first follower, and how many of that bin's rows lie before it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.loading.packing.bits import PackedTables, TableShape, pack_table
from tokenloom.loading.packing.planning import Bins
from tokenloom.store.column import Column

VERSION = 2
"""Part of a plan's key in the cache. Raise it when the meaning of a stored plan changes."""

_SKIPPED, _ONE_ROW, _FULL_ROWS, _WHOLE = range(4)
"""The kinds say how much of a stretch is a lead. `_WHOLE + n` is a whole one with n followers."""

_STRETCHES_APART = (8, 16, 32, 64)
"""Mean distances between signposts. A look-up decodes that many, so the nearest that fits wins."""
_BYTES_PER_DOCUMENT = 7.5


class GroupLayout(Struct, array_like=True, gc=False):
    first_token: int
    rows: int
    pieces: int
    rows_apart: int
    """The distance between signposts."""
    tables: list[TableShape]
    """The signposts, stretches and followers, in the order in which they are stored."""


def encode_group(
    bins: Bins, documents: int, seq_len: int, shift: int
) -> tuple[GroupLayout, NDArray[np.uint64]]:
    """Return the layout and the words of one group's bins."""
    first_rows = bins.row_offsets(seq_len)
    rows = int(first_rows[-1])
    first_token = int(min(bins.starts[0], bins.follower_starts.min(initial=1 << 62))) if rows else 0
    stretch_numbers, sizes, kinds = _stretches(bins, seq_len, shift)
    stretches = pack_table([sizes, kinds])
    followers = pack_table([bins.follower_starts - first_token, bins.follower_lengths])
    first_followers = to_offsets(bins.followers)
    spare = documents * _BYTES_PER_DOCUMENT - stretches[1].nbytes - followers[1].nbytes
    for apart in _STRETCHES_APART:
        rows_apart = max(rows * apart // max(len(sizes), 1), 1)
        posts = np.minimum(np.arange(0, rows + rows_apart if rows else 0, rows_apart), rows - 1)
        at = np.searchsorted(first_rows, posts, "right") - 1
        starts, passed = bins.starts[at] - first_token, posts - first_rows[at]
        signposts = pack_table([stretch_numbers[at], starts, first_followers[at], passed])
        if signposts[1].nbytes <= spare:
            break
    tables = [signposts, stretches, followers]
    pieces = len(bins.starts) + len(bins.follower_starts)
    layout = GroupLayout(first_token, rows, pieces, rows_apart, [shape for shape, _ in tables])
    return layout, np.concatenate([words for _, words in tables])


def _stretches(bins: Bins, seq_len: int, shift: int) -> tuple[Indices, Indices, Indices]:
    """Return the number of each bin's stretch, and the size and kind of every stretch."""
    own_sizes = bins.lengths + shift
    gaps = np.zeros_like(own_sizes)
    gaps[:-1] = np.diff(bins.starts) - own_sizes[:-1]
    full_rows = (bins.lengths % seq_len == 0) & (gaps < seq_len)
    own_kinds = np.where(full_rows, _FULL_ROWS, _WHOLE + bins.followers)
    own_kinds[bins.lengths == seq_len] = _ONE_ROW
    skips = (own_kinds >= _WHOLE) & (gaps > 0)  # the other kinds take their gaps in
    numbers = to_offsets(1 + skips)
    sizes, kinds = np.empty(numbers[-1], np.int64), np.full(numbers[-1], _SKIPPED)
    sizes[numbers[1:] - 1] = gaps
    sizes[numbers[:-1]] = np.where(skips, own_sizes, own_sizes + gaps)
    kinds[numbers[:-1]] = own_kinds
    return numbers[:-1], sizes, kinds


class Leads(NamedTuple):
    """Decoded stretches, in the order of their rows. Some come twice, and some have length 0."""

    first_rows: Indices
    starts: Indices
    lengths: Indices
    followers: Indices
    first_followers: Indices
    """An index into the followers of the lead's group."""

    def take(self, indices: Indices) -> "Leads":
        return Leads(*(field[indices] for field in self))

    def of_rows(self, rows: Indices) -> "Leads":
        return self.take(np.searchsorted(self.first_rows, rows, "right") - 1)

    @classmethod
    def join(cls, parts: Iterable["Leads"]) -> "Leads":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class StoredGroups:
    """Reads groups that lie end to end in a column. Rows count on from one group to the next.

    A section is the rows from one signpost to the next. Sections, too, count on across groups.
    """

    def __init__(
        self, column: Column, groups: Sequence[GroupLayout], seq_len: int, shift: int
    ) -> None:
        self._seq_len, self._shift = seq_len, shift
        self._first_tokens = np.array([group.first_token for group in groups], np.int64)
        self._rows_apart = np.array([group.rows_apart for group in groups], np.int64)
        self.first_rows = to_offsets([group.rows for group in groups])
        self.first_sections = to_offsets(-(-np.diff(self.first_rows) // self._rows_apart))
        self.follower_offsets = to_offsets([group.tables[2].entries for group in groups])
        self.pieces = sum(group.pieces for group in groups)
        first_words = to_offsets([table.words for group in groups for table in group.tables])
        self._signposts, self._stretches, self._followers = (
            PackedTables(column, first_words[i:-1:3], [group.tables[i] for group in groups])
            for i in range(3)
        )

    def groups_of(self, rows: Indices) -> Indices:
        return np.searchsorted(self.first_rows, rows, "right") - 1

    def sections_of(self, rows: Indices) -> Indices:
        """Return the distinct sections of rows that are sorted."""
        groups = self.groups_of(rows)
        within = (rows - self.first_rows[groups]) // self._rows_apart[groups]
        sections: Indices = self.first_sections[groups] + within
        return sections[np.diff(sections, prepend=-1) > 0]

    def leads(self, sections: Indices) -> Leads:
        """Decode sections that are sorted."""
        groups = np.searchsorted(self.first_sections, sections, "right") - 1
        numbers = sections - self.first_sections[groups]
        signposts = self._signposts.read(groups, numbers, np.full_like(numbers, 2))
        stretch, start, follower, passed = (field[::2] for field in signposts)
        counts = signposts[0][1::2] - stretch + 1
        sizes, kinds = self._stretches.read(groups, stretch, counts)

        positions, seq_len = sizes - self._shift, self._seq_len
        rounding = np.array([0, 0, 0, seq_len - 1]).take(kinds, mode="clip")
        most_rows = np.array([0, 1, 1 << 62, 1 << 62]).take(kinds, mode="clip")
        rows = np.minimum((positions + rounding) // seq_len, most_rows)
        followers = np.maximum(kinds - _WHOLE, 0)
        first_row = self.first_rows[groups] + numbers * self._rows_apart[groups] - passed
        return Leads(
            _count_on(first_row, rows, counts),
            _count_on(self._first_tokens[groups] + start, sizes, counts),
            np.minimum(positions, rows * seq_len),
            followers,
            _count_on(follower, followers, counts),
        )

    def followers(
        self, groups: Indices, firsts: Indices, counts: Indices
    ) -> tuple[Indices, Indices]:
        """Return the starts and lengths of runs of followers, concatenated."""
        starts, lengths = self._followers.read(groups, firsts, counts)
        return starts + self._first_tokens[groups].repeat(counts), lengths


def _count_on(firsts: Indices, steps: Indices, counts: Indices) -> Indices:
    """Return where each step begins, if runs of `counts` steps set out from `firsts`."""
    totals = to_offsets(steps)
    return totals[:-1] + (firsts - totals[to_offsets(counts)[:-1]]).repeat(counts)
