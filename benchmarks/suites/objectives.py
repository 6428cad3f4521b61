"""The objectives on real text in rows of 512, beside plain loading and two collators."""

import time
from collections.abc import Iterable, Iterator
from itertools import cycle, islice

import numpy as np

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.measuring import medians, warm
from benchmarks.report import Result

UNIT, ROWS, SEQ_LEN = "M tokens/s", 64, 512
MASK, HOLE, END_HOLE = 50257, 50258, 50259
EOS, FIRST_SENTINEL = 50256, 50356
RAW_LENGTH, NOISE, SPANS = 568, 85, 28
"""T5's counts for 512 inputs: the tokens that a row is made from, those hidden, and their spans."""


def _t5_collator(ids: np.ndarray, random: np.random.Generator) -> dict:
    """Corrupt spans by the method of the T5 example of `transformers`: a mask is drawn for each
    row, and the whole batch is then filtered by it."""

    def lengths(total: int) -> np.ndarray:
        cuts = np.sort(random.permutation(total - 1)[: SPANS - 1]) + 1
        return np.diff(cuts, prepend=0, append=total)

    def noise_mask() -> np.ndarray:
        runs = np.column_stack([lengths(RAW_LENGTH - NOISE), lengths(NOISE)]).ravel()
        return np.repeat(np.arange(2 * SPANS) % 2 == 1, runs)

    def without(hidden: np.ndarray) -> np.ndarray:
        begins = hidden.copy()
        begins[:, 1:] &= ~hidden[:, :-1]
        marked = np.where(begins, FIRST_SENTINEL + 1 - begins.cumsum(1, np.int32), ids)
        kept = marked[begins | ~hidden].reshape(len(ids), -1)
        return np.column_stack([kept, np.full(len(ids), EOS, np.int32)])

    noise = np.stack([noise_mask() for _ in ids])
    labels = without(~noise)
    shifted = np.column_stack([np.zeros(len(ids), np.int32), labels[:, :-1]])
    return {"input_ids": without(noise), "labels": labels, "decoder_input_ids": shifted}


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

    def loader(objective: object, seq_len: int = SEQ_LEN) -> tl.Loader:
        warm(bench.dataset)
        options = {"seq_len": seq_len, "global_batch_size": ROWS, "objective": objective}
        return tl.Loader(tl.open(bench.dataset), **options)

    # The peer's rows are tensors in memory, and come with their special-token masks.
    tokenizer = transformers.AutoTokenizer.from_pretrained("gpt2", mask_token="[MASK]")
    tokenizer.pad_token = tokenizer.eos_token
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    batches = [torch.from_numpy(b["input_ids"]).long() for b in islice(loader(None), 50)]

    def whole(ids: torch.Tensor) -> dict:
        return {"input_ids": collator.torch_mask_tokens(ids.clone(), ids == EOS)[0]}

    raw = [batch["input_ids"] for batch in islice(loader(None, RAW_LENGTH), 50)]
    random = np.random.default_rng(0)
    fim = tl.FIM(0.5, prefix_id=MASK, middle_id=HOLE, suffix_id=END_HOLE)
    spans = tl.SpanCorruption(sentinel_ids=range(FIRST_SENTINEL, EOS, -1))
    trials = {
        "plain": lambda: _rate(loader(None)),
        "FIM": lambda: _rate(loader(fim)),
        "spans": lambda: _rate(loader(spans)),
        "T5": lambda: _rate(_t5_collator(ids, random) for ids in cycle(raw)),
        "words": lambda: _rate(loader(tl.Masked(mask_id=MASK, whole_words=True))),
        "Masked": lambda: _rate(loader(tl.Masked(mask_id=MASK))),
        "Holes": lambda: _rate(loader(tl.Holes(hole_id=HOLE, end_hole_id=END_HOLE))),
        "collator": lambda: _rate(map(whole, cycle(batches))),
    }
    speeds = medians(trials, bench.repeats, UNIT)
    peer = "DataCollatorForLanguageModeling", speeds["collator"]
    yield Result(f"Masked, {ROWS} × {SEQ_LEN}", UNIT, speeds["Masked"], peer, ("at least", 3))
    yield Result("Holes", UNIT, speeds["Holes"], ("Masked", speeds["Masked"]), ("at least", 1 / 3))
    yield Result("Masked, whole words", UNIT, speeds["words"], ("Masked", speeds["Masked"]))
    yield Result("FIM", UNIT, speeds["FIM"], ("plain", speeds["plain"]), ("at least", 0.5))
    peer = "NumPy collator for T5", speeds["T5"]
    yield Result("SpanCorruption", UNIT, speeds["spans"], peer, ("at least", 10))
    bench.notes.append("objectives: the collators only change ready batches; tokenloom also reads.")
