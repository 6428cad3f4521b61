"""Every format gives the same texts. The files are written by the real libraries."""

import bz2
import csv
import gzip
import io
import json
import lzma
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenloom as tl
from tests.support import (
    build,
    contents,
    jsonl,
    ledger_of,
    manifest_of,
    origins_of,
    put,
    rejects_of,
    tar,
    texts_of,
    zipped,
)
from tokenloom.core.records import Place
from tokenloom.io.zstd import zstd
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.readers.json import _read_values
from tokenloom.sources.streams import ByteStream

TEXTS = ["plain", 'a, "b";\tc', "two\r\nlines\n", " é中😀 ", "\\", "]},{[", "x" * 200_000]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]


def delimited(delimiter, rows=None):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(rows or [["id", "text"], *enumerate(TEXTS)])
    return file.getvalue().encode()


def parquet(table, **options):
    pq.write_table(pa.table(table), file := io.BytesIO(), **options)
    return file.getvalue()


def arrow(opener, table=None):
    table = pa.table(table or {"text": TEXTS})
    with opener(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    return file.getvalue()


def database(**tables):
    with closing(sqlite3.connect(":memory:")) as connection:
        for table, (names, *rows) in tables.items():
            connection.execute(f'CREATE TABLE "{table}" ({", ".join(names)})')
            marks = ",".join("?" * len(names))
            connection.executemany(f'INSERT INTO "{table}" VALUES ({marks})', rows)
        return connection.serialize()


FILES = {
    "a.jsonl": jsonl(TEXTS),
    "array.json": json.dumps(RECORDS).encode(),
    "indented.json": json.dumps(RECORDS, indent=2, ensure_ascii=False).encode(),
    "strings.json": json.dumps(TEXTS).encode(),
    "array.jsonl": json.dumps(RECORDS, indent=1).encode("utf-16"),
    "objects.json": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
    "a.dat": b"".join(b"%016d%b" % (len(text.encode()), text.encode()) for text in TEXTS),
    "a.csv": delimited(","),
    "semicolons.CSV": delimited(";"),
    "a.tsv": delimited("\t"),
    "a.parquet": parquet({"id": range(7), "Text": TEXTS}, row_group_size=2),
    "dictionary.parquet": parquet({"text": pa.array(TEXTS).dictionary_encode()}),
    "binary.parquet": parquet({"text": [text.encode() for text in TEXTS]}),
    "lists.parquet": parquet({"text": [[text] for text in TEXTS]}),
    "a.feather": arrow(pa.ipc.new_file),
    "a.arrow": arrow(pa.ipc.new_stream, {"text": pa.array(TEXTS, pa.large_string())}),
    "views.arrow": arrow(pa.ipc.new_stream, {"text": pa.array(TEXTS, pa.string_view())}),
    "a.sqlite": database(notes=[["id", "TEXT"], *enumerate(TEXTS)], other=[["x"], [1]]),
    "a.tar": tar({f"{number}.c": text for number, text in enumerate(TEXTS)}),
    "a.zip": zipped({f"d/{number}": text for number, text in enumerate(TEXTS)}),
}
WRAPPERS = {
    "plain": lambda name, data: (name, data),
    "gzip, unnamed": lambda name, data: (name, gzip.compress(data, 1)),
    "bzip2": lambda name, data: (f"{name}.bz2", bz2.compress(data, 1)),
    "xz": lambda name, data: (f"{name}.XZ", lzma.compress(data, preset=0)),
    "zstd frames": lambda n, d: (f"{n}.zst", zstd.compress(d[:99]) + zstd.compress(d[99:])),
    "in a tar": lambda name, data: ("b.tgz", gzip.compress(tar({name: data}), 1)),
    "in a zip": lambda name, data: ("b.zip", zipped({name: data})),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_in_every_wrapper_gives_the_same_texts(tmp_path, name):
    for number, wrap in enumerate(WRAPPERS.values()):
        wrapped, data = wrap(name, FILES[name])
        put(tmp_path / "in" / str(number) / wrapped, data)
    assert texts_of(build(tmp_path / "in", tmp_path / "d")) == TEXTS * len(WRAPPERS)


@pytest.mark.parametrize(
    "name", ["a.jsonl", "array.json", "a.parquet", "a.arrow", "a.tar", "a.zip"]
)
def test_a_name_that_says_nothing_leaves_it_to_the_content(tmp_path, name):
    put(tmp_path / "in" / "part-0.gz", gzip.compress(FILES[name]))
    assert texts_of(build(tmp_path / "in", tmp_path / "d")) == TEXTS


def test_format_overrides_the_name_also_inside_an_archive(tmp_path):
    put(tmp_path / "in" / "a.log", FILES["a.csv"])
    put(tmp_path / "in" / "b.tar", tar({"b.txt": FILES["a.csv"]}))
    assert texts_of(build(tmp_path / "in", tmp_path / "d", format="csv")) == TEXTS * 2


# Cut text can look whole, so those formats are left out.
@pytest.mark.parametrize("name", [n for n in FILES if not n.lower().endswith(("csv", "tsv"))])
def test_a_cut_file_is_never_taken_for_a_whole_one(tmp_path, name):
    data = FILES[name].rstrip(b"\0") if name == "a.tar" else FILES[name]
    for size in (10, 600, len(data) // 2, len(data) - 8):
        source = put(tmp_path / name, data[:size])
        with pytest.raises(tl.Error, match=name):
            build(source, tmp_path / "d")
        assert not (tmp_path / "d" / "manifest.json").exists()


@pytest.mark.parametrize("name", FILES)
def test_damage_anywhere_gives_a_result_or_an_error_of_ours(tmp_path, name):
    data = FILES[name].replace(b"x" * 200_000, b"x") if name.endswith("json") else FILES[name]
    for number in range(25):
        damaged = bytearray(data)
        damaged[(number * 37 % 700 * (1 if number % 2 else -1)) % len(data)] ^= 0x55
        put(tmp_path / "in" / f"{number:02}{name}", damaged)
    put(tmp_path / "in" / "z.txt", "last")
    data = build(tmp_path / "in", tmp_path / "d", on_error="skip")
    assert data.text(-1) == "last"


@pytest.mark.parametrize(
    ("name", "data", "message", "reason"),
    [
        (
            "a.json",
            '[{"text": "a"},\n{"x": "b"},\n"c"]',
            "item 2: from line 2: no",
            "missing field",
        ),
        ("a.json", '["a",\n\n b,\n"c"]', r"item 2: broken JSON \(.* line 3\)", "broken JSON"),
        ("a.jsonl", '["x"]\n"a"\n"c"', "line 1: the record is a list", "not text"),
        (
            "a.csv",
            "id,text\n1,a\n2,b,b\n3,c\n",
            "line 3: 3 fields, but the header has 2",
            "broken row",
        ),
        ("a.csv", 'id,text\n1,a\n2,"b"b\n3,c\n', "line 3: a quote", "broken row"),
        ("a.csv", b"id,text\n1,a\n2,\xe9\n\xe9,c\n", "line 3: .*encoding=", "invalid UTF-8"),
        ("a.parquet", parquet({"text": ["a", None, "c"]}), 'row 2: "text" is null', "not text"),
        (
            "a.arrow",
            arrow(pa.ipc.new_stream, {"text": pa.array([b"a", b"\xff", b"c"]).view(pa.string())}),
            "row 2: not valid UTF-8",
            "invalid UTF-8",
        ),
        ("a.db", database(t=[["text"], ["a"], [7], ["c"]]), "t, row 2: .* a number", "not text"),
        ("a.dat", b"%016da%016d\xff%016dc" % (1, 1, 1), "record 2: not valid", "invalid UTF-8"),
        (
            "a.tar",
            tar({"1": "a", "2": b"\n\xff", "3": "c"}),
            "2, line 2: not valid",
            "invalid UTF-8",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_record_stops_the_build_or_is_listed(tmp_path, name, data, message, reason):
    source = put(tmp_path / name, data)
    with pytest.raises(tl.Error, match=f"{name}, {message}"):
        build(source, tmp_path / "d")
    assert texts_of(build(source, tmp_path / "d", on_error="skip")) == ["a", "c"]
    assert ledger_of(tmp_path / "d") == (3, 2, {reason: 1})
    assert [(r["file"], r["reason"]) for r in rejects_of(tmp_path / "d")] == [(name, reason)]


JSON = st.recursive(
    st.text('"\\[]{},a\n', max_size=6) | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('"\\', max_size=2), inner),
    max_leaves=5,
)


@given(
    st.lists(st.tuples(st.text('"\\[]{},é ', max_size=8), JSON)), st.integers(1, 9), st.booleans()
)
def test_json_is_cut_into_records_wherever_blocks_end(records, block, array):
    records = [{"meta": meta, "text": text} for text, meta in records]
    dumped = json.dumps(records) if array else "".join(json.dumps(r, indent=1) for r in records)
    stream = ByteStream(io.BytesIO(dumped.encode()).read)
    stream.read_some = lambda size=block, read=stream.read_some: read(size)
    blocks = _read_values(stream, Place(0), ReadOptions(), array=array)
    assert [text for part in blocks for text in part.texts.strings()] == [
        r["text"] for r in records
    ]


@pytest.mark.parametrize(
    "data",
    [
        "\ufeffID;Text\r\n1;a, b\r\n\r\n;\r\n2;é",
        'sep=;\nid; TEXT ;\n1;"a, b";\n2;é;\n',
        'Export of 3 May\n\nText\nid,text\n1,"a, b"\n2,é\n',
        'id,text\r1,"a, b"\r2,é\r',
        'id,text\n1,"a, b"\n\ufeffid,text\n2,é\n',
        "text\na, b\né\n",
        "id\ttext\r\n1\ta, b\r\n2\té\r\n".encode("utf-16"),
        "id|text\n1|a, b\n2|é\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_texts_of_a_clean_one(tmp_path, data):
    assert texts_of(build(put(tmp_path / "a.csv", data), tmp_path / "d")) == ["a, b", "é"]


def test_a_tsv_from_a_script_keeps_its_quotes(tmp_path):
    source = put(tmp_path / "a.tsv", 'id\ttext\n1\t"Hi," she said\n2\t"open\n3\tshut"\n')
    assert texts_of(build(source, tmp_path / "d")) == ['"Hi," she said', '"open', 'shut"']
    source = put(tmp_path / "a.tsv", 'id\ttext\n1\t"Hi"\n')
    assert texts_of(build(source, tmp_path / "d", format="unquoted-tsv")) == ['"Hi"']


def test_a_rows_record_is_the_line_on_which_it_starts(tmp_path):
    data = build(put(tmp_path / "a.csv", 'A title\nid,text\n1,"a\nb"\n\n2,c\n'), tmp_path / "d")
    assert origins_of(data) == [("a.csv", 3), ("a.csv", 6)]
    assert ledger_of(tmp_path / "d") == (3, 2, {"above the header": 1})
    assert csv.field_size_limit() == 131072


@pytest.mark.parametrize(
    ("name", "data", "field"),
    [
        ("a.csv", "id;body\n1;hi\n", "body"),
        ("a.parquet", parquet({"n": [1], "doc": [{"n": 1, "body": "hi"}]}), "doc.body"),
        ("a.arrow", arrow(pa.ipc.new_stream, {"doc": [{"body": "hi"}]}), "doc.body"),
        ("a.db", database(notes=[["body"], ["hi"]]), "notes.body"),
    ],
    ids=["csv", "parquet", "arrow", "sqlite"],
)
def test_a_missing_column_is_named_with_the_option_that_works(tmp_path, name, data, field):
    with pytest.raises(tl.Error, match=f'no "text" column .* Pass text_field=.{field}.'):
        build(put(tmp_path / name, data), tmp_path / "d")
    assert texts_of(build(tmp_path / name, tmp_path / "d", text_field=field)) == ["hi"]


def test_benchpress_databases_give_their_good_files(tmp_path):
    columns = ["id", "repo_name", "size", "content"]
    dump = database(main_files=[columns, ["9", "r", "1", "a"]], other_files=[columns, [*"8r1b"]])
    put(tmp_path / "in" / "bq.db", dump)
    rows = [["text", "preprocessing_succeeded"], ["error: no", 0], ["c", 1]]
    put(tmp_path / "in" / "preprocessed.db", database(preprocessed_contentfiles=rows))
    data = build(tmp_path / "in", tmp_path / "d")
    assert texts_of(data) == ["a", "c"]
    assert data.origin(0) == tl.Origin("bq.db", 1, "main_files")
    assert ledger_of(tmp_path / "d") == (3, 2, {"preprocessing failed": 1})
    assert manifest_of(tmp_path / "d")["files"]["examples"] == ["bq.db/other_files"]
    other = build(tmp_path / "in" / "bq.db", tmp_path / "d", text_field="other_files.content")
    assert texts_of(other) == ["b"]


def test_a_database_that_is_ambiguous_or_being_written_is_refused(tmp_path):
    source = put(tmp_path / "a?#.db", database(a=[["text"], ["x"]], b=[["text"], ["y"]]))
    with pytest.raises(tl.Error, match=r"text_field=.a\.text."):
        build(source, tmp_path / "d")
    with closing(sqlite3.connect(source)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; INSERT INTO a VALUES ('z')")
        with pytest.raises(tl.Error, match=r"rows are still in a.#\.db-wal"):
            build(source, tmp_path / "d", text_field="a.text")
    assert texts_of(build(source, tmp_path / "d", text_field="a.text")) == ["x", "z"]


def test_a_folder_saved_by_datasets_gives_its_rows(tmp_path):
    put(tmp_path / "in" / "data-00000-of-00001.arrow", FILES["a.arrow"])
    for name in ("dataset_info.json", "state.json"):
        put(tmp_path / "in" / name, "{}")
    with pytest.warns(UserWarning, match="does not list"):
        assert texts_of(build(tmp_path / "in", tmp_path / "d")) == TEXTS


def test_a_large_parquet_file_is_cut_at_row_groups_and_keeps_its_row_numbers(tmp_path, limits):
    limits(group_bytes=1000, range_bytes=3000)
    texts = [None if number == 700 else f"row {number}" for number in range(1, 1001)]
    source = put(tmp_path / "a.parquet", parquet({"text": texts}, row_group_size=64))
    with pytest.raises(tl.Error, match="row 700:"):
        build(source, tmp_path / "1")
    for workers in (1, 2):
        data = build(source, tmp_path / str(workers), workers=workers, on_error="skip")
    assert len(manifest_of(tmp_path / "2")["units"]) > 3
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert [f"row {record}" for _, record in origins_of(data)] == texts_of(data)
    assert texts_of(data) == list(filter(None, texts))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", "id,type,content\n1,text,Hello\n2,image,foo\n", "text_field=.content."),
        ("a.tsv", 'id\ttext\n1\t"It begins\n2\tit ends."\n', "format=.unquoted-tsv."),
        ("a.csv", 'id,text\n1,"open\n2,b\n3,"q"\n', "line 2: .* runs to line 4"),
        ("a.jsonl.gz", "", "it is empty"),
        ("a.txt.gz", "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 3\n", "LFS"),
    ],
)
def test_what_could_be_misread_is_named(tmp_path, name, data, message):
    with pytest.raises(tl.Error, match=message):
        build(put(tmp_path / name, data), tmp_path / "d")


def test_a_space_after_each_comma_is_not_text(tmp_path):
    path = put(tmp_path / "a.csv", 'id, text\n1, "a, b"\n2, c\n')
    assert texts_of(build(path, tmp_path / "d")) == ["a, b", "c"]


def test_a_typed_line_end_in_a_marker_is_one_and_an_unused_marker_warns(tmp_path):
    path = put(tmp_path / "a.txt", "a\n<end>\nb")
    assert texts_of(build(path, tmp_path / "d", split_on="<end>\\n")) == ["a\n", "b"]
    with pytest.warns(UserWarning, match="cut no file"):
        build(path, tmp_path / "d", split_on="<END>")


def test_a_file_added_to_cleaned_text_is_reported(tmp_path):
    cleaned = tl.clean(put(tmp_path / "a.txt", "a"), tmp_path / "c", quiet=True)
    put(cleaned / "extra.txt", "b")
    build(cleaned, tmp_path / "d")
    assert json.loads((tmp_path / "d/manifest.json").read_text())["files"]["examples"] == [
        "extra.txt"
    ]


@pytest.mark.parametrize(
    ("name", "content", "advised"),
    [
        ("a.csv", "id,tag,story\n1,a,Once upon a time\n", "story"),
        ("a.csv", "id,score,date\n1,0.5,2024-01-31\n", "NAME"),
        ("a.jsonl", '{"id": 1, "score": 0.5}\n', "NAME"),
    ],
)
def test_the_advice_for_a_missing_field_names_none_that_holds_numbers(
    tmp_path, name, content, advised
):
    with pytest.raises(tl.Error, match=f"Pass text_field=.?{advised}"):
        build(put(tmp_path / name, content), tmp_path / "d")
