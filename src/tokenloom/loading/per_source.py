"""Each source's packing and objective, and which of them can share a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tokenloom.core.errors import UsageError, quoted
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.mix import require_sources
from tokenloom.loading.objectives import Causal
from tokenloom.loading.options import LoaderOptions
from tokenloom.loading.order import SHUFFLES
from tokenloom.loading.packing import packing_for
from tokenloom.loading.packing.base import Packing

T = TypeVar("T")


class SourceSettings:
    """`packings` and `objectives` go by the source's number, and lack the absent sources."""

    def __init__(self, corpus: Corpus, options: LoaderOptions) -> None:
        self._names = corpus.names
        own = {corpus.names.index(name): name for name in corpus.present}
        if isinstance(options.packing, Mapping):
            given = self._by_source("packing", options.packing)
            self.packings = {i: packing_for(corpus.only([i]), given.get(i)) for i in own}
        else:
            self.packings = dict.fromkeys(own, packing_for(corpus, options.packing))
        if isinstance(options.objective, Mapping):
            chosen = self._by_source("objective", options.objective)
            self.objectives = {i: chosen.get(i, Causal()) for i in own}
        else:
            self.objectives = dict.fromkeys(own, options.objective)

        self.packing, self.objective = self.packings[min(own)], self.objectives[min(own)]
        """The first source's. They stand for all in what the sources must have in common."""
        self.overflows = {i: self.packings[i]._overflow(corpus.present[own[i]]) for i in own}
        self.shift = self.objective._shift
        self.one_document = all(packing._one_document for packing in self.packings.values())
        self.has_epochs = all(packing._has_epochs for packing in self.packings.values())
        # A packing without epochs gets its randomness from the full shuffle.
        self.shuffle = options.shuffle if self.has_epochs else SHUFFLES["full"]
        self._refuse_clashes(options)

    def _by_source(self, option: str, given: Mapping[str, T]) -> dict[int, T]:
        require_sources(option, given, self._names)
        return {self._names.index(name): value for name, value in given.items()}

    def _refuse_clashes(self, options: LoaderOptions) -> None:
        self._require_alike(
            self.packings,
            _regrouping,
            "Bucketing sorts the rows of all sources together. Give them all the same tl.Bucketed, "
            "apart from its overflow, or none of them",
        )
        self._require_alike(
            self.objectives,
            lambda objective: (objective._shift, objective._decoder_keys),
            "Their objectives are for different kinds of models. Give each a loader of its own, or "
            "name the objective of every source",
        )
        if options.shuffle != self.shuffle:
            self._require_alike(
                self.packings,
                lambda packing: packing._has_epochs,
                'Random windows need the full shuffle. Pass shuffle="full"',
            )

    def _require_alike(self, own: Mapping[int, T], trait: Callable[[T], Any], why: str) -> None:
        if len(groups := grouped({i: trait(value) for i, value in own.items()})) > 1:
            names = " and ".join(quoted([self._names[sources[0]]]) for _, sources in groups[:2])
            raise UsageError(f"The sources {names} cannot share a batch. {why}.")


def _regrouping(packing: Any) -> Packing | None:
    """Return the options by which a packing moves rows among steps, if it does."""
    return None if packing._fixed_width else replace(packing, overflow=None)


def grouped(values: Mapping[int, T]) -> Sequence[tuple[T, list[int]]]:
    """Pair each distinct value with the sources that have it. Values need no hash."""
    groups: list[tuple[T, list[int]]] = []
    for source, value in values.items():
        if (own := next((sources for v, sources in groups if v == value), None)) is None:
            groups.append((value, own := []))
        own.append(source)
    return groups
