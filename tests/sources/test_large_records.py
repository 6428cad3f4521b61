"""Input that is large once it is read. Lowered limits reach the same code with a few kB."""

import json
import random
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import tokenloom as tl
from tests.limits import limited
from tests.support import (
    build,
    contents,
    jsonl,
    put,
    python,
    real_texts,
    reference_ids,
    rejects_of,
    texts_of,
)
from tokenloom.io.zstd import zstd
from tokenloom.sources.readers import arrow
from tokenloom.sources.readers.arrow_sizes import row_sizes

TEMPLATE = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
CHAT = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
SMALL = {"large_bytes": 1000, "json_piece": 50, "utf8_piece": 64, "block_bytes": 128}
LONG = "".join(random.Random(0).choices('ab é中😀"\\\t\x01', k=70_000))
TEXTS = ["one", LONG, "two", LONG[::-1], LONG[:900], "three"]


def write_database(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE pages (text)")
        database.executemany("INSERT INTO pages VALUES (?)", zip(TEXTS))


def write_arrow(column):
    return lambda path: feather.write_feather(pa.table({"text": column}), path)


def as_dat(text):
    return b"%016d%b" % (len(text.encode()), text.encode())


FILES = {
    "escaped.jsonl": (lambda path: put(path, jsonl(TEXTS)), {}),
    "bare.json": (lambda path: put(path, json.dumps(TEXTS, ensure_ascii=False, indent=1)), {}),
    "inner.jsonl": (
        lambda path: put(path, jsonl([{"b": text} for text in TEXTS], "a")),
        {"text_field": "a.b"},
    ),
    "lines.txt": (lambda path: put(path, "\r\n".join(TEXTS)), {"split_on": "line"}),
    "gaps.txt": (lambda path: put(path, "\r\n \r\n".join(TEXTS)), {"split_on": "blank-line"}),
    "marks.txt": (lambda path: put(path, "#".join(TEXTS)), {"split_on": "#"}),
    "a.dat": (lambda path: put(path, b"".join(map(as_dat, TEXTS))), {}),
    "a.db": (write_database, {}),
    "a.parquet": (lambda path: pq.write_table(pa.table({"text": TEXTS}), path), {}),
    "dictionary.arrow": (write_arrow(pa.array(TEXTS).dictionary_encode()), {}),
    "views.arrow": (write_arrow(pa.array(TEXTS, pa.string_view())), {}),
    "runs.arrow": (write_arrow(pa.RunEndEncodedArray.from_arrays(range(1, 7), TEXTS)), {}),
}


@pytest.mark.parametrize("name", FILES)
def test_large_documents_are_stored_as_they_would_be_if_they_were_small(tmp_path, name):
    write, options = FILES[name]
    write(source := tmp_path / name)
    build(source, tmp_path / "whole", **options)
    with limited(**SMALL):
        assert texts_of(build(source, tmp_path / "pieces", **options)) == TEXTS
    assert contents(tmp_path / "pieces") == contents(tmp_path / "whole")


def test_large_documents_keep_their_order_and_split_on_several_cores(tmp_path):
    source = put(tmp_path / "a.jsonl", jsonl(TEXTS))
    build(source, tmp_path / "whole", val_fraction=0.5)
    with limited(**SMALL, worker_seconds=1e-9):
        build(source, tmp_path / "pieces", val_fraction=0.5, workers=2)
    assert contents(tmp_path / "pieces") == contents(tmp_path / "whole")


def test_large_documents_pass_through_cleaned_text_unchanged(tmp_path):
    source = put(tmp_path / "a.jsonl", jsonl(TEXTS * 2))
    tl.clean(source, tmp_path / "whole", quiet=True)
    with limited(**SMALL):
        tl.clean(source, tmp_path / "pieces", quiet=True)
        data = build(tmp_path / "pieces", tmp_path / "d")
    assert contents(tmp_path / "pieces") == contents(tmp_path / "whole")
    assert (texts_of(data), data.origin(3)) == (TEXTS * 2, tl.Origin("a.jsonl", 4))


def test_a_text_that_is_decoded_in_pieces_gets_the_ids_of_the_whole(tmp_path, limits):
    text = "😀 中 ".join(real_texts())[:60_000]
    limits(large_bytes=1000, utf8_piece=10_001, uncut_text=4096, text_piece=2048, max_uncut=16_384)
    source = put(tmp_path / "a.jsonl", jsonl([text, "a" * 25_000]))
    data = build(source, tmp_path / "d", tokenizer="gpt2", bos=5, on_error="skip")
    assert [ids.tolist() for ids in data] == [[5, *reference_ids("gpt2", [text])[0], 50256]]
    assert [entry["reason"] for entry in rejects_of(tmp_path / "d")] == ["unbroken text"]


def test_invalid_utf8_in_a_later_piece_is_reported_on_its_own_line(tmp_path, limits):
    limits(**SMALL)
    source = put(tmp_path / "a.txt", "é😀\n".encode() * 500 + b"\xff\n")
    with pytest.raises(tl.Error, match=r"line 501: not valid UTF-8 \(byte 0xff\)"):
        build(source, tmp_path / "d")


def test_large_records_are_read_as_leniently_as_small_ones(tmp_path, limits):
    limits(json_piece=50)
    pad = [[]] * 200
    records = [
        {"text": "strict", "m": pad},
        {"text": "with NaN", "m": [float("nan"), pad]},
        {"Text": "another case", "m": pad},
        {"text": ["a", "list"], "m": pad},
        {"text": "\ud83d", "m": pad},
    ]
    source = put(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)))
    data = build(source, tmp_path / "d", on_error="skip")
    assert texts_of(data) == ["strict", "with NaN", "another case", "a\n\nlist"]
    assert [(r["record"], r["reason"]) for r in rejects_of(tmp_path / "d")] == [
        (5, "lone surrogate")
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("field", ["messages", "own"])
def test_a_large_first_record_still_shows_that_it_is_a_conversation(tmp_path, limits, name, field):
    limits(**SMALL)
    record = {field: [turn | {"scores": [0.5] * 200} for turn in CHAT], "m": [1] * 200}
    if name == "a.jsonl":
        put(tmp_path / name, json.dumps(record))
    else:
        pq.write_table(pa.Table.from_pylist([record]), tmp_path / name)
    options = {"chat_template": put(tmp_path / "t.jinja", TEMPLATE)}
    options |= {"text_field": field} if field == "own" else {}
    data = build(tmp_path / name, tmp_path / "d", **options)
    assert [ids.tolist() for ids in data] == [[97, 256, 98, 256]]


def test_lack_of_memory_stops_the_build_and_makes_no_record_bad(tmp_path):
    source = put(tmp_path / "a.jsonl", jsonl(["one"]))
    with pytest.raises(tl.Error, match=r"a\.jsonl: ran out of memory"):
        build(source, tmp_path / "d", clean=lambda text: text * 2**60, on_error="skip")


def repeated(indices, values):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), pa.array(values))


