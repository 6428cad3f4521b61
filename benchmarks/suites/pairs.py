"""Building preference pairs with SmolLM2's tokenizer and its own template: whole processes."""

import random
import sys
from collections.abc import Iterator

import tokenloom as tl
from benchmarks.bench import WORKERS, Bench
from benchmarks.corpus import to_line
from benchmarks.environment import pins
from benchmarks.measuring import job, medians, require_same_tokens, run
from benchmarks.report import Result
from benchmarks.suites.chat import NAME, fetch_tokenizer, paragraphs
from tokenloom.store.dataset import storage_of

PAIRS = 60_000
"""About as many as UltraFeedback has."""


def pairs(texts: Iterator[str]) -> Iterator[bytes]:
    """TRL's layout with an explicit prompt, which it prepares in a single pass."""
    generator = random.Random(0)

    def messages(*roles: str) -> list[dict[str, str]]:
        return [{"role": role, "content": next(texts)} for role in roles]

    for _ in range(PAIRS):
        prompt = messages(*["user", "assistant"] * generator.randint(0, 2), "user")
        chosen, rejected = messages("assistant"), messages("assistant")
        yield to_line({"prompt": prompt, "chosen": chosen, "rejected": rejected})


def measure(bench: Bench) -> Iterator[Result]:
    counts = {}
    fetch_tokenizer()
    bench.compile_engine(NAME, "<|im_end|>")
    with bench.fresh_folder() as folder:
        size = (folder / "pairs.jsonl").write_bytes(b"".join(pairs(paragraphs(bench))))

        def ours() -> float:
            with bench.fresh_folder() as out:
                seconds = run(
                    *(sys.executable, "-m", "tokenloom", "build", folder, "--out", out),
                    *("--tokenizer", NAME, "--workers", WORKERS),
                    env=bench.machine_code,
                ).seconds
                weights = storage_of(tl.open(out)).columns["weights"]
                counts["tokens"] = len(weights)
                counts["supervised"] = int((weights.read(0, len(weights)) > 0).sum())
            return PAIRS / seconds

        def theirs() -> float:
            with bench.fresh_folder() as out:
                done = job(bench.peers, "pairs_trl", folder, NAME, out, WORKERS)
            for key, count in counts.items():
                require_same_tokens("TRL", done.output[key], count)
            return PAIRS / done.seconds

        unit = "pairs/s"
        speeds = medians({"tokenloom": ours, "TRL": theirs}, bench.repeats, unit)
    peer = f"TRL {pins()['trl']}", speeds["TRL"]
    yield Result("build, pairs", unit, speeds["tokenloom"], peer, ("at least", 8))
    bench.notes.append(f"pairs: {PAIRS:,} pairs, {size / 1e6:.0f} MB of JSON.")
