import json
import os
import shutil
import subprocess
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import tokenloom as tl
from tests.support import build, cli, jsonl, put, require

MARKUP = "</span></p><script>document.title = 'ran'</script><img src=x> $a_b$ {{ 1 }} \x1b[2J é"
TEXTS = ["a" * 5, "é" * 20, MARKUP, ""]


@pytest.fixture
def data(tmp_path):
    put(tmp_path / "in/<b>x.jsonl", jsonl(TEXTS[:1]))
    put(tmp_path / "in/y.jsonl", jsonl(TEXTS[1:]))
    tokenizer = tl.train_tokenizer([], tmp_path / "t", base="bytes", quiet=True)
    return build(tmp_path / "in", tmp_path / "d", tokenizer=tokenizer)


def test_the_numbers_are_those_of_the_text(data, tmp_path):
    flags = "--json", "--seq-len", 16, "--objective", "holes", "--max-length", 3
    numbers = json.loads(cli("report", tmp_path / "d", *flags).stdout)
    lengths = [len(text.encode()) + 1 for text in TEXTS[:3]]
    assert numbers["ledger"]["dropped"] == {"empty": 1}
    edges = numbers["lengths"]["edges"]
    assert numbers["lengths"]["documents"] == [
        sum(low <= length < high for length in lengths) for low, high in pairwise(edges)
    ]
    uses = Counter("".join(TEXTS).encode())
    assert numbers["vocabulary"]["used"] == len(uses) + 1
    assert numbers["vocabulary"]["most_common"][0]["count"] == max(uses.values())
    assert numbers["by_file"][1] == {"file": "<b>x.jsonl", "tokens": 6, "bytes_per_token": 5 / 6}
    packings = {(row["packing"], row["overflow"]): row for row in numbers["packings"]}
    assert packings["best_fit", "truncate"]["lost_targets"] == sum(n - 17 for n in lengths[1:])
    rows = sum(-(-(length - 1) // 16) for length in lengths)
    assert packings["padded", "split"]["padding_share"] == pytest.approx(
        1 - (sum(lengths) - 3) / (16 * rows), abs=1e-4
    )
    assert len(numbers["hiding"]["lengths"]) == 4
    assert sum(numbers["hiding"]["lengths"]) == sum(numbers["hiding"]["positions"])
    shown = {"".join(piece["text"] for piece in s["pieces"]) for s in numbers["samples"]}
    assert shown == {f"{text}<|endoftext|>" for text in TEXTS[:3]}


def test_weights_and_features_without_a_tokenizer(tmp_path):
    documents = [
        {"ids": [1, 2, 3, n], "weights": [0, 0, 0, 1], "features": [n, 0]} for n in range(5)
    ]
    numbers = tl.report(tl.write(documents, tmp_path / "d"), tmp_path / "r.html", seq_len=2)
    assert (numbers["supervised_share"], numbers["features"]["0"]["quantiles"][3]) == (0.25, 2)
    page = (tmp_path / "r.html").read_text()
    assert (page.count("<svg"), page.count('class="on"')) == (4, 5)


@pytest.mark.slow
def test_in_chromium_the_page_is_whole_and_text_stays_text(data, tmp_path):
    require(browser := shutil.which("chromium"), "Chromium is not installed")
    tl.report(data, page := tmp_path / "r.html", seq_len=16, objective=tl.Masked())
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'browser'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>d: tokenloom report</title>" in dom and dom.count("<svg") == 5
    assert "&lt;b&gt;x.jsonl" in dom and "\x1b" not in dom
    assert not any(f"<{tag}" in dom for tag in ("script", "img", "b>", "link", "iframe"))


def test_objectives_need_no_tokens_of_their_own_and_their_options_need_them(tmp_path):
    data = tl.write([range(1, 101)], tmp_path / "d")
    hidden = tl.report(data, seq_len=100, objective=tl.Masked(probability=0.2))["hiding"]
    assert hidden["lengths"] == [0, 20 * hidden["rows"]]
    assert len(tl.report(data, seq_len=100, objective=tl.Holes())["hiding"]["lengths"]) == 9
    done = cli("report", tmp_path / "d", "--json", "--max-length", 3)
    assert done.returncode == 2 and "--max-length needs --objective holes" in done.stderr


@pytest.mark.parametrize("rows_kept", [0, 10**6])
def test_a_report_writes_no_plan_and_agrees_with_loaders_that_do(
    tmp_path, monkeypatch, limits, rows_kept
):
    limits(plan_group=1000, unsaved_rows_kept=rows_kept)
    generator = np.random.default_rng(0)
    lengths = generator.lognormal(3.5, 1, 3000).astype(int) + 1
    documents = [{"ids": [1] * n, "weights": generator.random(n) // 0.9} for n in lengths]
    data = tl.write(documents, tmp_path / "d")
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "cache"))
    numbers = tl.report(data, seq_len=32, objective=tl.Masked())
    assert not list((tmp_path / "cache").rglob("*"))
    kinds = {"best_fit": tl.BestFit, "padded": tl.Padded, "bucketed": tl.Bucketed}
    planned = [row for row in numbers["packings"] if row["packing"] in kinds]
    assert len(planned) == 5
    for row in planned:
        packing = kinds[row["packing"]](overflow=row["overflow"])
        summary = tl.Loader(data, seq_len=32, global_batch_size=32, packing=packing).summary()
        assert row["rows"] == summary["sources"]["default"]["rows_per_epoch"]
        assert row["padding_share"] == summary["padding_share"]


def test_attributes_are_described_and_their_text_stays_text(tmp_path):
    rows = [{"text": "a", "score": n / 4, "stars": n % 3, MARKUP[:60]: MARKUP} for n in range(41)]
    source = put(tmp_path / "a.jsonl", "\n".join(map(json.dumps, [*rows, {"text": "b"}])))
    data = build(source, tmp_path / "d", keep=["score", "stars", MARKUP[:60]])
    score, stars, odd = tl.report(data, tmp_path / "a.html")["attributes"].values()
    assert (score["missing"], score["mean"], score["histogram"]["documents"]) == (
        1,
        5,
        [1] * 39 + [2],
    )
    assert [tuple(row.values()) for row in stars["common"]] == [(0, 14), (1, 14), (2, 13)]
    assert odd["common"] == [{"value": MARKUP, "documents": 41}]
    page = (tmp_path / "a.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<img" not in page