ROW = "ab " * 10_000
SKEWED = ["x"] * 2000 + [ROW] * 300
PARQUET = {
    "a dictionary": (["x", ROW] * 300, {}),
    "a dictionary with unused entries": (repeated([0] * 300, [ROW, *map(str, range(999))]), {}),
    "a dictionary, with long rows last": (SKEWED, {"data_page_version": "2.0"}),
    "shared prefixes": (SKEWED, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    "plain pages": (SKEWED, {"use_dictionary": False, "write_batch_size": 8, "data_page_size": 99}),
    "lists": ([[ROW, ROW]] * 150, {}),
}


@pytest.mark.parametrize("few", [0, 1 << 20])
@pytest.mark.parametrize("case", PARQUET)
def test_parquet_is_decoded_by_bytes_whatever_its_encoding(
    tmp_path, limits, monkeypatch, case, few
):
    values, options = PARQUET[case]
    table = pa.table({"text": values})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False, **options)
    limits(batch_bytes=2 << 20, few_indices=few)
    sizes, blocks = [], arrow.Columns.blocks

    def measured(self, batch, *arguments):
        sizes.append(batch.nbytes)
        return blocks(self, batch, *arguments)

    monkeypatch.setattr(arrow.Columns, "blocks", measured)
    data = build(tmp_path / "a.parquet", tmp_path / "d")
    rows = table["text"].to_pylist()
    assert max(sizes) < 2.5 * 2**20 and len(sizes) < max(200, len(rows) / 2)
    assert data.num_tokens == sum(len("\n\n".join(r) if case == "lists" else r) + 1 for r in rows)


WORDS = ["", "a" * 1000, None, "b" * 3000]
LISTS = [[word, word] for word in WORDS]


@pytest.mark.parametrize(
    ("array", "times"),
    [
        (pa.array(WORDS), 1),
        (pa.array(WORDS, pa.large_binary()), 1),
        (pa.array(WORDS, pa.string_view()), 1),
        (pa.array(WORDS).dictionary_encode(), 1),
        (pa.RunEndEncodedArray.from_arrays([1, 2, 3, 4], WORDS), 1),
        (pa.array([{"a": word, "b": word} for word in WORDS]), 2),
        (pa.array([[("k", word)] for word in WORDS], pa.map_(pa.string(), pa.string())), 1),
        (pa.array(LISTS), 2),
        (pa.array(LISTS, pa.list_(pa.string(), 2)), 2),
        (pa.array(LISTS, pa.large_list_view(pa.string())), 2),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_a_rows_size_is_that_of_the_text_it_stands_for(array, times):
    assert (row_sizes(array[1:]) // 1000).tolist() == [times, 0, 3 * times]


PEAK = """
import resource, sys, tokenloom as tl
resource.setrlimit(resource.RLIMIT_AS, [2_900_000 << 10] * 2)
source, out, command = sys.argv[1:]
if command == "clean":
    tl.clean(source, out, workers=1)
else:
    tl.build(source, out, tokenizer="bytes", workers=1)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
MEGABYTE_ROWS = pa.table({"text": repeated([0] * 400, ["ab " * 350_000])})
HEAVY = {
    "rows.parquet": lambda path: pq.write_table(MEGABYTE_ROWS, path, store_schema=False),
    "rows.arrow": lambda path: feather.write_feather(MEGABYTE_ROWS, path),
    "metadata.jsonl": lambda path: put(
        path, zstd.compress(b'{"text":"a","m":[%b[]]}\n"b"\n' % (b"[]," * 10**7))
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HEAVY)
def test_a_small_file_that_stands_for_much_more_takes_little_memory(tmp_path, name):
    HEAVY[name](tmp_path / name)
    done = python(PEAK, tmp_path / name, tmp_path / "d", "clean" if "rows" in name else "build")
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 300_000
