"""What decontamination has to tell. It is plain data, to be saved with the curated view."""

from msgspec import Struct

from tokenloom.core.errors import one_line, quoted
from tokenloom.core.records import Origin
from tokenloom.core.wording import by_reason, count
from tokenloom.store.views.drops import MatchedItem


class BenchmarkItem(MatchedItem, frozen=True):
    """A text's first 10,000 characters, and where it stands. It outlives the benchmark's files."""

    def __str__(self) -> str:
        return f"{Origin(self.file, self.record, self.member)}, {quoted([self.field])}"


class BenchmarkHits(Struct):
    """What was looked for in one benchmark, and what was found."""

    name: str
    files: int
    items: int = 0
    """Its records."""
    fields: list[str] = []
    """The fields that were used."""
    unused_fields: list[str] = []
    """The other fields that have text."""
    short_texts: dict[str, int] = {}
    """For each field, how many of its texts are too short to be looked for on their own."""
    unsearched: dict[str, int] = {}
    """The items of which nothing could be looked for, by reason."""
    skipped: dict[str, int] = {}
    """Rows and members of archives that are no records, by reason."""
    joined: int = 0
    """The items that are only looked for as a short question and its answers, in a row."""
    ngrams: int = 0
    ignored_ngrams: dict[str, int] = {}
    """By reason."""
    documents: int = 0
    """The dropped documents that have some of it. One may count for several benchmarks."""
    found: int = 0
    """The items that are in those documents."""

    def __str__(self) -> str:
        parts = [
            f"{count(self.documents, 'document')} with {self.found:,} of its "
            f"{count(self.items, 'item')}"
        ]
        if self.fields:
            parts.append(f"fields {quoted(self.fields, limit=20)}")
        if self.unused_fields:
            parts.append(f"not {quoted(self.unused_fields)}")
        if self.joined:
            parts.append(f"items that match only with their fields joined: {self.joined:,}")
        counted = {
            "items not looked for": self.unsearched,
            "texts too short to match alone": self.short_texts,
            "n-grams ignored": self.ignored_ngrams,
            "skipped": self.skipped,
        }
        parts += [f"{what}: {by_reason(counts)}" for what, counts in counted.items() if counts]
        return one_line("; ".join(parts))
