import json
import sys
import types
import warnings

import numpy as np
import pytest

import tokenloom as tl
from tests.formats.test_opening import lists
from tests.loading.support import numbered
from tests.support import cli, contents
from tokenloom.formats import flat, table, token_records
from tokenloom.formats.in_place import open_in_place

DOCUMENTS = numbered([5, 1, 30, 7, 12])
STREAM = list(range(1, 56))
NAMES = {"tokenloom": "d", "tfrecord": "d", "megatron": "d", "npz": "d.npz", "llmc": "d.bin"}
NAMES |= {"datatrove": "d.ds", "parquet": "d.parquet"}


@pytest.fixture
def data(tmp_path):
    return tl.write(DOCUMENTS, tmp_path / "data", tokenizer="bytes")


@pytest.mark.parametrize("to", [*NAMES, "tok16", "tok32", "npy"])
def test_every_format_gives_back_the_documents_and_is_not_overwritten(data, tmp_path, to):
    out = tmp_path / NAMES.get(to, f"d.{to}")
    assert tl.convert(data, out, to=to)["tokens"] == 55
    assert lists(tl.open(out)) == (
        [STREAM] if to in ("tok16", "tok32", "llmc", "npy") else DOCUMENTS
    )
    with pytest.raises(tl.Error, match="Pass overwrite=True"):
        tl.convert(data, out, to=to)
    tl.convert(data, out, to=to, seq_len=7, shuffle=True, overwrite=True)
    ids = np.concatenate(list(tl.open(out))).tolist()
    rows = [ids[i : i + 8] for i in range(0, len(ids), 8)]
    assert rows != sorted(rows)
    padding = [256] * (to in ("tfrecord", "npy"))
    assert [id_ for row in sorted(rows) for id_ in row] == STREAM + padding


def test_numpy_reads_flat_files_and_archives(data, tmp_path):
    for to in ("tok16", "tok32", "llmc", "npz"):
        tl.convert(data, tmp_path / to, to=to, shuffle=to == "npz")
    assert np.fromfile(tmp_path / "tok16", "<u2").tolist() == STREAM
    assert np.fromfile(tmp_path / "tok32", "<i4").tolist() == STREAM
    assert np.fromfile(tmp_path / "llmc", "<i4", 256).tolist() == [20240520, 1, 55, *[0] * 253]
    assert np.fromfile(tmp_path / "llmc", "<u2", offset=1024).tolist() == STREAM
    assert sorted(ids.tolist() for ids in np.load(tmp_path / "npz").values()) == DOCUMENTS


@pytest.mark.slow
@pytest.mark.parametrize("first", [1, 70_000])
def test_megatrons_own_reader_takes_our_files(tmp_path, first):
    with warnings.catch_warnings(action="ignore"):
        from megatron.core.datasets.indexed_dataset import IndexedDataset
    documents = numbered([5, 1, 30], first)
    tl.convert(tl.write(documents, tmp_path / "d"), tmp_path / "m", to="megatron")
    theirs = IndexedDataset(str(tmp_path / "m"))
    assert [theirs[i].tolist() for i in range(len(theirs))] == documents
    assert theirs.document_indices.tolist() == [0, 1, 2, 3]


def test_real_megatron_files_are_written_back_to_the_byte(fixtures, tmp_path):
    name = "meg-gpt2-openwebtext_text_document"
    tl.convert(fixtures / "megatron" / name, tmp_path / name, to="megatron")
    for file in (f"{name}.bin", f"{name}.idx"):
        assert (tmp_path / file).read_bytes() == (fixtures / "megatron" / file).read_bytes()


def test_records_have_gpt_neos_names_and_an_index(data, tmp_path):
    import tensorflow as tf

    arguments = "--to", "tfrecord", "--seq-len", 9, "--records-per-file", 4, "--json"
    done = cli("convert", tmp_path / "data", "--out", tmp_path / "web", *arguments)
    assert json.loads(done.stdout)["padding"] == 5
    names = ["web.index", "web_0_4.tfrecords", "web_1_2.tfrecords"]
    assert sorted(contents(tmp_path / "web")) == names
    records = tf.data.TFRecordDataset((tmp_path / "web/web.index").read_text().split()).batch(6)
    rows = tf.io.parse_example(next(iter(records)), {"text": tf.io.FixedLenFeature([10], tf.int64)})
    assert rows["text"].numpy().ravel().tolist() == STREAM + [256] * 5


