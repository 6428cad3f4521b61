"""Text-and-image rows, as GPT-J made them from WIT: captions, padding, a separator, image codes."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import tokenizers

from tokenloom.building.outputs.text import tokenizer_info
from tokenloom.core.arrays import Indices
from tokenloom.formats.importing import import_files
from tokenloom.formats.tfrecord.example import Example, ExampleParser
from tokenloom.formats.tfrecord.framing import TFRecordBlock, read_records
from tokenloom.io.inputs import InputFile
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.storage import Storage
from tokenloom.tokenization.files import find_tokenizer
from tokenloom.tokenization.tokenizer import load_tokenizer

EOS, SEP, PAD = 50256, 50257, 50258
FIRST_CODE = PAD + 1
"""The id of image code 0. GPT-J starts one lower, so that its code 0 is also the padding."""
IMAGE_TOKENS, CODES, TEXT_TOKENS = 1024, 8192, 256
FIELDS = (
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


def rows(block: TFRecordBlock, text_tokens: int, *, as_gptj: bool) -> Indices:
    """Return a row for each record. `as_gptj` copies GPT-J's code offset and special tokens."""
    engine = text_tokenizer()
    engine.encode_special_tokens = not as_gptj  # GPT-J reads "<|sep|>" in a caption as that id
    made = np.full((len(block.payloads), text_tokens + IMAGE_TOKENS), PAD)
    for index, example in enumerate(ExampleParser().examples(block)):
        texts, codes = _texts_and_codes(example, block, index)
        if not as_gptj and not 0 <= codes.min() <= codes.max() < CODES:
            raise block.error(index, f"an image code is not one of DALL·E's {CODES:,}.")
        encoded = engine.encode_batch_fast(texts, add_special_tokens=False)
        ids = [id_ for encoding in encoded for id_ in (EOS, *encoding.ids)][1 - text_tokens :]
        made[index, : len(ids)] = ids
        made[index, text_tokens - 1] = SEP
        made[index, text_tokens:] = codes + (PAD if as_gptj else FIRST_CODE)
    return made


def _texts_and_codes(
    example: Example, block: TFRecordBlock, index: int
) -> tuple[list[str], Indices]:
    try:
        texts, codes = [example[name][0].decode() for name in FIELDS], example["dalle"]
        if codes.dtype == np.int64 and len(codes) == IMAGE_TOKENS:
            return texts, codes
    except (KeyError, IndexError, AttributeError, UnicodeDecodeError):
        pass
    raise block.error(index, 'not WIT: that has five UTF-8 descriptions, and 1,024 ids in "dalle".')


def _read(file: InputFile) -> Iterator[TokenBlock]:
    for block in read_records(file):
        ids = (made := rows(block, TEXT_TOKENS, as_gptj=False)).ravel()
        yield TokenBlock(ids, np.full(len(made), made.shape[1]), columns={"weights": ids != PAD})


def open_rows(location: str, files: Sequence[InputFile]) -> Storage:
    storage = import_files(location, files, _read, kind="rows", extra_key=["wit"])
    engine = tokenizers.Tokenizer.from_str(text_tokenizer().to_str())
    engine.add_special_tokens([f"<|image {code}|>" for code in range(CODES)])
    engine.enable_padding(pad_id=PAD)
    tokenizer = load_tokenizer(engine, eos=False)
    storage.adopt(tokenizer_info(tokenizer), tokenizer.definition)
    return storage
