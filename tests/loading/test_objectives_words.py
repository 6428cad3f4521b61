import json
from itertools import groupby

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import tokenloom as tl

TEXT = (
    "Tokenization's unbelievably counterintuitive: they'll pay $1234567.89 (approximately), "
    "wouldn't they?! snake_case_identifier=camelCaseName; Donaudampfschifffahrt, naïveté, "
    "“достопримечательность”, 你好，世界。ありがとう 😀😀 x86_64 Ελληνικά antidisestablishment"
)


@pytest.mark.parametrize(
    "name", ["bert-base-uncased", "gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "t5-small"]
)
def test_whole_words_are_those_of_the_tokenizer(tmp_path, name):
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    encoded = tokenizer.encode(TEXT)
    data = tl.write([encoded.ids], tmp_path / "d", tokenizer=name)
    masked = tl.Masked(probability=0.3, whole_words=True, mask_id=60_000)
    options = {"seq_len": len(encoded), "global_batch_size": 500, "objective": masked}
    batch = tl.Loader(data, **options).batch(0)
    chosen = batch["targets"] >= 0
    assert (np.where(chosen, batch["targets"], batch["input_ids"]) == encoded.ids).all()

    special = {id_ for id_, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    ordinary = np.flatnonzero([id_ not in special for id_ in encoded.ids]).tolist()
    assert np.flatnonzero(chosen.any(0)).tolist() == ordinary
    # Tokens are in one word if they are chosen in the same rows. An unknown token cuts a word.
    found = groupby(ordinary, lambda at: chosen[:, at].tobytes())
    wanted = groupby(ordinary, lambda at: (encoded.word_ids[at], at - ordinary.index(at)))
    found, wanted = ([list(word) for _, word in words] for words in (found, wanted))
    assert found == wanted

    assert chosen.sum(1).mean() == pytest.approx(0.3 * len(ordinary), abs=0.6)
    hidden = batch["input_ids"] == 60_000
    assert all((hidden[:, word] == hidden[:, word[:1]]).all() for word in found)
    assert hidden[chosen].mean() == pytest.approx(0.8, abs=0.03)


def test_a_word_ends_with_its_document_and_never_exceeds_the_cap(tmp_path):
    data = tl.write([list(b"abc"), list(b"def")], tmp_path / "d", tokenizer="bytes")

    def chosen(**options):
        masked = tl.Masked(whole_words=True, mask_id=300, **options)
        batch = tl.Loader(data, seq_len=6, global_batch_size=20, objective=masked).batch(0)
        return {bytes(row[row >= 0].tolist()) for row in batch["targets"]}

    assert chosen() == {b"abc", b"def"} and chosen(max_predictions=2) == {b""}


def test_whole_words_need_a_tokenizer(tmp_path):
    masked = tl.Masked(whole_words=True, mask_id=9, vocab_size=10)
    with pytest.raises(tl.Error, match="needs the data's tokenizer"):
        tl.Loader(tl.write([[1]], tmp_path), seq_len=6, global_batch_size=1, objective=masked)


def test_a_state_without_whole_words_is_as_earlier_releases_wrote_it(tmp_path):
    data = tl.write([list(b"abc")], tmp_path / "d", tokenizer="bytes")
    old, new = (
        tl.Loader(data, seq_len=6, global_batch_size=1, objective=tl.Masked(mask_id=9, **own))
        for own in ({}, {"whole_words": True})
    )
    state = old.state_dict(step=1)
    assert state["order_version"] == 1 and json.dumps(state["objective"]) == (
        '{"name": "masked", "probability": 0.15, "max_predictions": null, "fixed": false, '
        '"mask_id": 9, "spare_ids": [], "vocab_size": null}'
    )
    for loader, other in ((old, new), (new, old)):
        with pytest.raises(tl.Error, match="whole_words=True"):
            loader.load_state_dict(other.state_dict(step=1))
