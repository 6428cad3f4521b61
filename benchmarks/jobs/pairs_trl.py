"""`pairs_trl FOLDER TOKENIZER CACHE WORKERS`: how `DPOTrainer` prepares a dataset."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import datasets
import pyarrow.compute as pc
import transformers
from trl import DPOConfig, DPOTrainer


def main(folder: str, name: str, cache: str, workers: str) -> None:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name, local_files_only=True)
    # Without a greatest length, TRL saves the pass that drops long prompts.
    config = DPOConfig(cache, dataset_num_proc=int(workers), max_length=None, use_cpu=True)
    paths = sorted(map(str, Path(folder).iterdir()))
    data = datasets.Dataset.from_json(paths, cache_dir=cache)
    trainer = SimpleNamespace(_tokenizer=tokenizer)
    data = DPOTrainer._prepare_dataset(trainer, data, tokenizer, config, "train")
    prompt, chosen, rejected = (
        pc.sum(pc.list_value_length(data.data[f"{part}_ids"])).as_py()
        for part in ("prompt", "chosen", "rejected")
    )
    print(json.dumps({"tokens": 2 * prompt + chosen + rejected, "supervised": chosen + rejected}))


if __name__ == "__main__":
    main(*sys.argv[1:])
