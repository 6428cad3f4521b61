"""datatrove: `build_datatrove CORPUS OUT TOKENIZER_JSON WORKERS`."""

import json
import os
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer


def main(corpus: str, out: str, tokenizer: str, workers: str) -> None:
    # One process per core already fills the machine; threads on top were no faster.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenize = DocumentTokenizer(
        f"{out}/tokens",
        tokenizer,
        eos_token="<|endoftext|>",
        shuffle_documents=False,  # the default rewrites the output, which we do not do
        batch_size=100,  # the best of 10, 100, 1,000 and the default 10,000
    )
    LocalPipelineExecutor(
        [JsonlReader(corpus), tokenize],
        tasks=int(workers),
        logging_dir=f"{out}/logs",
        start_method="fork",  # the default imports everything again in the workers
    ).run()
    size = sum(path.stat().st_size for path in Path(out, "tokens").glob("*.ds"))
    print(json.dumps({"tokens": size // 2}))


if __name__ == "__main__":
    main(*sys.argv[1:])
