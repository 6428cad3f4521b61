"""Building conversations with SmolLM2's tokenizer, masks included: whole processes."""

import random
import sys
from collections.abc import Iterator
from itertools import cycle, islice

from huggingface_hub import hf_hub_download

import tokenloom as tl
from benchmarks.bench import WORKERS, Bench
from benchmarks.corpus import Corpus, to_line
from benchmarks.environment import pins
from benchmarks.measuring import job, medians, require_same_tokens, run
from benchmarks.report import Result
from tokenloom.store.dataset import storage_of

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERSATIONS = 100_000
# The peer needs generation markers. tokenloom gets the same template without them.
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% if m.role == 'assistant' %}"
    "«{{ m.content + '<|im_end|>' }}»{% else %}{{ m.content + '<|im_end|>' }}{% endif %}"
    "{{ '\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def paragraphs(bench: Bench) -> Iterator[str]:
    """The corpus's paragraphs of a message's length, without end."""
    prose = bench.source / "prose"
    corpus = Corpus(prose) if prose.is_dir() else bench.corpus
    parts = (part.strip() for text in corpus.texts() for part in text.split("\n\n"))
    return cycle(islice((part for part in parts if 40 < len(part) < 2000), 500_000))


def fetch_tokenizer() -> None:
    """Fill the Hub's cache, from which the peers read it."""
    for name in ("tokenizer.json", "tokenizer_config.json"):
        hf_hub_download(NAME, name)


def conversations(texts: Iterator[str]) -> Iterator[bytes]:
    """One to three exchanges each."""
    generator = random.Random(0)
    for _ in range(CONVERSATIONS):
        roles = ["user", "assistant"] * generator.randint(1, 3)
        yield to_line({"messages": [{"role": role, "content": next(texts)} for role in roles]})


def measure(bench: Bench) -> Iterator[Result]:
    counts = {}
    fetch_tokenizer()
    bench.compile_engine(NAME, "<|im_end|>")
    with bench.fresh_folder() as folder:
        (folder / "in").mkdir()
        lines = conversations(paragraphs(bench))
        size = (folder / "in/chat.jsonl").write_bytes(b"".join(lines))
        (folder / "plain").write_text(TEMPLATE.replace("«", "").replace("»", ""))
        marked = TEMPLATE.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")
        (folder / "marked").write_text(marked)

        def ours() -> float:
            with bench.fresh_folder() as out:
                seconds = run(
                    *(sys.executable, "-m", "tokenloom", "build", folder / "in", "--out", out),
                    *("--tokenizer", NAME, "--chat-template", folder / "plain"),
                    *("--workers", WORKERS),
                    env=bench.machine_code,
                ).seconds
                weights = storage_of(tl.open(out)).columns["weights"]
                counts["tokens"] = len(weights)
                counts["supervised"] = int((weights.read(0, len(weights)) > 0).sum())
            return CONVERSATIONS / seconds

        def theirs() -> float:
            with bench.fresh_folder() as out:
                arguments = folder / "in", NAME, folder / "marked", out, WORKERS
                done = job(bench.peers, "chat_datasets", *arguments)
            for key, count in counts.items():
                require_same_tokens("datasets", done.output[key], count)
            return CONVERSATIONS / done.seconds

        unit = "conversations/s"
        speeds = medians({"tokenloom": ours, "datasets": theirs}, bench.repeats, unit)
    peer = f"datasets {pins()['datasets']}", speeds["datasets"]
    yield Result("build, chat", unit, speeds["tokenloom"], peer, ("at least", 10))
    bench.notes.append(f"chat: {CONVERSATIONS:,} conversations, {size / 1e6:.0f} MB of JSON.")
