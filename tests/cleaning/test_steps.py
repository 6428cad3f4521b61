import json

import pytest

import tokenloom as tl
from tests.support import (
    build,
    cli,
    contents,
    jsonl,
    ledger_of,
    manifest_of,
    origins_of,
    put,
    rejects_of,
    tar,
    texts_of,
)
from tokenloom.io.zstd import zstd


def cleaned(tmp_path, texts, clean, **options):
    source = put(tmp_path / "a.jsonl", jsonl(texts))
    return texts_of(build(source, tmp_path / "d", clean=clean, **options))


@pytest.mark.parametrize(
    ("step", "text", "expected"),
    [
        ("ftfy", "cafÃ© ½", "café 1⁄2"),
        ("ftfy=nfc", "cafÃ© ½", "café ½"),
        ("normalize", "e\u0301½", "é½"),
        ("normalize=NFKD", "é²", "e\u03012"),
        ("strip-trailing-whitespace", " a \t\nb \r\n \nc ", " a\nb\r\n\nc"),
        ("collapse-blank-lines", "a\n\n \n\nb\r\n\r\n\r\nc\n\nd", "a\n\nb\r\n\r\nc\n\nd"),
        ("collapse-spaces", "a   b\t\tc  ", "a b\t\tc "),
        (
            "wikitext",
            ' = = Life = = \n A 3 @.@ 5 m ( 11 ft ) " sea @-@ dog " , Bob \'s . \n',
            ' == Life ==\nA 3.5 m (11 ft) "sea-dog", Bob\'s.\n',
        ),
    ],
)
def test_each_step_does_what_its_name_says(tmp_path, step, text, expected):
    assert cleaned(tmp_path, [text], step) == [expected]


def test_steps_run_in_order_and_every_document_is_accounted_for(tmp_path):
    def step(text):
        if text.startswith("spam"):
            return tl.Reject("spam")
        if text.startswith("ham"):
            raise tl.Reject("ham")
        return (part for part in text.split("|") if part != "gone\n.")

    texts = ["", "a\nb|c\nd\ne||f", "spam", "ham", "gone\n.", "a\n     b", "a\nbcdefghij", "a\n\nb"]
    steps = [step, "min-lines=2", "collapse-spaces", "min-chars=4"]
    assert cleaned(tmp_path, texts, steps, min_tokens=6, max_tokens=11) == ["c\nd\ne"]
    reasons = ["spam", "ham", "nothing left by step", "too few lines", "too few characters"]
    dropped = dict.fromkeys([*reasons, "too many tokens"], 1) | {"empty": 2, "too few tokens": 2}
    assert ledger_of(tmp_path / "d") == (11, 1, dropped)
    assert manifest_of(tmp_path / "d")["ledger"]["added"] == 3
    assert origins_of(tl.open(tmp_path / "d")) == [("a.jsonl", 2)]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda text: text if text != "b" else 1 / 0, "raised ZeroDivisionError"),
        (lambda text: text if text != "b" else None, "gave NoneType, but must return text"),
        (lambda text: text.replace("b", "\ud800"), "gave text with a lone surrogate"),
    ],
)
def test_a_step_that_fails_names_the_record(tmp_path, step, message):
    with pytest.raises(tl.Error, match=f"a.jsonl, record 2: the cleaning step <lambda> {message}"):
        cleaned(tmp_path, "abc", step)
    assert cleaned(tmp_path, "abc", step, on_error="skip") == ["a", "c"]
    assert rejects_of(tmp_path / "d")[0]["record"] == 2


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("ftyf", 'Did you mean "ftfy"'),
        ("min-lines", "min-lines=3"),
        ("normalize=NF", "NFKC"),
        ("wikitext=1", "takes no value"),
        ([3], "a name or a callable"),
    ],
)
def test_a_wrong_step_is_refused_before_any_work(tmp_path, step, message):
    with pytest.raises(tl.Error, match=message):
        cleaned(tmp_path, "a", step)
    assert not (tmp_path / "d").exists()


def test_a_closure_runs_in_workers_with_the_same_result(tmp_path, limits):
    limits(worker_seconds=1e-9)
    source, suffix = put(tmp_path / "a.jsonl", jsonl(["cafÃ©", "b"])), "!"
    for workers in (1, 2):
        steps = ["ftfy", lambda text: [text, text + suffix]]
        data = build(source, tmp_path / str(workers), clean=steps, workers=workers)
    assert texts_of(data) == ["café", "café!", "b", "b!"]
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_building_from_cleaned_text_equals_cleaning_while_building(tmp_path, limits):
    limits(group_bytes=100, range_bytes=400)
    put(tmp_path / "in" / "a.jsonl", jsonl(f"cafÃ© {'x' * (n % 5)}" for n in range(90)))
    put(tmp_path / "in" / "b.tar", tar({"x.txt": "", "y.txt": "â€œquotedâ€\x9d"}))
    steps = ["ftfy", "min-chars=7"]
    folder = tl.clean(tmp_path / "in", tmp_path / "c", clean=steps, workers=2, quiet=True)
    direct, staged = (
        build(tmp_path / "in", tmp_path / "1", clean=steps),
        build(folder, tmp_path / "2"),
    )
    assert texts_of(staged) == texts_of(direct)
    assert [*map(staged.origin, range(len(staged)))] == [*map(direct.origin, range(len(direct)))]
    parts = sorted(folder.rglob("*.jsonl.zst"))
    lines = [line for part in parts for line in zstd.decompress(part.read_bytes()).splitlines()]
    assert len(parts) > 3
    assert [json.loads(line)["text"] for line in lines] == texts_of(direct)
    assert json.loads(lines[-1]) == {
        "text": '"quoted"',
        "file": "b.tar",
        "record": 2,
        "member": "y.txt",
    }


def test_cleaning_again_reuses_units_and_leaves_no_stale_text(tmp_path):
    source, out = put(tmp_path / "a.txt", "a  b"), tmp_path / "c"

    def units(*steps):
        return json.loads(cli("clean", source, "--out", out, "--json", *steps).stdout)["units"]

    assert units()["built"] == 1
    assert units("--clean", "collapse-spaces")["built"] == 1
    assert units("--clean", "collapse-spaces")["built"] == 0
    assert texts_of(build(out / "*.zst", tmp_path / "d")) == ["a b"]
    with pytest.raises(tl.Error, match="holds cleaned text"):
        build(source, out)
    (out / "cleaned.json").unlink()
    with pytest.raises(tl.Error, match="has not finished"):
        build(out, tmp_path / "d")
