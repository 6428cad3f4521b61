import json
import runpy

import tokenloom as tl
from tests.examples.support import EXAMPLES
from tests.sources.test_crawls import response
from tests.support import put

RIVERS = """The river rises in the hills to the north and flows through a wide valley of farms.
In spring the melting snow fills it to the brim, so that boats can reach the upper villages.
Fishermen have worked these waters for centuries, although their catch is smaller than it was.
A stone bridge with seven arches carries the old road across at the market town.
Visitors who would like a guided walk may write to ann@rivers.org before the end of May.
Further down, marshes give shelter to herons, otters and a great many dragonflies."""
GERMAN = """Der Fluss entspringt in den Hügeln im Norden und fließt durch ein weites Tal.
Im Frühling füllt ihn der schmelzende Schnee, sodass Boote die oberen Dörfer erreichen.
Seit Jahrhunderten arbeiten Fischer auf diesem Wasser, obwohl ihr Fang kleiner geworden ist."""


def web_page(text):
    paragraphs = "".join(f"<p>{line}</p>" for line in text.splitlines())
    return f"<html><meta charset=utf-8><body><article>{paragraphs}</article></body></html>".encode()


def test_the_recipe_keeps_one_good_english_page_of_a_crawl(tmp_path, monkeypatch, capsys):
    texts = [GERMAN, RIVERS, RIVERS.replace("dragonflies", "frogs"), RIVERS[:170]]
    crawl = put(tmp_path / "a.warc", b"".join(response(web_page(text)) for text in texts))
    flags = "--out", str(tmp_path / "d"), "--tokenizer", "bytes", "--seq-len", "32"
    monkeypatch.setattr("sys.argv", ["fineweb.py", str(crawl), *flags])
    runpy.run_path(EXAMPLES / "fineweb.py", run_name="__main__")
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert lines[0] == {"pages": 4, "english": 3, "kept": 1} and lines[-1]["shape"] == [8, 32]
    kept = tl.open(tmp_path / "d/kept")
    assert kept.text(0) == RIVERS.replace("ann@rivers.org", "email@example.com")
    assert kept.dropped()["reason"].to_pylist() == ["near duplicate", "few-words"]
