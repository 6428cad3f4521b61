"""Files read for their conversations, and the advice for those that have no text."""

import csv
import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import tokenloom as tl
from tests.support import build, put
from tokenloom.core.records import Block
from tokenloom.core.spelling import shell_spelling
from tokenloom.sources.discovery import find_files
from tokenloom.sources.options import BLOCK, ReadOptions
from tokenloom.sources.reading import Reader

FIELDS = ("messages", "prompt", "completion", "label", "text")
CHAT = [{"role": "user", "content": "a b"}, {"role": "assistant", "content": "c d"}]
FORMATS = ["jsonl", "csv", "parquet", "arrow", "stream.arrow", "db"]


def write(folder, suffix, rows, table="t"):
    path, names = folder / f"a.{suffix}", list(rows[0])
    if suffix == "jsonl":
        put(path, "".join(json.dumps(row) + "\n" for row in rows))
    elif suffix == "csv":
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows([names, *(row.values() for row in rows)])
    elif suffix == "db":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"CREATE TABLE {table} ({', '.join(names)})")
            insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})"
            database.executemany(insert, [list(row.values()) for row in rows])
    elif suffix == "stream.arrow":
        data = pa.Table.from_pylist(rows)
        with pa.ipc.new_stream(path, data.schema) as writer:
            writer.write_table(data)
    else:
        save = pq.write_table if suffix == "parquet" else feather.write_feather
        save(pa.Table.from_pylist(rows), path)
    return path


def blocks_of(path, fields=FIELDS, **options):
    reading = ReadOptions(fields=fields, needs_text=False, **options)
    [file] = find_files([str(path)], reading, avoid=str(path.parent / "out")).files
    return list(Reader(reading).read(file, 0, 0, file.size))


def read(path, **options):
    block = Block.join(blocks_of(path, **options))
    return block.fields, [bad.message for bad in block.counts.bad]


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "stream.arrow", "db"])
def test_a_column_that_is_not_read_keeps_its_name(tmp_path, suffix):
    rows = [
        {"id": 1, "prompt": "a", "completion": "b"},
        {"id": 2, "prompt": "c", "completion": None},
    ]
    assert read(write(tmp_path, suffix, rows)) == ([row | {"id": ...} for row in rows], [])


@pytest.mark.parametrize("in_outline", [False, True])
def test_a_huge_json_record_keeps_its_names_and_its_label(tmp_path, in_outline):
    row = {"prompt": "a", "completion": "b", "label": False, "scores": "x" * (BLOCK + 1)}
    path = write(tmp_path, "jsonl", [row])
    assert read(path, in_outline=in_outline) == ([row | {"scores": ...}], [])


def test_a_broken_line_among_conversations_spoils_only_itself(tmp_path):
    line = json.dumps({"messages": CHAT})
    block = Block.join(blocks_of(put(tmp_path / "a.jsonl", f"{line}\n\n{line}{line}\n{line}\n")))
    assert (block.numbers, block.fields) == ([1, 4], [{"messages": CHAT}] * 2)
    assert [(bad.record, bad.reason) for bad in block.counts.bad] == [(3, "broken JSON")]


@pytest.mark.parametrize(
    "content",
    [
        'prompt,completion,kind\n"a, b",c,text\n',
        "My export\n\nprompt;completion;kind\na, b;c;text\n",
        "sep=;\r\n Prompt;COMPLETION ;kind\r\na, b;c;text\r\n",
        'prompt, completion, kind\n"a, b", c, text\n',
        ',prompt,completion,kind\n0,"a, b",c,text\n',
        "prompt\tcompletion\tkind\na, b\tc\ttext\n",
    ],
)
def test_a_header_is_found_by_the_fields_of_a_conversation(tmp_path, content):
    expected = [{"prompt": b"a, b", "completion": b"c", "kind": b"text"}]
    assert read(put(tmp_path / "a.csv", content)) == (expected, [])


@pytest.mark.parametrize("header", ["prompt,prompt,completion", "Prompt,PROMPT,completion"])
def test_two_columns_of_one_name_are_refused(tmp_path, header):
    path = put(tmp_path / "a.csv", f"{header}\na,b,c\n")
    assert read(path) == ([], ['two columns are named "prompt". Rename one.'])