def test_an_interrupted_conversion_shows_no_file_and_resumes(data, tmp_path, monkeypatch):
    calls, write = [], token_records._write_file

    def failing(*arguments):
        calls.append(arguments[2].start)
        if len(calls) == 3:
            raise KeyboardInterrupt
        write(*arguments)

    monkeypatch.setattr(token_records, "_write_file", failing)
    with pytest.raises(KeyboardInterrupt):
        tl.convert(data, tmp_path / "out", to="tfrecord", records_per_file=2)
    assert not list(tmp_path.glob("out/[!.]*"))
    tl.convert(data, tmp_path / "out", to="tfrecord", records_per_file=2)
    assert (calls, lists(tl.open(tmp_path / "out/out.index"))) == ([0, 2, 4, 4], DOCUMENTS)


def test_an_id_that_does_not_fit_is_refused_and_leaves_nothing(tmp_path):
    data = tl.write([[1], [2, 65536]], tmp_path / "d")
    with pytest.raises(tl.Error, match="document 1: the id 65536 does not fit"):
        tl.convert(data, tmp_path / "out/a.tok16", to="tok16")
    assert not contents(tmp_path / "out")


def test_columns_are_kept_or_reported(tmp_path):
    document = {"ids": [1, 2, 3], "weights": [0, 0, 2], "features": [4, 5]}
    data = tl.write([document], tmp_path / "d")
    tl.convert(data, tmp_path / "e", to="tokenloom", shuffle=True)
    batch = tl.Loader(tl.open(tmp_path / "e"), seq_len=2, global_batch_size=1, packing="padded")
    assert [batch.batch(0)[key].tolist() for key in ("weights", "features")] == [[[0, 2]], [[4, 5]]]
    with pytest.warns(UserWarning, match='no place for "features", "weights"'):
        tl.convert(data, tmp_path / "f", to="megatron")


def test_convert_works_under_a_tracer(data, tmp_path):
    def tracer(frame, event, argument):
        frame.f_locals  # noqa: B018 (debuggers read it, which resets what `locals()` returned)
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        tl.convert(data, str(tmp_path / "a.tok16"), to="tok16")
    finally:
        sys.settrace(before)
    assert np.fromfile(tmp_path / "a.tok16", "<u2").tolist() == STREAM


def test_a_bad_option_is_named_as_its_caller_spelled_it(data, tmp_path):
    with pytest.raises(tl.Error, match=r"^seq_len= must be a whole number"):
        tl.convert(data, tmp_path / "out", to="npz", seq_len=0)
    done = cli("convert", tmp_path / "data", "--out", tmp_path / "o", "--to", "npz", "--seq-len", 0)
    assert done.returncode == 2 and "error: --seq-len must be a whole number" in done.stderr


def test_a_new_format_is_one_module_and_one_line_in_the_table(data, tmp_path, monkeypatch):
    def write(conversion):
        blocks = conversion.blocks(255)
        conversion.out.write_bytes(b"".join(np.uint8(block.ids).tobytes() for block in blocks))
        return [str(conversion.out)]

    def open_files(location, files, options):
        return [open_in_place(location, files, flat.token_file, "uint8")]

    module = types.SimpleNamespace(write=write, open_files=open_files)
    monkeypatch.setitem(sys.modules, "tokenloom.formats.tok8", module)
    monkeypatch.setitem(table.FORMATS, "tok8", table.TokenFormat(r"\.tok8", ("tok8",)))
    monkeypatch.setitem(table.WRITERS, "tok8", "tok8")  # it is derived from FORMATS on import
    tl.convert(data, tmp_path / "a.tok8", to="tok8")
    assert lists(tl.open(tmp_path)) == [STREAM]
