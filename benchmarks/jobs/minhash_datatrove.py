"""datatrove's MinHash, all four stages in one process: `minhash_datatrove SAMPLE_FOLDER FOLDER`.

It has its defaults: word 5-grams, 14 bands of 8 and xxHash. Loading spaCy is not timed, and the
last stage writes nothing.
"""

import json
import sys
import time

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader


def main(sample: str, folder: str) -> None:
    signatures, pairs, drops = (f"{folder}/{name}" for name in ("signatures", "pairs", "drops"))
    minhash.MinhashDedupSignature(f"{folder}/unused").get_shingles(
        "This sentence loads all it needs."
    )
    stages = [
        (1, [JsonlReader(sample), minhash.MinhashDedupSignature(signatures)]),
        (minhash.MinhashConfig().num_buckets, [minhash.MinhashDedupBuckets(signatures, pairs)]),
        (1, [minhash.MinhashDedupCluster(pairs, drops)]),
        (1, [JsonlReader(sample), minhash.MinhashDedupFilter(drops)]),
    ]
    start = time.process_time()
    for number, (tasks, steps) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks, workers=1, logging_dir=f"{folder}/logs/{number}").run()
    print(json.dumps({"seconds": time.process_time() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
