"""Language identification, and fastText classifiers that the real library trains."""

import re
import shutil
import sys

import fasttext
import pycld2
import pytest

import tokenloom as tl
from tests.curation.filter_pages import web_pages
from tests.support import cli, put
from tokenloom.core.records import Texts
from tokenloom.curation.filters import COMPUTED

SAYINGS = {
    "en": "The weather was fine this morning, so we walked along the river to the old market.",
    "de": "Heute Morgen war das Wetter schön, also gingen wir am Fluss entlang zum alten Markt.",
    "fr": "Il faisait beau ce matin, alors nous avons longé la rivière jusqu'au vieux marché.",
    "ru": "Сегодня утром была хорошая погода, поэтому мы пошли вдоль реки к старому рынку.",
    "he": "מזג האוויר היה יפה הבוקר, אז הלכנו לאורך הנהר אל השוק הישן של העיר.",
    "zh": "今天早上天氣很好，所以我們沿著河邊走到了那個舊市場，買了許多東西。",
    "ja": "今朝は天気がよかったので、川に沿って古い市場まで歩きました。",
}
TEXTS = ["buy cheap pills now", "dear friend\nsee you", "", "cheap </s> dear friend see you"]


def identify(texts):
    found = COMPUTED["language"].measure.measure(Texts.from_strings(texts))
    return list(zip(found["language"].tolist(), found["language_score"].tolist(), strict=True))


def test_languages_have_their_iso_codes_and_pass_the_threshold_of_fineweb():
    found = identify(SAYINGS.values())
    assert [language for language, _ in found] == list(SAYINGS)
    assert all(0.65 <= score <= 1 for _, score in found)


def test_a_page_in_two_languages_falls_below_the_threshold():
    [(language, score)] = identify([(SAYINGS["en"] + "\n") * 12 + (SAYINGS["de"] + "\n") * 9])
    assert language == "en"
    assert 0.45 < score < 0.65


def test_text_in_no_known_language_is_undetermined():
    assert identify(["", "12 34 !?", "ᚠᚢᚦᚨᚱᚲ ᚷᚹᚺᚾᛁᛃ " * 9]) == [("und", 0)] * 3


def test_no_character_makes_identification_fail():
    codes = [*range(0xD800), *range(0xE000, 0x110000)]
    texts = ["".join(map(chr, codes[at : at + 8000])) for at in range(0, len(codes), 8000)]
    for language, score in identify([*texts, "a" + "é" * 20_000]):
        assert re.fullmatch("[a-z]{2,3}", language)
        assert 0 <= score <= 1
    text = SAYINGS["en"] + "\0\x1b\x85\uffff"
    with pytest.raises(pycld2.error):
        pycld2.detect(text)
    assert identify([text])[0][0] == "en"


def test_the_pages_of_english_c4_are_english(fixtures):
    found = identify(list(web_pages(fixtures))[:300])
    assert sum(language == "en" and score >= 0.65 for language, score in found) >= 294


def train(path, spam="buy cheap pills now", labels=0, **options):
    lines = f"__label__spam {spam}\n__label__ham dear friend see you\n" * 50
    lines += "".join(f"__label__{number} word{number}\n" for number in range(labels))
    source = str(put(path.with_suffix(".txt"), lines))
    model = fasttext.train_supervised(source, dim=4, lr=1, thread=1, verbose=0, **options)
    model.save_model(str(path))
    return model


def spam_scores(model):
    lines = ["buy cheap pills now", "dear friend see you", "", "cheap dear friend see you"]
    found = [dict(zip(*model.predict(line, k=-1), strict=True)) for line in lines]
    return pytest.approx([scores.get("__label__spam", 0) for scores in found], abs=1e-4)


@pytest.fixture
def data(tmp_path):
    return tl.write(
        [list(text.encode()) for text in TEXTS if text], tmp_path / "d", tokenizer="bytes"
    )


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_a_score_is_the_probability_that_fasttext_gives_the_whole_text(tmp_path, loss):
    model = train(tmp_path / "m.bin", loss=loss)
    for label in ("spam", "__label__spam"):
        scores = tl.FastText(tmp_path / "m.bin", label)(TEXTS)
        assert scores == spam_scores(model)
        assert 1 >= scores[0] > 0.5 > scores[1] >= 0


@pytest.mark.parametrize(("qout", "qnorm"), [(False, False), (True, False), (True, True)])
def test_quantized_models_load(tmp_path, qout, qnorm):
    model = train(tmp_path / "m.bin", labels=256)
    model.quantize(qout=qout, qnorm=qnorm)
    model.save_model(str(tmp_path / "m.ftz"))
    assert tl.FastText(tmp_path / "m.ftz", "spam")(TEXTS) == spam_scores(model)


def test_another_model_or_label_is_scored_again_and_a_moved_model_is_not(data, tmp_path, capsys):
    def annotate(path, label):
        found = tl.annotate(tmp_path / "d", "score", tl.FastText(tmp_path / path, label))
        chosen = found.where("score > 0.5")
        return "scored 1 of 1" in capsys.readouterr().err, chosen.text(0)

    train(tmp_path / "m.bin")
    assert annotate("m.bin", "spam") == (True, TEXTS[0])
    shutil.copy(tmp_path / "m.bin", tmp_path / "moved.bin")
    assert annotate("moved.bin", "spam") == (False, TEXTS[0])
    assert annotate("moved.bin", "ham") == (True, TEXTS[1])
    train(tmp_path / "moved.bin", spam="other words")
    assert annotate("moved.bin", "ham")[0]


def test_the_command_scores_with_a_model(data, tmp_path):
    train(tmp_path / "m.bin")
    command = ("annotate", tmp_path / "d", "spam", "--fasttext", tmp_path / "m.bin")
    assert "--fasttext and --label go together" in cli(*command).stderr
    cli(*command, "--label", "spam")
    assert [ids.tolist() for ids in tl.open(tmp_path / "d").where("spam > 0.5")] == [
        data[0].tolist()
    ]


def test_a_wrong_file_or_label_is_named(tmp_path):
    train(path := tmp_path / "m.bin")
    whole = path.read_bytes()
    with pytest.raises(tl.Error, match=r"m\.bin.*ham.*spam"):
        tl.FastText(path, "hq")
    for size in (70, 120, len(whole) - 60, len(whole) - 1):
        with pytest.raises(tl.Error, match="cut off"):
            tl.FastText(put(path, whole[:size]), "spam")
    for content in ("", "version https://git-lfs.github.com/spec/v1\n"):
        with pytest.raises(tl.Error, match="is no fastText model"):
            tl.FastText(put(path, content), "spam")
    with pytest.raises(tl.Error, match=r"absent\.bin: cannot read"):
        tl.FastText(tmp_path / "absent.bin", "spam")
    source = str(path.with_suffix(".txt"))
    vectors = fasttext.train_unsupervised(source, dim=4, bucket=9, epoch=1, thread=1, verbose=0)
    vectors.save_model(str(path))
    with pytest.raises(tl.Error, match="holds word vectors"):
        tl.FastText(path, "spam")


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    train(tmp_path / "m.bin")
    monkeypatch.setitem(sys.modules, "fasttext", None)
    monkeypatch.setitem(sys.modules, "pycld2", None)
    with pytest.raises(tl.Error, match=r"tokenloom\[fasttext]"):
        tl.FastText(tmp_path / "m.bin", "spam")
    with pytest.raises(tl.Error, match=r"tokenloom\[language]"):
        identify(["text"])
