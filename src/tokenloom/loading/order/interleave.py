"""Interleaving sources by weight, in closed form.

Sources are the leaves of a Huffman tree. A node of weight W, whose left child has weight a, sends
`(i * a + W // 2) // W` of its first i rows to the left. That keeps every prefix within two rows of
the weights, needs no table, and can be inverted. Loader states depend on every value here.
"""

import heapq
import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from tokenloom.core.arrays import Indices

_SCALE = 1 << 30


def whole_weights(weights: Mapping[str, float]) -> dict[str, int]:
    """Convert weights to positive integers in the same proportions. Simple ratios stay exact."""
    exact = {name: Fraction(weight) for name, weight in sorted(weights.items()) if weight}
    total = sum(exact.values())
    shares = {name: weight / total for name, weight in exact.items()}
    near = {name: share.limit_denominator(10**6) for name, share in shares.items()}
    common = math.lcm(*(share.denominator for share in near.values()))
    simple = all(abs(near[name] - share) * 10**14 < share for name, share in shares.items())
    if simple and common <= _SCALE:
        return {name: int(share * common) for name, share in near.items()}
    if all(weight.denominator == 1 for weight in exact.values()):
        common = math.gcd(*map(int, exact.values()))
        if total <= 2 * _SCALE * common:  # so that converting a result again changes nothing
            return {name: int(weight) // common for name, weight in exact.items()}
    return whole_weights({name: max(1, round(share * _SCALE)) for name, share in shares.items()})


class Interleave:
    """`weights` maps source numbers to positive integers that total less than 2^31."""

    def __init__(self, weights: Mapping[int, int]) -> None:
        self.sources = sorted(weights)
        self._weight = [weights[source] for source in self.sources]
        self._children: list[tuple[int, int]] = [(leaf, leaf) for leaf in range(len(weights))]
        self._parent: dict[int, int] = {}
        heap = sorted((weight, node) for node, weight in enumerate(self._weight))
        while len(heap) > 1:
            (light, left), (heavy, right) = heapq.heappop(heap), heapq.heappop(heap)
            self._parent[left] = self._parent[right] = len(self._weight)
            heapq.heappush(heap, (light + heavy, len(self._weight)))
            self._weight.append(light + heavy)
            self._children.append((left, right))
        self._root = heap[0][1]
        # A leaf is its own left child, so rows that reach one early stay as they are.
        self._lefts, self._rights = np.array(self._children).T.copy()
        self._totals = np.array(self._weight)
        self._shares = self._totals[self._lefts]

    def draw(self, rows: Indices) -> tuple[Indices, Indices]:
        """Return each row's source, and the number of earlier rows from that source."""
        nodes = np.full(len(rows), self._root)
        while len(rows) and nodes.max() >= len(self.sources):
            total, share = self._totals[nodes], self._shares[nodes]
            laps, rest = np.divmod(rows, total)  # rows * share would overflow
            to_left, fraction = np.divmod(rest * share + (total >> 1), total)
            to_left += laps * share
            left = fraction + share >= total
            nodes = np.where(left, self._lefts[nodes], self._rights[nodes])
            rows = np.where(left, to_left, rows - to_left)
        return np.array(self.sources)[nodes], rows

    def counts(self, rows: int) -> dict[int, int]:
        """Count each source's rows among the first `rows`."""
        counts = {self._root: rows}
        for node in range(self._root, len(self.sources) - 1, -1):
            (left, right), total = self._children[node], self._weight[node]
            counts[left] = (counts[node] * self._weight[left] + total // 2) // total
            counts[right] = counts[node] - counts[left]
        return {source: counts[leaf] for leaf, source in enumerate(self.sources)}

    def rows_within(self, limits: Indices) -> int:
        """Return how many rows can be drawn before some source passes its limit."""
        total = self._weight[self._root]
        return min(int(limits[s]) * total // self._weight[i] for i, s in enumerate(self.sources))

    def rows_of(self, source: int, numbers: Indices) -> Indices:
        """Invert `draw`."""
        node = self.sources.index(source)
        while node != self._root:
            parent = self._parent[node]
            total, share = self._weight[parent], self._weight[node]
            start = total // 2 if node == self._children[parent][0] else total - 1 - total // 2
            laps, rest = np.divmod(numbers, share)
            numbers = laps * total + ((rest + 1) * total - start - 1) // share
            node = parent
        return numbers
