"""tokenloom: `load_cold DATASET FOLDER SHUFFLE SHARE`. Times a share of a first epoch.

The files of FOLDER are first dropped from the page cache, unless FOLDER is "-".
"""

import json
import os
import sys
import time
from pathlib import Path

import tokenloom as tl
from benchmarks.jobs.timing import ROWS, SEQ_LEN


def main(dataset: str, folder: str, shuffle: str, share: str) -> None:
    for path in () if folder == "-" else filter(Path.is_file, Path(folder).rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    data = tl.open(dataset)
    steps = int(data.num_tokens * float(share)) // (ROWS * SEQ_LEN)
    loader = tl.Loader(data, seq_len=SEQ_LEN, global_batch_size=ROWS, shuffle=shuffle, steps=steps)
    started = time.perf_counter()
    tokens = sum(batch["input_ids"].size for batch in loader)
    print(json.dumps({"tokens_per_second": tokens / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
