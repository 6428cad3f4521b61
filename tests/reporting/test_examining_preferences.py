import json

import pytest

import tokenloom as tl
from tests.support import EOS, cli


def side(prompt, answer):
    ids = [*prompt.encode(), *answer.encode(), EOS]
    return {"ids": ids, "weights": [0] * len(prompt) + [1] * (len(answer) + 1)}


def pair(prompt, chosen, rejected):
    a, b = side(prompt, chosen), side(prompt, rejected)
    return {key: a[key] + b[key] for key in a} | {"chosen_length": len(a["ids"])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preferences")
    pairs = [pair(f"Q{n:02}:", "yes indeed", "no") for n in range(24)]
    pairs += [pair("Q24:", "ab", "ab"), pair("Q25:", "ab", "ac"), pair("Q26:", "a", "abc")]
    tl.write(pairs, folder / "pairs", tokenizer="bytes")
    labelled = (side(f"Q{n:02}:", "yes" if n else "no") | {"label": n > 0} for n in range(25))
    tl.write(labelled, folder / "labelled", tokenizer="bytes")
    return folder


def findings(data):
    return {found["name"]: found for found in tl.check(data)["findings"]}


def test_check_finds_identical_sides_length_bias_and_unbalanced_labels(folder):
    found = findings(folder / "pairs")
    assert {name: f["count"] for name, f in found.items()} == {
        "identical sides": 1,
        "length bias": 24,
    }
    assert found["identical sides"]["examples"][0]["document"] == 24
    assert "chosen answer is longer in 24 of the 25" in found["length bias"]["examples"][0]["text"]
    (unbalanced,) = findings(folder / "labelled").values()
    assert unbalanced["examples"][0]["text"] == "train: 24 of 25 completions are good"
    with pytest.raises(tl.Error, match="holds pairs and"):
        tl.check(folder / "pairs", against=folder / "labelled")


def test_check_judges_each_side_by_itself(tmp_path):
    silent, endless = pair("a", "b", "c"), pair("d", "e", "f")
    silent["weights"][3:], endless["weights"][2] = [0, 0, 0], 0
    found = findings(tl.write([pair("g", "h", "i"), silent, endless], tmp_path, tokenizer="bytes"))
    documents = {name: [e["document"] for e in f["examples"]] for name, f in found.items()}
    assert documents == {"nothing to learn": [1], "missing EOS": [2]}


def test_a_report_measures_sides_and_labels(folder, tmp_path):
    numbers = tl.report(folder / "pairs", tmp_path / "pairs.html", seq_len=14)
    assert (numbers["lengths"]["longest"], sum(numbers["lengths"]["documents"])) == (15, 54)
    assert {(row["rows"], row["lost_targets"]) for row in numbers["packings"]} == {(27, 0)}
    assert [numbers["preferences"][name]["longer"] for name in ("chosen", "rejected")] == [24, 1]
    assert ", rejected:" in (tmp_path / "pairs.html").read_text()
    short = tl.report(folder / "pairs", seq_len=13)["packings"][:3]
    assert [(row["rows"], row["lost_targets"]) for row in short] == [(3, 336), (27, 24), (27, 0)]
    numbers = tl.report(folder / "labelled", tmp_path / "labelled.html")
    assert numbers["preferences"]["bad"] == {"mean_targets": 3, "completions": 1}
    assert ", good:" in (tmp_path / "labelled.html").read_text()
    with pytest.raises(tl.Error, match="Leave out objective"):
        tl.report(folder / "pairs", objective=tl.Masked())


def test_show_prints_both_sides_and_the_label(folder):
    lines = cli("show", folder / "pairs", 0).stdout.splitlines()
    assert lines[1::2] == ["--- chosen, 15 tokens", "--- rejected, 7 tokens"]
    assert lines[2].startswith("Q00:⟦yes indeed")
    assert lines[4].startswith("Q00:⟦no")
    entry = json.loads(cli("show", folder / "pairs", 0, "--json").stdout)
    assert entry["rejected"]["ids"] == side("Q00:", "no")["ids"]
    assert "label 0 (bad)" in cli("show", folder / "labelled", 0).stdout
    assert "preferences (pairs)" in cli("info", folder / "pairs").stdout
    names_and_texts = tl.open(folder / "pairs").text(0).splitlines()
    assert [line[:6] for line in names_and_texts] == ["chosen", "Q00:ye", "reject", "Q00:no"]


def test_trace_prints_each_side_as_it_was_cut_and_the_label(folder, tmp_path):
    def trace(name, *flags):
        packing = tl.Padded(overflow="truncate_left")
        options = {"seq_len": 8, "global_batch_size": 2, "shuffle": "none", "packing": packing}
        state = tl.Loader(tl.open(folder / name), **options).state_dict(step=1)
        (tmp_path / "state.json").write_text(json.dumps(state))
        return cli("trace", tmp_path / "state.json", "--step", 0, *flags).stdout

    spans = map(json.loads, trace("pairs", "--row", 1, "--json").splitlines())
    assert [(s["side"], s["text"]) for s in spans] == [
        ("chosen", "s indeed"),
        ("rejected", "Q01:no"),
    ]
    assert "row 0, rejected: default document 0" in trace("pairs")
    assert "label 0 (bad)" in trace("labelled", "--row", 0)
