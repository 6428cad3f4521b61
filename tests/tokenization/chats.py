"""A tiny chat tokenizer that builds in milliseconds, and ways to read what a build learns."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tokenizers
import transformers

from tests.support import build, put
from tokenloom.store.dataset import storage_of

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ c.function.name }} {{ c.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
END = "<|im_end|>"
_SPECIAL = "im_start im_end start end message channel return call user assistant observation"


@cache
def tiny(think_is_special=False):
    """Bytes, with one merge that can span the border between a prompt and its completion."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: id_ for id_, token in enumerate([*alphabet, "Ġb"])}
    engine = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("Ġ", "b")]))
    engine.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    engine.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=engine, eos_token="</s>")
    tokenizer.add_tokens([f"<|{name}|>" for name in _SPECIAL.split()], special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=think_is_special)
    tokenizer.chat_template = CHATML
    return tokenizer


def trl_template(name):
    folder = Path(find_spec("trl").origin).parent / "chat_templates"
    return (folder / f"{name}.jinja").read_text()


def chat(*texts, **last):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return [*messages[:-1], messages[-1] | last]


def built(folder, records, template=None, tokenizer=None, **options):
    records = [{"messages": r} if isinstance(r, list) else r for r in records]
    path = put(folder / "a.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    if template:
        options["chat_template"] = put(folder / "t.jinja", template)
    return build(path, folder / "d", tokenizer=tokenizer or tiny(), **options)


def column(data, name):
    values = storage_of(data).columns[name]
    return values.read(0, len(values))


def marked(data):
    """Return each document as text, with « and » around what is learned."""
    weights = np.split(column(data, "weights") > 0, np.cumsum([len(ids) for ids in data])[:-1])
    texts = []
    for ids, learned in zip(data, weights, strict=True):
        cuts = np.flatnonzero(np.diff(learned)) + 1
        runs = map(tiny().decode, np.split(ids, cuts))
        texts.append("".join(f"«{run}»" if i % 2 else run for i, run in enumerate(runs)))
    return texts


def learned(data):
    return [[part.partition("»")[0] for part in text.split("«")[1:]] for text in marked(data)]
