"""datatrove's n-gram filter: `decontaminate_datatrove SAMPLE_JSONL ITEMS_JSONL NGRAMS FOLDER`.

Only the filter is timed. Its index has the items' 13-grams, and random hashes up to `NGRAMS`.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from datatrove.data import Document
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter, NGramsDecontIndexer


def main(sample: str, items: str, ngrams: str, folder: str) -> None:
    step = NGramsDecontFilter(folder, NGramsDecontConfig(n_grams=13))
    hashes = np.random.default_rng(0).integers(1 << 63, size=int(ngrams)).astype("<u8")
    # The indexer cannot be made without lighteval, but its method needs only what the filter has.
    own = [
        value
        for question in _column(items, "question")
        for value in NGramsDecontIndexer.compute_hashes(step, question)
    ]
    hashes[: len(own)] = own
    hashes.tofile(Path(folder, "quiz.index.hashes"))
    step.filter(Document("This loads the index.", "warm-up"))
    texts = _column(sample, "text")
    start = time.process_time()
    verdicts = [step.filter(Document(text, str(number))) for number, text in enumerate(texts)]
    seconds = time.process_time() - start
    dropped = [number for number, verdict in enumerate(verdicts) if verdict is not True]
    size = sum(len(text.encode()) for text in texts)
    print(json.dumps({"bytes_per_second": size / seconds, "dropped": dropped}))


def _column(path: str, name: str) -> list[str]:
    return [json.loads(line)[name] for line in Path(path).read_bytes().splitlines()]


if __name__ == "__main__":
    main(*sys.argv[1:])
