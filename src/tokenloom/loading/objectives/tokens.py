"""What objectives read from the data's tokenizer."""

from collections.abc import Iterable
from typing import Any

import msgspec

from tokenloom.core.errors import UsageError, whole_number
from tokenloom.loading.corpus import Corpus

_MOST_IDS = 1 << 24


class _ListedToken(msgspec.Struct):
    id: int
    content: str


class _ListedModel(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]
    type: str = ""
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None


class TokenList(msgspec.Struct):
    """The parts of a `tokenizer.json` that name its tokens and cut its words."""

    model: _ListedModel
    added_tokens: list[_ListedToken] = []
    pre_tokenizer: Any = None

    @classmethod
    def of(cls, definition: str) -> "TokenList":
        return msgspec.json.decode(definition, type=cls)

    def by_id(self) -> dict[int, str]:
        vocab = self.model.vocab
        if isinstance(vocab, dict):
            found = dict(zip(vocab.values(), vocab, strict=True))
        else:
            found = {id_: text for id_, (text, _) in enumerate(vocab)}
        return found | {token.id: token.content for token in self.added_tokens}


def definition_of(corpus: Corpus) -> str | None:
    """Return the text of a `tokenizer.json`. All sources of a loader agree on their ids."""
    return next(filter(None, (storage.definition() for storage in corpus.stores)), None)


def special_ids(corpus: Corpus) -> dict[str, int]:
    return corpus.tokenizer.special if corpus.tokenizer else {}


def ordinary_among(ids: Iterable[int], corpus: Corpus) -> list[int]:
    """Return those of the ids that text can become: in the vocabulary, and not special."""
    if not (tokenizer := corpus.tokenizer):
        return []
    special = set(tokenizer.special.values())
    return [id_ for id_ in ids if id_ < tokenizer.vocab_size and id_ not in special]


def all_ids(corpus: Corpus) -> dict[str, int]:
    """Map every token to its id. This parses the tokenizer, so try `special_ids` first."""
    definition = definition_of(corpus)
    tokens = TokenList.of(definition).by_id() if definition else {}
    return dict(zip(tokens.values(), tokens, strict=True))


def eos_of(corpus: Corpus) -> int | None:
    """Return the id that ends each document, if one is known."""
    known = [storage.eos_id for storage in corpus.present.values()]
    known.append(corpus.tokenizer.eos_id if corpus.tokenizer else None)
    return next((id_ for id_ in known if id_ is not None), None)


def checked_id(name: str, given: object) -> int:
    """Check an id that an option gives. It may lie past the vocabulary, for a model that grew."""
    if (id_ := whole_number(name, given, minimum=0)) >= _MOST_IDS:
        raise UsageError(f"{name} is {id_}, which is larger than any vocabulary.")
    return id_
