"""`Masked` and `Holes` on real text in rows of 512, beside the collator of `transformers`."""

import time
from collections.abc import Iterable, Iterator
from itertools import cycle, islice

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.measuring import medians, warm
from benchmarks.report import Result

UNIT, ROWS, SEQ_LEN = "M tokens/s", 64, 512
MASK, HOLE, END_HOLE = 50257, 50258, 50259


def _rate(batches: Iterable[dict]) -> float:
    stream = iter(batches)
    for seconds in (0.5, 2):
        next(stream)
        start, rows = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            rows += len(next(stream)["input_ids"])
    return rows * SEQ_LEN / 1e6 / elapsed


def measure(bench: Bench) -> Iterator[Result]:
    import torch
    import transformers

    def loader(objective: object) -> tl.Loader:
        warm(bench.dataset)
        options = {"seq_len": SEQ_LEN, "global_batch_size": ROWS, "objective": objective}
        return tl.Loader(tl.open(bench.dataset), **options)

    # The peer's rows are tensors in memory, and come with their special-token masks.
    tokenizer = transformers.AutoTokenizer.from_pretrained("gpt2", mask_token="[MASK]")
    tokenizer.pad_token = tokenizer.eos_token
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    batches = [torch.from_numpy(b["input_ids"]).long() for b in islice(loader(None), 50)]

    def whole(ids: torch.Tensor) -> dict:
        return {"input_ids": collator.torch_mask_tokens(ids.clone(), ids == 50256)[0]}

    trials = {
        "Masked": lambda: _rate(loader(tl.Masked(mask_id=MASK))),
        "Holes": lambda: _rate(loader(tl.Holes(hole_id=HOLE, end_hole_id=END_HOLE))),
        "collator": lambda: _rate(map(whole, cycle(batches))),
    }
    speeds = medians(trials, bench.repeats, UNIT)
    peer = "DataCollatorForLanguageModeling", speeds["collator"]
    yield Result(f"Masked, {ROWS} × {SEQ_LEN}", UNIT, speeds["Masked"], peer, ("at least", 3))
    yield Result("Holes", UNIT, speeds["Holes"], ("Masked", speeds["Masked"]), ("at least", 1 / 3))
    bench.notes.append("objectives: the collator only masks ready batches; tokenloom also reads.")