def test_invalid_bytes_spoil_a_row_only_in_a_column_that_is_needed(tmp_path):
    records, bad = read(put(tmp_path / "a.csv", b"prompt,completion,by\na,b,\xe9\n\xe9,c,d\n"))
    assert records == [{"prompt": b"a", "completion": b"b", "by": ...}]
    assert len(bad) == 1 and "UTF-8" in bad[0]


@pytest.mark.parametrize("suffix", ["csv", "db"])
def test_a_record_in_the_text_column_is_merged_over_the_other_columns(tmp_path, suffix):
    cell = json.dumps({"messages": CHAT, "id": 7, "text": None})
    [record], _ = read(write(tmp_path, suffix, [{"id": "1", "by": "me", "text": cell}]))
    assert (record["messages"], record["id"]) == (CHAT, 7)
    assert record.keys() == {"messages", "id", "by", "text"} and record["text"] is not None


def test_a_table_of_conversations_comes_in_blocks_of_bounded_size(tmp_path):
    rows = [{"prompt": "a" * (BLOCK // 10), "completion": "b"}] * 30
    assert list(map(len, blocks_of(write(tmp_path, "csv", rows)))) == [10, 10, 10]


def test_of_several_tables_the_one_with_conversations_is_read(tmp_path):
    write(tmp_path, "db", [{"name": "x"}], table="users")
    path = write(tmp_path, "db", [{"Prompt": "a", "completion": "b"}], table="one")
    assert read(path) == ([{"prompt": "a", "completion": "b"}], [])
    write(tmp_path, "db", [{"prompt": "c", "completion": "d"}], table="two")
    assert "TABLE.COLUMN" in read(path)[1][0]
    named = (*FIELDS, "two.prompt", "two.completion")
    assert read(path, fields=named) == ([{"two.prompt": "c", "two.completion": "d"}], [])


def test_a_column_of_the_json_type_comes_as_json_text(tmp_path):
    column = pa.array([json.dumps(CHAT)], pa.json_())
    pq.write_table(pa.table({"messages": column}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ([{"messages": json.dumps(CHAT)}], [])


def advice_for(folder, suffix, row):
    with shell_spelling(), pytest.raises(tl.Error) as caught:
        build(write(folder, suffix, [row]), folder / "out", kind="text")
    return str(caught.value).replace(" t.", " ")


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"id": "7", "problem": "Add 2 and 2", "solution": "4"}, "problem solution"),
        ({"Context": "I am sad", "Response": "Why so?"}, "Context Response"),
        ({"message": "Hello there", "reply": "Hi you"}, "message reply"),
        ({"userQuery": "Who is it?", "botReply": "Me", "reply_count": "3"}, "userQuery botReply"),
        ({"problem": "a b", "solution": "c d", "output": "e f"}, "problem NAME"),
    ],
)
def test_a_prompt_is_never_advised_without_its_reply(tmp_path, suffix, row, expected):
    message = advice_for(tmp_path, suffix, row)
    assert "--prompt-field {} --completion-field {}".format(*expected.split()) in message
    assert "--text-field" not in message


def test_a_reply_that_is_not_text_is_not_left_out(tmp_path):
    message = advice_for(tmp_path, "jsonl", {"problem": "Add 2 and 2", "answer": 4})
    assert "--map" in message and "--text-field" not in message


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("value", [json.dumps({"a": "b c"}), repr(CHAT), json.dumps(["a b", "c"])])
def test_a_column_of_json_is_never_advised_as_text(tmp_path, suffix, value):
    message = advice_for(tmp_path, suffix, {"id": "1", "content": value})
    assert "--map" in message and "--text-field" not in message


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_column_of_messages_is_advised(tmp_path, suffix):
    row = {"title": "A chat", "dialog": json.dumps(CHAT)}
    assert "Pass --text-field dialog." in advice_for(tmp_path, suffix, row)


def test_fields_that_only_describe_a_document_do_not_make_it_a_prompt(tmp_path):
    row = {"user": "bob", "body": "A long post", "target": "news"}
    assert "Pass --text-field body." in advice_for(tmp_path, "jsonl", row)
