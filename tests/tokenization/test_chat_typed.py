"""Values as people type them, or as tables export them, mean what clean ones do."""

import pytest

from tokenloom.tokenization.chat.messages import BadConversation, parse_flag, parse_message
from tokenloom.tokenization.chat.preferences import is_bare_text


def test_spaces_around_a_role_do_not_count():
    assert parse_message({"role": " User ", "content": "a"}) == {"role": "user", "content": "a"}


@pytest.mark.parametrize(
    ("key", "text", "weight"),
    [("weight", "0", 0), ("weight", " 0.5", 0.5), ("train", "FALSE", 0), ("masked", "1", 0)],
)
def test_a_loss_flag_may_be_text(key, text, weight):
    assert parse_flag({"role": "assistant", "content": "a", key: text}).weight == weight


@pytest.mark.parametrize("text", ["NaN", "-1", "0,5", "null", "1e999"])
def test_a_text_that_is_no_weight_is_refused(text):
    with pytest.raises(BadConversation, match="not a number from 0 up"):
        parse_flag({"role": "assistant", "content": "a", "weight": text})


def test_a_null_prompt_leaves_a_pair_of_texts_without_a_template():
    assert is_bare_text({"prompt": None, "chosen": "It is blue.", "rejected": "It is red."})
