"""Recognise tokenizer files that `tokenizers` cannot read, and say how to convert them."""

import re
import shlex
from pathlib import Path

from tokenloom.core.errors import UsageError, wrap_os_errors

USUAL_NAMES = (
    "tekken.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tiktoken.model",
    "vocab.txt",
)
PATTERNS = ("tekken*.json", "*.model", "*.model.v*", "*.tiktoken")

# A protocol buffer whose first entry has a piece and a score.
_SENTENCEPIECE = re.compile(rb"\n.\n.{2,127}?\x15", re.DOTALL)
_TIKTOKEN = re.compile(rb"(\xef\xbb\xbf)?([A-Za-z0-9+/]+=* \d+\r?\n){2}")
_TEKKEN = re.compile(rb'"(token_bytes|default_num_special_tokens)"\s*:')
_LLAMAS = {128_000: "3", 200_000: "4"}
"""The Llama that has this many ranks."""


def refuse_foreign(path: Path, model: str | None = None) -> None:
    """Raise if the file is of a known other kind.

    `model` is the folder or Hub name that holds the file, if it has a configuration too.
    """
    with wrap_os_errors(path, "read"), path.open("rb") as file:
        head = file.read(4096)
        ranks = (head + file.read()).count(b" ") if _TIKTOKEN.match(head) else 0
    if ranks:
        raise _tiktoken(path, ranks)
    if _TEKKEN.search(head):
        code = (
            "from transformers.integrations.mistral import convert_tekken_tokenizer as c; "
            f"t = c({str(path)!r}); t.add_bos_token = True; t.save_pretrained('converted')"
        )
        raise _advice(path, "Mistral's Tekken tokenizer", "mistral-common", code)
    if _SENTENCEPIECE.match(head):
        raise _sentencepiece(path, model)
    if path.name == "vocab.txt":
        kind, source = ("Auto", model) if model else ("Bert", str(path.parent))
        then = "" if model else " It lowers case, unless you add do_lower_case=False."
        raise _advice(path, "a WordPiece vocabulary", "", _resave(f"{kind}Tokenizer", source), then)


def _sentencepiece(path: Path, model: str | None) -> UsageError:
    kind, packages = "a SentencePiece model", "sentencepiece protobuf"
    if model:
        # Some classes shift the ids, so they must convert. But Llama's, whose file has this name,
        # ranks merges by id and not by score, which gives runs of spaces wrong ids.
        loader = "TokenizersBackend" if path.name == "tokenizer.model" else "AutoTokenizer"
        return _advice(path, kind, packages, _resave(loader, model))
    code = (
        "import shutil, tempfile; from transformers import TokenizersBackend as T; "
        f"d = tempfile.mkdtemp(); shutil.copy({str(path)!r}, d + '/tokenizer.model'); "
        "T.from_pretrained(d).save_pretrained('converted')"
    )
    return _advice(path, kind, packages, code, " Choose a BOS too, if the model expects one.")


def _tiktoken(path: Path, ranks: int) -> UsageError:
    """Such a file lacks the pattern and the special tokens, so these must come from elsewhere."""
    if llama := _LLAMAS.get(ranks):
        kind, packages, then = f"a tiktoken file of Llama {llama}'s size", "llama-models", ""
        start = (
            f"from llama_models.llama{llama}.tokenizer import Tokenizer; "
            "e = Tokenizer(p).model; pattern, special = e._pat_str, e._special_tokens"
        )
        ends = ", bos_token='<|begin_of_text|>', eos_token='<|end_of_text|>', add_bos_token=True"
    else:
        kind, packages, ends = "a tiktoken file", "tiktoken", ""
        start = "import sys; pattern, *special = sys.argv[1:]"
        then = (
            " The file lacks two things, which you must add to the last line as arguments: the "
            "model's pattern, and then a special token for each id after the ranks."
        )
    code = (
        f"from pathlib import Path; p = Path({str(path)!r}); {start}; "
        "from transformers import TokenizersBackend as T; "
        "from transformers.convert_slow_tokenizer import TikTokenConverter as C; "
        "t = C(str(p), pattern, extra_special_tokens=special).converted(); "
        f"T(tokenizer_object=t{ends}).save_pretrained('converted')"
    )
    return _advice(path, kind, packages, code, then)


def _resave(kind: str, source: str) -> str:
    return (
        f"from transformers import {kind} as T; "
        f"T.from_pretrained({source!r}).save_pretrained('converted')"
    )


def _advice(path: Path, kind: str, packages: str, code: str, then: str = "") -> UsageError:
    quoted_code = shlex.quote(code) if re.search(r'["$`\\!]', code) else f'"{code}"'
    return UsageError(
        f"{path}: {kind}, not a tokenizer.json. These lines convert it into the folder "
        f'"converted", which you can give as the tokenizer.{then}\n'
        f"  pip install {f'-U transformers {packages}'.strip()}\n  python -c {quoted_code}"
    )
