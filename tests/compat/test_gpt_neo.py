import json

import ftfy
import pytest

import tokenloom as tl
from tests.formats.test_tfrecord import read_by_tensorflow
from tests.support import cli, contents, jsonl, put, real_texts, reference, reference_ids

TEXTS = [text[:1500] for text in real_texts()[:12]] + ["too short", "cafÃ© ﬁne " * 40]


def create(folder, *flags):
    put(folder / "in/a.jsonl", jsonl(TEXTS[:6]))
    put(folder / "in/b.jsonl", jsonl(TEXTS[6:]))
    done = cli("create-tfrecords", "--input_dir", "in", "--name", "x", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    paths = (folder / "tfrecords/x.index").read_text().split()
    return [example["text"] for path in paths for example in read_by_tensorflow(path)], done


def test_chunks_hold_all_the_text_in_order_for_any_number_of_processes(tmp_path):
    flags = "--chunk_size", 64, "--files_per", 25, "--minimum_size", 20, "--ftfy"
    rows, done = create(tmp_path / "1", *flags, "--processes", 1, "--write_dataset_config")
    repaired = [ftfy.fix_text(text, normalization="NFKC") for text in TEXTS if text != "too short"]
    stream = [id_ for ids in reference_ids("gpt2", repaired) for id_ in (*ids, 50256)]
    assert {len(row) for row in rows} == {65}
    assert [id_ for row in rows for id_ in row] == stream + [50256] * (-len(stream) % 65)
    assert "too few tokens: 1" in done.stderr
    create(tmp_path / "2", *flags, "--processes", 2)
    one, two = (contents(tmp_path / name / "tfrecords") for name in "12")
    assert one | {"x.index": b""} == two | {"x.index": b""}
    assert "reused 1" in create(tmp_path / "2", *flags)[1].stderr
    config = tmp_path / "1/configs/dataset_configs/x.json"
    assert json.loads(config.read_text()).items() >= {"eos_id": 50256, "padding_id": 50257}.items()
    assert [ids.tolist() for ids in tl.open(config)] == rows


@pytest.mark.parametrize("separator", [[], ["--separator", 1]])
def test_documents_mode_with_another_encoder_and_no_repair(tmp_path, separator):
    reference(name := "EleutherAI/pythia-70m").save(str(tmp_path / "t.json"))
    flags = "--mode", "documents", "--no-ftfy", "--encoder_path", "t.json", "--minimum_size", 0
    rows, _ = create(tmp_path, *flags, *separator)
    assert rows == [[*ids, len(separator) // 2] for ids in reference_ids(name, TEXTS)]


def test_records_of_the_original_script_are_left_alone(tmp_path):
    old = put(tmp_path / "out/x_2_33.tfrecords", "old")
    done = cli(
        "create-tfrecords", "--input_dir", tmp_path, "--output_dir", old.parent, "--name", "x"
    )
    assert (done.returncode, contents(old.parent)) == (2, {old.name: b"old"})


def test_an_error_spells_a_flag_with_its_underscore(tmp_path):
    done = cli("create-tfrecords", "--input_dir", tmp_path, "--chunk_size", 0)
    assert done.returncode == 2 and "error: --chunk_size must be a whole number" in done.stderr


def test_the_advice_in_a_reading_error_can_be_followed(tmp_path):
    put(tmp_path / "in/train.txt", "café".encode("cp1252"))
    put(tmp_path / "in/valid.txt", "held out")
    flags = "--input_dir=in", "--encoder_path=bytes", "--minimum_size=1", "--mode=documents"
    told = cli("create-tfrecords", *flags, cwd=tmp_path).stderr
    assert "--encoding" in told and "--on-error skip" in told
    done = cli("create-tfrecords", *flags, "--encoding=cp1252", "--on-error=skip", cwd=tmp_path)
    assert "The validation part of in is left out" in done.stderr and "--split." not in done.stderr
    data = tl.open(tmp_path / "tfrecords/openwebtext.index")
    assert [ids.tolist() for ids in data] == [[*"café".encode(), 256]]
