"""The findings of a check, their remedies, and how they are printed."""

from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from typing import Any

from tokenloom.core.errors import printable
from tokenloom.core.spelling import either, option, spell
from tokenloom.core.wording import count
from tokenloom.store.storage import Storage

EXAMPLES = 3
_NO_BOS, _NO_EOS = either("bos=False", "--bos none"), either("eos=False", "--eos none")
_EXACT, _NEAR = (
    either(f'tl.curate(data, out, dedup="{how}")', f"tokenloom curate DATA --out DIR --dedup {how}")
    for how in ("exact", "near")
)
DAMAGE = {
    "damaged files": "Copy the dataset again, or rerun its build.",
    "broken structure": "Copy the data again, or rerun its build.",
    "labels other than 0 and 1": "Build the data again.",
    "ids outside the vocabulary": (
        f"Check {option('tokenizer')} and {option('dtype')}, or build the data again."
    ),
}
WARNINGS = {
    "no document boundaries": (
        f"Pass {option('eos_id')}, so that documents can be told apart and checked."
    ),
    "missing BOS": "Build again with this tokenizer, or train a model that expects no BOS.",
    "doubled BOS": f"Remove it from the text or the template, or build with {_NO_BOS}.",
    "missing EOS": "Add it to each document or reply, or the model will not learn to stop.",
    "doubled EOS": f"Remove it from the text or the template, or build with {_NO_EOS}.",
    "unknown tokens": "Their text is lost. Use a tokenizer that covers it, or remove it.",
    "control tokens spelled out": (
        f"If they are meant as control tokens, build with {option('allow_special', True)}, or give "
        "conversations as messages."
    ),
    "control tokens spelled out in messages": (
        "A message cannot hold a control id. Remove them, unless the model should learn their text."
    ),
    "nothing to learn": "Remove these documents, or give some token of theirs a weight.",
    "identical sides": "Remove these pairs: they cost time, and prefer nothing.",
    "length bias": (
        "The model can win by length alone. Balance the pairs, or use a loss that is normalized by "
        "length."
    ),
    "unbalanced labels": "Weight the rarer label more in the loss, or add more examples of it.",
    "duplicates": f"Remove them with {_EXACT}, unless you mean to repeat them.",
    "near duplicates": f"There may be more. Find and remove them with {_NEAR}.",
    "overlap between splits": (
        f"Remove the training copies with {_EXACT}. A build with {option('val_fraction')} and no "
        f"{option('val_key')} keeps equal texts on one side."
    ),
    "overlap with the other data": "Remove these from the training data, or scores will flatter.",
}


class Findings:
    def __init__(self) -> None:
        self._found: dict[str, dict[str, Any]] = {}

    def add(self, name: str, number: int, examples: Iterable[dict[str, Any]]) -> None:
        """Count `number` more cases. Only the first few `examples` are consumed."""
        if number:
            found = self._found.setdefault(name, {"count": 0, "examples": []})
            found["count"] += int(number)
            found["examples"] += islice(examples, EXAMPLES - len(found["examples"]))

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "severity": severity, "remedy": spell(remedy), **self._found[name]}
            for severity, remedies in (("damage", DAMAGE), ("warning", WARNINGS))
            for name, remedy in remedies.items()
            if name in self._found
        ]


def describe_document(storage: Storage, document: int, note: str = "") -> dict[str, Any]:
    origin = storage.origin(document := int(document))
    where = f"{storage.split} document {document} ({origin})"
    text = f"{where}: {note}" if note else where
    return {"split": storage.split, "document": document, "origin": asdict(origin), "text": text}


class CheckResult(dict[str, Any]):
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
