"""A block has its texts as one buffer, and the fields that were asked for."""

import json
import pickle
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv, feather

import tokenloom as tl
from tests.support import build, put, reference, rejects_of, texts_of
from tokenloom.core.records import Block, Texts
from tokenloom.sources.discovery import find_files
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.reading import Reader

RECORDS = [{"text": "é中", "url": "a"}, {"text": "", "url": "b"}, {"text": "two", "url": "c"}]
TEMPLATE = "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"


def write_database(table, path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE pages (text, url)")
        database.executemany("INSERT INTO pages VALUES (:text, :url)", table.to_pylist())


WRITERS = {
    "jsonl": lambda table, path: put(path, "\n".join(map(json.dumps, table.to_pylist()))),
    "json": lambda table, path: put(path, json.dumps(table.to_pylist(), indent=1)),
    "parquet": pq.write_table,
    "arrow": feather.write_feather,
    "csv": csv.write_csv,
    "db": write_database,
}


@pytest.mark.parametrize("extension", WRITERS)
@pytest.mark.parametrize("fields", [(), ("url", "absent")])
def test_a_block_has_one_buffer_and_the_fields_asked_for(tmp_path, extension, fields):
    WRITERS[extension](pa.Table.from_pylist(RECORDS), path := tmp_path / f"a.{extension}")
    options = ReadOptions(fields=fields)
    (file,) = find_files([str(path)], options, avoid="out").files
    block = Block.join(list(Reader(options).read(file, 0, 0, file.size)))
    assert (block.texts.data, block.texts.offsets.tolist()) == ("é中two".encode(), [0, 5, 5, 8])
    urls = [b"a", b"b", b"c"] if extension == "csv" else ["a", "b", "c"]  # a cell has no type yet
    assert [record["url"] for record in block.fields] == (urls if fields else [])


@pytest.mark.parametrize("tokenizer", ["bytes", "gpt2"])
def test_a_build_without_steps_makes_no_strings_of_its_blocks(tmp_path, monkeypatch, tokenizer):
    sizes, strings = [], Texts.strings
    monkeypatch.setattr(Texts, "strings", lambda texts: sizes.append(len(texts)) or strings(texts))
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    data = build(tmp_path / "a.parquet", tmp_path / "d", tokenizer=tokenizer)
    assert [data.text(0), data.text(1)] == ["é中", "two"]
    assert sizes == [1]  # the sample that is compared with the reference


def test_whether_a_record_is_taken_does_not_depend_on_its_neighbours(tmp_path):
    source = put(tmp_path / "a.jsonl", b'{"text": "a"}\n\n{"text": "z", "unused": "\xe9"}\n')
    assert texts_of(build(source, tmp_path / "d")) == ["a", "z"]


def test_deeply_nested_fields_reach_a_worker():
    nested = json.loads("[" * 700 + "]" * 700)
    assert pickle.loads(pickle.dumps(Block(fields=[nested]))).fields == [nested]


def test_conversations_may_be_json_in_a_column_of_text(tmp_path):
    rows = [json.dumps({"prompt": "a", "completion": "b"}), "not JSON"]
    csv.write_csv(pa.table({"text": rows}), tmp_path / "a.csv")
    options = {"kind": "conversations", "chat_template": put(tmp_path / "t", TEMPLATE)}
    data = build(tmp_path / "a.csv", tmp_path / "d", on_error="skip", **options)
    assert data[0].tolist() == [97, 256, 98, 256]
    assert [(bad["record"], bad["reason"]) for bad in rejects_of(tmp_path / "d")] == [
        (3, "broken JSON")
    ]


def test_a_tokenizer_trained_on_dialogues_learns_only_their_words(tmp_path):
    source = put(tmp_path / "a.tsv", "0.0 hello EOS 0.0 hi there\t1.0 how are you\n" * 50)
    folder = tl.train_tokenizer(source, tmp_path / "t", format="dialogpt", quiet=True)
    vocabulary = reference(str(folder / "tokenizer.json")).get_vocab(with_added_tokens=False)
    learned = "".join(token for token, id_ in vocabulary.items() if id_ >= 264)
    assert "Ġthere" in vocabulary and set(learned) <= set("Ġhello hi there how are you")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_without_a_mark_is_read_or_refused_and_never_garbled(tmp_path, encoding):
    if encoding.startswith("utf-16"):
        english = put(tmp_path / "a.txt", "“plain words” é".encode(encoding))
        assert texts_of(build(english, tmp_path / "d")) == ["“plain words” é"]
    russian = put(tmp_path / "b.txt", "Привет, мир и дом".encode(encoding))
    with pytest.raises(tl.Error, match=r"NUL bytes.*encoding="):
        build(russian, tmp_path / "d")
    assert texts_of(build(russian, tmp_path / "d", encoding=encoding[:6])) == ["Привет, мир и дом"]
