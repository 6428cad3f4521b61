"""`plan DATASET PACKING`: the seconds to a first batch, import included, and the rows."""

import json
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    import tokenloom as tl

    data, packing = tl.open(sys.argv[1]), sys.argv[2]
    loader = tl.Loader(data, seq_len=2048, global_batch_size=32, packing=packing)
    next(iter(loader))
    seconds = time.perf_counter() - started
    rows = loader.summary()["sources"]["default"]["rows_per_epoch"]
    print(json.dumps({"seconds": seconds, "rows": rows}))
