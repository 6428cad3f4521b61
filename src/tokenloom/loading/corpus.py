"""All sources of a loader, joined end to end, so that one read serves any mix of them."""

from collections.abc import Container, Iterable, Mapping
from copy import copy
from functools import cached_property

import numpy as np

from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import UsageError, quoted
from tokenloom.loading.vocabulary import VocabularyCheck
from tokenloom.store.column import Column, Extent, join_items
from tokenloom.store.ends import join_ends
from tokenloom.store.items import Items
from tokenloom.store.manifest import COLUMNS
from tokenloom.store.preferences import PreferenceForm, preference_form
from tokenloom.store.storage import Storage


class Corpus:
    """Sources are numbered in the order given. One that only past stages use may be None."""

    def __init__(self, sources: Mapping[str, Storage | None], columns: Iterable[str]) -> None:
        self.names, self.sources = list(sources), list(sources.values())
        self.present = {name: storage for name, storage in sources.items() if storage}
        self.stores = stores = list(self.present.values())
        self.token_bases = to_offsets([s.num_tokens if s else 0 for s in self.sources])
        self.document_bases = to_offsets([s.documents if s else 0 for s in self.sources])
        self.tokens = join_items([storage.tokens for storage in stores])
        self.ends = join_ends([storage.ends for storage in stores])
        self.tokenizer = next((s.manifest.tokenizer for s in stores if s.manifest.tokenizer), None)
        self.check_ids: VocabularyCheck | None = None
        unknown = [name for name, s in self.present.items() if not s.manifest.tokenizer]
        if unknown and (known := self.tokenizer):
            self.check_ids = VocabularyCheck(unknown, known.name, known.vocab_size)
        self.preferences = self._preferences()
        delivered = [name for name in columns if name != "chosen_length"]
        self.widths = {name: width for name in delivered if (width := self._width(name))}
        joined = {n: join_items([self._column(s, n) for s in stores]) for n in self.widths}
        self.per_token = {n: column for n, column in joined.items() if COLUMNS[n].per == "token"}
        self.per_document = {n: column for n, column in joined.items() if n not in self.per_token}

    def only(self, sources: Container[int]) -> "Corpus":
        """Return the corpus with the other sources absent. Every token keeps its position."""
        part = copy(self)
        part.sources = [own if i in sources else None for i, own in enumerate(self.sources)]
        part.present = {n: own for n, own in zip(self.names, part.sources, strict=True) if own}
        return part

    @cached_property
    def chosen_lengths(self) -> Items:
        """Where each document is cut in two. Only a corpus of pairs has them."""
        return join_items([storage.columns["chosen_length"] for storage in self.present.values()])

    def _preferences(self) -> PreferenceForm | None:
        """Tell which preferences the sources hold. Raise unless all hold the same."""
        names = {preference_form(storage): name for name, storage in self.present.items()}
        if len(names) > 1:
            found = " and ".join(
                f"{quoted([name])} holds {form or self.present[name].manifest.kind}"
                for form, name in names.items()
            )
            raise UsageError(
                f"The sources cannot share a batch: {found}. Give each a loader of its own."
            )
        return next(iter(names), None)

    def _width(self, column: str) -> int:
        widths = {
            name: storage.manifest.columns[column].width
            for name, storage in self.present.items()
            if column in storage.manifest.columns
        }
        if len(set(widths.values())) > 1:
            found = quoted(f"{name}: {width}" for name, width in widths.items())
            raise UsageError(f"The sources' {column} differ in width ({found}). Give them one.")
        return next(iter(widths.values()), 0)

    def _column(self, storage: Storage, name: str) -> Items:
        """Return a source's column. If it has none, its weights are 1 and other values are 0."""
        if name in storage.columns:
            return storage.columns[name]
        info = COLUMNS[name]
        items = storage.num_tokens if info.per == "token" else storage.documents * self.widths[name]
        return Column([Extent(None, items, np.dtype(info.dtype), 1 if name == "weights" else 0)])

    def pad_id(self, given: int | None) -> int:
        """Check the given id. The default is the tokenizer's padding id, else its EOS, else 0."""
        if given is None:
            infos = [info for s in self.present.values() if (info := s.manifest.tokenizer)]
            choices = [info.pad_id for info in infos] + [info.eos_id for info in infos]
            return next((id_ for id_ in choices if id_ is not None), 0)
        if given >= (limit := self.tokenizer.vocab_size if self.tokenizer else 1 << 31):
            raise UsageError(
                f"pad_id={given} is not one of the {limit:,} ids. Any id will do, since padding "
                "has no loss: leave pad_id out."
            )
        return given
