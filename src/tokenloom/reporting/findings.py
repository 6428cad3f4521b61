"""What a check finds, and how it is told."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tokenloom.core.errors import printable
from tokenloom.core.wording import count
from tokenloom.store.storage import Storage

EXAMPLES = 3
DAMAGE = {
    "damaged files": "Copy the dataset again, or rerun its build.",
    "broken structure": "Copy the data again, or rerun its build.",
    "ids outside the vocabulary": "Check --tokenizer and --dtype, or build the data again.",
}
WARNINGS = {
    "no document boundaries": "Pass --eos-id, so that documents can be told apart and checked.",
    "missing BOS": "Build again with this tokenizer, or train a model that expects no BOS.",
    "doubled BOS": "Remove it from the text or the template, or build with --bos none.",
    "missing EOS": "Add it to each document or reply, or the model will not learn to stop.",
    "doubled EOS": "Remove it from the text or the template, or build with --eos none.",
    "nothing to learn": "Remove these documents, or give some token of theirs a weight.",
    "duplicates": "Remove them from the sources, unless you mean to repeat them.",
    "overlap between splits": "Build with --val-fraction, which keeps equal texts on one side.",
    "overlap with the other data": "Remove these from the training data, or scores will flatter.",
}


@dataclass
class Finding:
    name: str
    severity: str
    remedy: str
    count: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


class Findings:
    def __init__(self) -> None:
        self._found: dict[str, Finding] = {}

    def add(self, name: str, number: int, examples: Any) -> None:
        """`examples` is lazy, and only the first few are taken."""
        if number:
            severity = "damage" if name in DAMAGE else "warning"
            found = self._found.setdefault(name, Finding(name, severity, (DAMAGE | WARNINGS)[name]))
            found.count += int(number)
            room = range(EXAMPLES - len(found.examples))
            found.examples += [example for _, example in zip(room, examples, strict=False)]

    def listed(self) -> list[dict[str, Any]]:
        return [asdict(self._found[name]) for name in DAMAGE | WARNINGS if name in self._found]


def address(storage: Storage, document: int, note: str = "") -> dict[str, Any]:
    origin = storage.origin(document := int(document))
    where = f"{storage.split} document {document} ({origin})"
    told = f"{where}: {note}" if note else where
    return {"split": storage.split, "document": document, "origin": asdict(origin), "text": told}


class Verdict(dict[str, Any]):
    """A JSON-safe dict that prints for people."""

    def __str__(self) -> str:
        lines = []
        for found in self["findings"]:
            lines.append(f"{found['severity']}: {found['name']}: {found['count']:,}")
            lines += [f"  {example['text']}" for example in found["examples"]]
            lines += [f"  {found['remedy']}", ""]
        lines += [f"not checked: {what}" for what in self["not_checked"]]
        seen = f"{count(self['documents'], 'document')} and {count(self['tokens'], 'token')}"
        outcome = count(len(self["findings"]), "finding") if self["findings"] else "nothing found"
        return printable("\n".join([*lines, f"{seen}: {outcome}."]))
