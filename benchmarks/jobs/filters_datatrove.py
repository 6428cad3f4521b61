"""`filters_datatrove FILE chain|verdicts`: FineWeb's four filters, on JSON Lines in memory."""

import json
import sys
import time
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline import filters

SETS = {
    "gopher-repetition": filters.GopherRepetitionFilter(),
    "gopher-quality": filters.GopherQualityFilter(),
    "c4": filters.C4QualityFilter(filter_no_terminal_punct=False),
    "fineweb": filters.FineWebQualityFilter(),
}
"""In FineWeb's order, and with its settings."""


def verdicts(texts: list[str]) -> dict[str, dict[str, list[int]]]:
    """List the texts that each set drops when it is used alone, by reason."""
    found: dict[str, dict[str, list[int]]] = {name: {} for name in SETS}
    for index, text in enumerate(texts):
        for name, step in SETS.items():
            if (verdict := step.filter(Document(text, "0"))) is not True:
                found[name].setdefault(verdict[1], []).append(index)
    return found


def chain_seconds(texts: list[str]) -> float:
    """Time the chain, which stops at a document's first fault. Loading spaCy is left out."""
    verdicts(["This sentence loads the tokenizer."])
    start = time.process_time()
    for document in (Document(text, "0") for text in texts):
        all(step.filter(document) is True for step in SETS.values())
    return time.process_time() - start


def main(file: str, mode: str) -> None:
    texts = [json.loads(line)["text"] for line in Path(file).read_bytes().splitlines()]
    print(json.dumps({"cpu": chain_seconds(texts)} if mode == "chain" else verdicts(texts)))


if __name__ == "__main__":
    main(*sys.argv[1:])
