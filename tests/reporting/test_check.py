import json

import numpy as np
import pytest

import tokenloom as tl
from tests.formats.test_opening import KINDS, save
from tests.support import EOS, build, cli, jsonl, manifest_of, put, save_manifest


def found(data, **options):
    verdict = tl.check(data, **options)
    assert json.loads(json.dumps(verdict)) == verdict
    return {
        finding["name"]: (finding["count"], [e.get("document") for e in finding["examples"]])
        for finding in verdict["findings"]
    }


def test_sound_data_has_no_findings_and_warnings_fail_only_if_strict(tmp_path):
    build(put(tmp_path / "a.jsonl", jsonl("abcdefgh")), tmp_path / "d", val_fraction=0.4)
    assert cli("check", tmp_path / "d", "--strict").stdout.endswith("16 tokens: nothing found.\n")
    build(put(tmp_path / "a.jsonl", jsonl("aba")), tmp_path / "d")
    done = cli("check", tmp_path / "d")
    assert (done.returncode, cli("check", tmp_path / "d", "--strict").returncode) == (0, 1)
    assert (
        "(a.jsonl, record 3): equals train document 0 (a.jsonl, record 1)\n  Remove" in done.stdout
    )


def test_damage_to_any_file_is_named_and_exits_1(tmp_path):
    build(
        put(tmp_path / "a.jsonl", jsonl(["a" * 40_000, *"bcdef"])), tmp_path / "d", val_fraction=0.4
    )
    for path in [*tmp_path.glob("d/shards/*/*"), *tmp_path.glob("d/tokenizer/*")]:
        whole = path.read_bytes()
        for damaged in (whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
            path.write_bytes(damaged)
            assert path.name in str(tl.check(tmp_path / "d"))
        path.write_bytes(whole)
    path.unlink()
    done = cli("check", tmp_path / "d", "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["damaged"]


def test_a_manifest_or_index_that_does_not_fit_its_files_is_broken_structure(tmp_path):
    tl.write([[1, 2], [3, 4]], tmp_path / "d")
    manifest = manifest_of(tmp_path / "d")
    manifest["splits"]["train"]["shards"][0]["tokens"] = 3
    save_manifest(tmp_path / "d", manifest)
    path, _ = save("ds", tmp_path / "f")
    put(tmp_path / "f/a.ds.index", np.int64([6, 4, 38, 41]).tobytes())
    assert list(found(tmp_path / "d")) == list(found(path)) == ["broken structure"]


def test_wrong_ids_frames_and_masks(tmp_path):
    start, end = 0, 2
    documents = [
        [start, 9, end],
        [9, 8, end],
        [start, start, 7, end],
        [start, 6],
        [start, 5, end, end],
    ]
    tl.write([*documents, [start, 60_000, end]] + [[start, 3, end]] * 2000, tmp_path / "d")
    findings = found(tmp_path / "d", tokenizer="FacebookAI/roberta-base")
    assert findings == {
        "ids outside the vocabulary": (1, [5]),
        "missing BOS": (1, [1]),
        "doubled BOS": (1, [2]),
        "missing EOS": (1, [3]),
        "doubled EOS": (1, [4]),
        "duplicates": (1999, [7, 8, 9]),
    }
    masks = [{"ids": [n, 2, EOS], "weights": w} for n, w in enumerate([[1, 0, 0], [0, 0, 1]])]
    assert found(tl.write(masks, tmp_path / "d")) == {"nothing to learn": (1, [0])}


def test_a_template_that_never_ends_a_reply_is_a_missing_eos(tmp_path):
    template = put(tmp_path / "t", "{% for m in messages %}{{ m.content }}.{% endfor %}")
    path = put(tmp_path / "a.json", '[{"prompt": "a", "completion": "b"}]')
    assert found(build(path, tmp_path / "d", chat_template=template)) == {"missing EOS": (1, [0])}


def test_overlap_between_splits_and_with_other_data_in_bounded_pieces(tmp_path, limits):
    limits(hashes_sorted_at_once=2)
    put(tmp_path / "d/train.tok16", np.uint16([1, EOS, 2, EOS, 3, 4, EOS]).tobytes())
    put(tmp_path / "d/val.tok32", np.int32([5, EOS, 2, EOS]).tobytes())
    other = tl.write([[9], [3, 4]], tmp_path / "other")
    assert found(tmp_path / "d", eos_id=EOS, tokenizer="bytes", against=other) == {
        "overlap between splits": (1, [1]),
        "overlap with the other data": (1, [2]),
    }
    assert found(tmp_path / "d/val.tok32", eos_id=EOS) == {}
    limits(tokens_read_at_once=2)
    assert found(tl.write([[1, 2, 3, EOS]], tmp_path / "e", tokenizer="bytes")) == {}
    assert found(tmp_path / "d/train.tok16") == {"no document boundaries": (1, [0])}


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_can_be_checked(tmp_path, kind):
    path, options = save(kind, tmp_path)
    assert found(path, **options) == {}
    assert found(path, **options, tokenizer="gpt2")["ids outside the vocabulary"] == (1, [3])


def test_other_data_is_cut_into_documents_or_refused_and_never_passed_unseen(tmp_path):
    data = tl.write([[1, EOS], [2, 3, EOS]], tmp_path / "d", tokenizer="bytes")
    flat = put(tmp_path / "other.bin", np.uint16([9, EOS, 2, 3, EOS, 7]).tobytes())
    tl.convert(data, tmp_path / "rows", to="tfrecord", seq_len=2)
    leak = "overlap with the other data"
    assert found(data, against=flat, dtype="uint16") == {leak: (1, [1])}
    assert found(data, against=tmp_path / "rows") == {leak: (1, [0])}
    assert "that cross from one row" in str(tl.check(data, against=tmp_path / "rows"))
    assert "same tokenizer" in str(tl.check(data, against=flat, dtype="uint16"))
    with pytest.raises(tl.Error, match="no documents to compare"):
        tl.check(flat, against=data, dtype="uint16")
    with pytest.raises(tl.Error, match="holds rows"):
        tl.check(tmp_path / "rows", against=data)
    with pytest.raises(tl.Error, match="different tokenizers"):
        tl.check(data, against=tl.write([[1]], tmp_path / "e", tokenizer="gpt2"))
    with pytest.raises(tl.Error, match="has no checksums"):
        tl.check(flat, dtype="uint16", checksums_only=True)


def test_a_leak_is_found_in_a_test_file_and_inside_the_chunks_of_an_archive(tmp_path):
    data = tl.write([[1, EOS], [2, 3, EOS]], tmp_path / "d", tokenizer="bytes")
    for name, ids in {"val": [8, EOS], "test": [2, 3, EOS]}.items():
        put(tmp_path / f"other/{name}.tok16", np.uint16(ids).tobytes())
    np.savez(tmp_path / "a.npz", np.uint16([9, EOS, 2, 3, EOS]), np.uint16([7, EOS]))
    for other in ("other", "a.npz"):
        assert found(data, against=tmp_path / other) == {"overlap with the other data": (1, [1])}
    assert tl.check(tmp_path / "other", eos_id=EOS)["documents"] == 2
    with pytest.raises(tl.Error, match="open already"):
        tl.check(data, eos_id=EOS)


def test_the_pieces_that_rows_make_of_documents_are_no_faults(tmp_path):
    tl.convert(
        tl.write([[1, 1, 1, 1, 1, 1, EOS]], tmp_path / "d"),
        tmp_path / "r",
        to="tfrecord",
        seq_len=2,
    )
    assert found(tmp_path / "r", eos_id=EOS, tokenizer="bytes") == {}


def test_remedies_name_options_as_the_caller_spells_them(tmp_path):
    path, _ = save("tok16", tmp_path)
    in_python, in_shell = str(tl.check(path)), cli("check", path).stdout
    assert "Pass eos_id=, so" in in_python and "need tokenizer=\n" in in_python
    assert "Pass --eos-id, so" in in_shell and "need --tokenizer\n" in in_shell
