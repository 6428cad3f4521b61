"""Fine-tune a chat model on packed conversations, with the Trainer of `transformers`.

    tokenloom build chats.jsonl --out data/chat --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct \\
        --val-fraction 0.05
    python examples/finetune_chat.py data/chat HuggingFaceTB/SmolLM2-135M-Instruct --out runs/chat
"""

import argparse
import json

import transformers

import tokenloom as tl
from tokenloom.frameworks.transformers import TrainerDataset, check_isolation


def rows(
    path: str, split: str, seq_len: int, model: transformers.PreTrainedModel
) -> TrainerDataset:
    """Trainer makes the batches and divides them among ranks, so the loader only packs."""
    loader = tl.Loader(
        tl.open(path, split=split),
        seq_len=seq_len,
        packing=tl.BestFit(overflow="drop"),
        epochs=1,
        global_batch_size=1,
        rank=0,
        world_size=1,
    )
    print(loader.summary())
    return TrainerDataset(loader, model=model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="conversations, built with the model's tokenizer")
    parser.add_argument("model", help="a Hub name or a folder")
    parser.add_argument("--out", required=True)
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--epochs", type=float, default=1)
    parser.add_argument("--rate", type=float, default=5e-5)
    options = parser.parse_args()

    model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    train, val = (rows(options.data, split, options.seq_len, model) for split in ("train", "val"))
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            options.out,
            num_train_epochs=options.epochs,
            learning_rate=options.rate,
            per_device_train_batch_size=2,
            per_device_eval_batch_size=2,
        ),
        data_collator=train.collate,
        train_dataset=train,
        eval_dataset=val,
    )
    check_isolation(model, train)  # now that Trainer has put the model on its device
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    trainer.save_model()
    print(json.dumps({"before": before, "after": trainer.evaluate()["eval_loss"]}))


if __name__ == "__main__":
    main()
