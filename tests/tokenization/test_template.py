"""A chat template is found, and given its tokens, as `transformers` does it."""

import pytest
import transformers

from tests.support import put
from tests.tokenization.test_configuration import END, saved, single
from tokenloom.tokenization.chat.template import NoTemplate, find_template
from tokenloom.tokenization.files import TEMPLATE, TOOL_TEMPLATE, find_tokenizer

NAMES = ["bos_token", "eos_token", "unk_token", "eot_token", "image_token", "add_bos_token"]
NAMES += ["additional_special_tokens", "extra_special_tokens"]
ALL_NAMES = "".join(f"{{{{ {name} }}}}" for name in NAMES)
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
CONFIGS = {
    "a token of its own": (PLAIN | {"eot_token": "<e>", "add_bos_token": False}, {}),
    "named extra tokens": (PLAIN | {"extra_special_tokens": {"image_token": "<e>"}}, {}),
    "listed tokens": (PLAIN | {"additional_special_tokens": ["<e>"]}, {}),
    "the old file": (PLAIN, {"special_tokens_map": {"eot_token": {"content": "<e>"}}}),
    "the class's defaults": ({"tokenizer_class": "GPT2Tokenizer", "unk_token": None}, {}),
}


@pytest.mark.parametrize("case", CONFIGS)
def test_a_template_gets_the_named_tokens_that_transformers_gives_it(tmp_path, case):
    config, others = CONFIGS[case]
    saved(tmp_path, single(END, "<e>"), config | {"chat_template": ALL_NAMES}, **others)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path / "again")
    for source in (tmp_path, theirs, tmp_path / "again"):
        assert find_template(find_tokenizer(source), None, {}).tokens == theirs.special_tokens_map


@pytest.mark.parametrize("files", [[], [TEMPLATE], [TOOL_TEMPLATE], [TEMPLATE, TOOL_TEMPLATE]])
def test_the_template_for_tools_is_the_one_that_transformers_uses(tmp_path, files):
    listed = [{"name": name, "template": f"listed {name}"} for name in ("default", "tool_use")]
    saved(tmp_path, single(END) | {name: name for name in files}, PLAIN | {"chat_template": listed})
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for source in (tmp_path, theirs):
        sources = find_template(find_tokenizer(source), None, {}).sources
        assert sources.get("tool_use", sources["default"]) == theirs.get_chat_template(tools=[{}])


def test_a_missing_template_has_an_error_of_its_own(tmp_path):
    files = find_tokenizer(saved(tmp_path, single(END), PLAIN))
    for chosen in (None, put(tmp_path / "empty.jinja", "")):
        with pytest.raises(NoTemplate, match="has no chat template"):
            find_template(files, chosen, {})
