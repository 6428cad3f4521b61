"""`chat_datasets FOLDER TOKENIZER TEMPLATE CACHE WORKERS`: ids and masks by `datasets.map`."""

import json
import sys
from pathlib import Path

import datasets
import pyarrow.compute as pc
import transformers


def main(folder: str, name: str, template: str, cache: str, workers: str) -> None:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name, local_files_only=True)
    tokenizer.chat_template = Path(template).read_text()

    def encode(batch: dict[str, list]) -> dict[str, list]:
        options = {"return_dict": True, "return_assistant_tokens_mask": True}
        made = tokenizer.apply_chat_template(batch["messages"], **options)
        return {key: made[key] for key in ("input_ids", "assistant_masks")}

    paths = sorted(map(str, Path(folder).iterdir()))
    data = datasets.Dataset.from_json(paths, cache_dir=cache)
    data = data.map(encode, batched=True, num_proc=int(workers), remove_columns=["messages"])
    masks = pc.list_flatten(data.data["assistant_masks"])
    print(json.dumps({"tokens": len(masks), "supervised": pc.sum(masks).as_py()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
