"""Text-and-image rows, as GPT-J made them from WIT: captions, padding, a separator, image codes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import tokenizers

from tokenloom.building.outputs.text import tokenizer_info
from tokenloom.core.arrays import Indices
from tokenloom.formats.importing import imported
from tokenloom.formats.tfrecord.example import Parser
from tokenloom.formats.tfrecord.framing import Records, read_records
from tokenloom.io.inputs import InputFile
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.storage import Storage
from tokenloom.tokenization.files import find_tokenizer
from tokenloom.tokenization.tokenizer import load_tokenizer

EOS, SEP, PAD = 50256, 50257, 50258
FIRST_CODE = PAD + 1
"""GPT-J begins one lower, where image code 0 is the padding."""
IMAGE_TOKENS, CODES, TEXT_TOKENS = 1024, 8192, 256
_FIELDS = (
    "context_page_description",
    "context_section_description",
    "caption_reference_description",
    "caption_alt_text_description",
    "caption_attribution_description",
)


@cache
def text_tokenizer() -> tokenizers.Tokenizer:
    engine = find_tokenizer("gpt2").engine
    engine.add_special_tokens(["<|sep|>", "<|pad|>"])
    return engine


def rows(block: Records, text_tokens: int, *, as_gptj: bool) -> Indices:
    """GPT-J also turns special-token text into control ids."""
    engine = text_tokenizer()
    engine.encode_special_tokens = not as_gptj
    made = np.full((len(block.payloads), text_tokens + IMAGE_TOKENS), PAD)
    for index, example in enumerate(Parser().examples(block)):
        texts, codes = _parts(example, block, index)
        if not as_gptj and not 0 <= codes.min() <= codes.max() < CODES:
            raise block.fault(index, f"an image code is not one of DALL·E's {CODES:,}.")
        encoded = engine.encode_batch_fast(texts, add_special_tokens=False)
        ids = [id_ for encoding in encoded for id_ in (EOS, *encoding.ids)][1 - text_tokens :]
        made[index, : len(ids)] = ids
        made[index, text_tokens - 1] = SEP
        made[index, text_tokens:] = codes + FIRST_CODE - as_gptj
    return made


def _parts(example: Mapping[str, Any], block: Records, index: int) -> tuple[list[str], Indices]:
    try:
        texts, codes = [example[name][0].decode() for name in _FIELDS], example["dalle"]
        if codes.dtype == np.int64 and len(codes) == IMAGE_TOKENS:
            return texts, codes
    except (KeyError, IndexError, AttributeError, UnicodeDecodeError):
        pass
    raise block.fault(index, 'not WIT: that has five UTF-8 descriptions, and 1,024 ids in "dalle".')


def _read(file: InputFile) -> Iterator[TokenBlock]:
    for block in read_records(file):
        ids = (made := rows(block, TEXT_TOKENS, as_gptj=False)).ravel()
        yield TokenBlock(ids, np.full(len(made), made.shape[1]), columns={"weights": ids != PAD})


def open_rows(location: str, files: Sequence[InputFile]) -> Storage:
    storage = imported(location, files, _read, kind="rows", also=["wit"])
    engine = tokenizers.Tokenizer.from_str(text_tokenizer().to_str())
    engine.add_special_tokens([f"<|image {code}|>" for code in range(CODES)])
    engine.enable_padding(pad_id=PAD)
    tokenizer = load_tokenizer(engine, eos=False)
    storage.adopt(tokenizer_info(tokenizer), tokenizer.definition)
    return storage
