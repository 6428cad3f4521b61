"""Read a benchmark as items, each with the texts to look for."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from msgspec import Struct

from tokenloom.building.plan import Unit
from tokenloom.building.rejects import describe_record
from tokenloom.core.errors import Error, one_line
from tokenloom.core.records import Block, Origin
from tokenloom.curation.decontamination.benchmarks import Benchmark, encodable
from tokenloom.curation.decontamination.options import DecontaminationOptions
from tokenloom.curation.decontamination.shapes import items_in_text, items_in_wrapper
from tokenloom.sources.discovery import SourceFile
from tokenloom.sources.formats import ARCHIVES
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.reading import Reader

_QUESTIONS = ("question", "problem", "prompt", "query", "input", "instruction", "sentence", "text")
_METADATA = re.compile(
    r"""(.*[_ -])?(ids?|idx|uid|uuid|guid|qid|index|urls?|hash|path|date|timestamp|licen[cs]e)
    |ind|link|file_?name|meta|metadata|split|subset|subject|topic|category|domain|task|task_name
    |type|level|difficulty|language|lang|tags|keywords|label|answer_?key|entry_point|version
    |role|from|system|system_prompt""",
    re.VERBOSE,
)
"""The names of fields that say something about an item, and are no part of it."""
_JSON_CELL = ('["', "[{", '{"')
_DEEPEST = 100


class FieldText(Struct, frozen=True, gc=False):
    field: str
    text: str
    in_list: bool = False


class SourceItem(Struct, frozen=True, gc=False):
    file: str
    record: int
    member: str | None
    texts: list[FieldText]
    """Those of the fields in use."""
    identity: int
    """Equal, within one process, for records that have the same texts in all their fields."""

    def question(self) -> int | None:
        """Return the index of the text that is most likely the question."""
        alone = [index for index, text in enumerate(self.texts) if not text.in_list]
        named = [index for index in alone if self.texts[index].field.casefold() in _QUESTIONS]
        return max(named or alone, key=lambda index: len(self.texts[index].text), default=None)

    def question_with_answers(self, question: int) -> list[FieldText]:
        """Join the question to its choices or its answer, in the ways that pages print them."""
        others = [text for index, text in enumerate(self.texts) if index != question]
        answers = [text for text in others if text.in_list] or others
        first = self.texts[question]
        field = "+".join(dict.fromkeys(text.field for text in [first, *answers]))
        plain = [answer.text for answer in answers]
        lettered = [
            f"{letter}. {text}" for letter, text in zip(ascii_uppercase, plain, strict=False)
        ]
        ways = [plain, lettered][: len(answers)]
        return [FieldText(field, "\n".join([first.text, *way])) for way in ways]


class ItemReader:
    """Reads one benchmark, and notes which fields it met."""

    def __init__(self, benchmark: Benchmark, options: DecontaminationOptions) -> None:
        self._benchmark, self._min_words = benchmark, options.benchmark_min_words
        tops = tuple(field.partition(".")[0] for field in benchmark.fields)
        self._options = ReadOptions(
            **options.reading_options(),
            fields=(*tops, *_QUESTIONS),
            all_fields=True,
            needs_text=False,
            may_lack_header=True,
        )
        self.is_used: dict[str, bool] = {}
        """For each field that has text."""
        self.chosen_fields_met: set[str] = set()
        self.skipped: Counter[str] = Counter()
        """Rows and members of archives that are no records, by reason."""
        self._wrappers = {""}

    def lots(self) -> Iterator[list[SourceItem]]:
        """Yield the items, about 1 MB at a time. Raise at a record that cannot be read."""
        for file in self._benchmark.files:
            for block in Reader(self._options).read(file, 0, 0, file.size):
                for bad in block.counts.bad[:1]:
                    where = describe_record(Unit((file,)), bad.place, bad.noun, bad.record)
                    raise Error(one_line(f"{where}: {bad.message}"))
                self.skipped.update(block.counts.dropped)
                self.skipped.update(f"member {reason}" for _, reason in block.skipped)
                path = self._benchmark.name_of(file)
                yield [self._item(path, *record) for record in self._records(file, block)]

    def _records(self, file: SourceFile, block: Block) -> Iterator[tuple[int, str | None, Any]]:
        """Yield each record after its number and its member."""
        may_be_text = file.format in ("text", "auto", *ARCHIVES) and not self._options.split_on
        columns = block.fields, block.numbers, block.places, block.texts.sizes.tolist()
        for record, number, place, size in zip(*columns, strict=True):
            if may_be_text and size and list(record) == ["text"] and type(record["text"]) is str:
                for line, texts in items_in_text(record["text"], self._min_words):
                    yield line, place.member, {"text": texts}
            elif number == len(block) == 1 and (inner := items_in_wrapper(record, _QUESTIONS)):
                for name, own_number, item in inner:
                    self._wrappers.add(f"{name.casefold()}.")
                    yield own_number, place.inside(name).member if name else place.member, item
            else:
                yield number, place.member, record

    def _item(self, path: str, number: int, member: str | None, record: object) -> SourceItem:
        texts: list[FieldText] = []
        try:
            for name, value in record.items() if isinstance(record, dict) else [("text", record)]:
                _collect(_cell(value), encodable(name.strip()), texts)
        except RecursionError:
            where = Origin(path, number, member)
            raise Error(f"{where}: nested more than {_DEEPEST} deep. Flatten it.") from None
        used, content = [], []
        for text in texts:
            if (is_used := self.is_used.get(text.field)) is None:
                is_used = self.is_used[text.field] = self._uses(text.field)
            if is_used:
                used.append(text)
            if is_used or not _is_metadata(text.field):
                content.append(text.text)
        return SourceItem(path, number, member and encodable(member), used, hash(tuple(content)))

    def _uses(self, field: str) -> bool:
        """Tell whether a field is chosen, or lies inside a chosen one and is no metadata."""
        if not self._benchmark.fields:
            return not _is_metadata(field)
        is_used = False
        for chosen in self._benchmark.fields:
            start = chosen.casefold().replace(".*", "") + "."
            for path in (f"{wrapper}{field.casefold()}." for wrapper in self._wrappers):
                if path.startswith(start) and not _is_metadata(path.removeprefix(start)):
                    self.chosen_fields_met.add(chosen)
                    is_used = True
        return is_used


@lru_cache(1024)
def _is_metadata(field: str) -> bool:
    return any(map(_METADATA.fullmatch, field.casefold().split(".")))


def _cell(value: object) -> object:
    """Decode a cell of a table, which holds a list or an object as JSON."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and value.startswith(_JSON_CELL):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _collect(
    value: object, field: str, texts: list[FieldText], in_list: bool = False, depth: int = 0
) -> None:
    """Append the texts in a value. All items of a list have the list's name."""
    if isinstance(value, str):
        if value and not value.isspace():
            texts.append(FieldText(field, value if value.isascii() else encodable(value), in_list))
    elif depth > _DEEPEST:
        raise RecursionError
    elif isinstance(value, list) and field.casefold().endswith(("tokens", "words")):
        _collect(" ".join(word for word in value if isinstance(word, str)), field, texts, in_list)
    elif isinstance(value, list):
        for inner in value:
            _collect(inner, field, texts, True, depth + 1)
    elif isinstance(value, dict):
        is_system = value.get("role", value.get("from")) in ("system", "developer")
        for name, inner in zip(map(encodable, value), value.values(), strict=True):
            if " " in name and isinstance(inner, int | float):  # a choice, with its score
                texts.append(FieldText(field, name, True))
            else:
                own = field if name.isdigit() else f"{field}.{'system' if is_system else name}"
                _collect(inner, own, texts, in_list, depth + 1)
