"""Dropped documents beside what they matched, for `show` and the report."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tokenloom.core.errors import Error, OutOfRange, UsageError, quoted
from tokenloom.core.hashing import draw, key_of
from tokenloom.core.records import Origin
from tokenloom.store import describe
from tokenloom.store.dataset import Dataset, attribute_columns, storage_of, with_storage
from tokenloom.store.storage import Storage
from tokenloom.store.views.drops import BENCHMARK, DROP, NO_MATCH, Drops, SavedDrops

_EXAMPLES, _SHOWN_CHARACTERS = 2, 700
_WORD = re.compile(r"\w+")


class DropViewer:
    def __init__(self, data: Dataset) -> None:
        self._data, self.drops = data, SavedDrops(storage_of(data))
        self._rules = self.drops.info.rules
        self._datasets: dict[Storage, Dataset] = {}

    def rules_named(self, names: Sequence[str]) -> list[int]:
        """Find rules by their reasons. "where" names every condition, and no names every rule."""
        reasons = [_loosely(rule.reason) for rule in self._rules]
        found = []
        for name in map(_loosely, names):
            own = [
                n for n, r in enumerate(reasons) if name in (r, r.startswith("where-") and "where")
            ]
            if not own:
                known = quoted((rule.reason for rule in self._rules), limit=60)
                raise UsageError(f"This view has no rule {quoted([name])}. Its rules are {known}.")
            found += own
        return sorted(set(found)) if names else list(range(len(reasons)))

    def first_of(self, rule: int, most: int) -> Iterator[np.void]:
        """Yield a rule's first drops, or all if `most` is 0."""
        left = min(most or self.drops.counts[rule], self.drops.counts[rule])
        for lot in self.drops.lots() if left else ():
            yield from (own := lot[lot["rule"] == rule][:left])
            if not (left := left - len(own)):
                return

    def of_documents(self, documents: Collection[int]) -> list[np.void]:
        read = self.drops.view.documents + sum(self.drops.counts)
        if outside := [number for number in documents if not 0 <= number < read]:
            raise OutOfRange(
                f"There is no document {outside[0]:,}: the data that was curated has {read:,}."
            )
        lots = (lot[np.isin(lot["document"], list(documents))] for lot in self.drops.lots())
        found = {int(drop["document"]): drop for lot in lots for drop in lot}
        if kept := [number for number in documents if number not in found]:
            raise UsageError(f"Document {kept[0]:,} of the data that was curated is kept.")
        return [found[number] for number in documents]

    def sample(self, most: int) -> Drops:
        """Draw so many drops of each rule, in the order of the rules."""
        chosen = np.empty(0, DROP)
        for lot in self.drops.lots():
            both = np.concatenate([chosen, lot])
            both = both[np.lexsort((draw(key_of("drops"), both["document"]), both["rule"]))]
            chosen = both[np.arange(len(both)) - np.searchsorted(both["rule"], both["rule"]) < most]
        return chosen

    def describe(self, drop: np.void) -> dict[str, Any]:
        """Return all about one drop as JSON-safe values, with whole texts."""
        rule, base, stored = self._rules[drop["rule"]], self.drops.view.base, int(drop["stored"])
        value = None if np.isnan(drop["value"]) else float(drop["value"])
        if len(rule.attributes) == 1 and value is not None:
            attributes: dict[str, Any] = {
                rule.attributes[0]: int(value) if value.is_integer() else value
            }
        else:
            columns = attribute_columns(base, rule.attributes, range(stored, stored + 1))
            attributes = {name: column[0].as_py() for name, column in columns.items()}
        return {
            "document": int(drop["document"]),
            "reason": rule.reason,
            "keeps": rule.keeps,
            "value": value,
            "attributes": attributes,
            **self._document(base, stored),
            "match": self._match(drop),
        }

    def _match(self, drop: np.void) -> dict[str, Any] | None:
        number, match = int(drop["source"]), int(drop["match"])
        if number == NO_MATCH:
            return None
        if number == BENCHMARK:
            item = self.drops.items[match]
            origin = Origin(item.file, item.record, item.member)
            title = f"{item.benchmark}: {origin}" + (
                f", {quoted([item.field])}" if item.field else ""
            )
            return {"title": title, "origin": asdict(origin), "text": item.text}
        name = self.drops.name_of(self.drops.info.twin_sources[number])
        found: dict[str, Any] = {"title": f"document {match} of {name}", "document": match}
        try:
            found |= self._document(self.drops.source(number), int(drop["match_stored"]))
        except Error:
            return found | {"origin": None, "text": "[That data has been moved or changed.]"}
        return found | {"title": f"{found['title']}: {Origin(**found['origin'])}"}

    def _document(self, base: Storage, stored: int) -> dict[str, Any]:
        if base not in self._datasets:
            self._datasets[base] = with_storage(self._data, base)
        data = self._datasets[base]
        text = data.text(stored) if data.vocab_size else " ".join(map(str, data[stored].tolist()))
        return {"origin": asdict(data.origin(stored)), "text": text}


def _loosely(reason: str) -> str:
    return "-".join(reason.lower().replace("_", "-").split())


def curation_report(data: Dataset) -> dict[str, Any] | None:
    """Say what each rule removed from this split, with random examples."""
    if not (manifest := storage_of(data).manifest).curation:
        return None
    viewer, found = DropViewer(data), describe.curation_facts(manifest)
    sample = viewer.sample(_EXAMPLES)
    for number, rule in enumerate(found["rules"]):
        rule["documents"] = viewer.drops.counts[number]
        rule["examples"] = [_excerpts(viewer.describe(d)) for d in sample[sample["rule"] == number]]
    return found | {"read": len(data) + sum(viewer.drops.counts)}


def _excerpts(drop: dict[str, Any]) -> dict[str, Any]:
    drop["where"], match = str(Origin(**drop["origin"])), drop["match"]
    drop["text"] = excerpt_of(drop, _SHOWN_CHARACTERS)
    if match:
        match["text"] = cut(match["text"], 0, _SHOWN_CHARACTERS)
    return drop


def excerpt_of(drop: dict[str, Any], limit: int) -> str:
    """Return `limit` characters of a dropped text. They start near a benchmark's text, if any."""
    text, match, start = drop["text"], drop["match"], 0
    if limit and len(text) > limit and match and "document" not in match:
        start = max(_shared_place(text, match["text"]) - limit // 8, 0)
    return cut(text, start, limit)


def cut(text: str, start: int, limit: int) -> str:
    stop = start + limit if limit else len(text)
    return "…" * (start > 0) + text[start:stop] + "…" * (stop < len(text))


def _shared_place(text: str, item: str, run: int = 6) -> int:
    """Find where a text first has several of an item's words in a row."""
    words, own = list(_WORD.finditer(text)), _WORD.findall(item.casefold())
    folded, run = [word[0].casefold() for word in words], min(run, len(own))
    wanted = {tuple(own[i : i + run]) for i in range(len(own) - run + 1)}
    places = (word.start() for i, word in enumerate(words) if tuple(folded[i : i + run]) in wanted)
    return next(places, 0)
