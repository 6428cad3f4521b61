import numpy as np
import pytest

import tokenloom as tl
from tests.support import contents, manifest_of


def test_ids_are_stored_exactly_as_given(tmp_path):
    given = [[1, 2], np.array([3], np.int8), [], range(4, 7), {"ids": (8,)}]
    data = tl.write(iter(given), tmp_path / "d")
    assert [ids.tolist() for ids in data] == [[1, 2], [3], [], [4, 5, 6], [8]]
    assert data.vocab_size is None
    with pytest.raises(tl.Error, match="no tokenizer"):
        data.text(0)


def test_a_generator_may_reuse_its_buffer(tmp_path):
    def documents(buffer):
        for buffer[0] in range(3):
            yield buffer

    assert [ids[0] for ids in tl.write(documents(np.zeros(1, int)), tmp_path / "d")] == [0, 1, 2]


def test_a_late_large_id_widens_what_was_written(tmp_path, limits):
    limits(shard_tokens=400_000)
    given = [np.arange(300_000) % 999 + i for i in range(6)] + [np.array([70_000])]
    data = tl.write(given, tmp_path / "found")
    tl.write(given, tmp_path / "told", dtype=np.uint32)
    assert all(np.array_equal(a, b) for a, b in zip(data, given, strict=True))
    assert manifest_of(tmp_path / "found") == manifest_of(tmp_path / "told")


def test_a_tokenizer_gives_text(tmp_path):
    assert tl.write([[104, 105, 256]], tmp_path / "d", tokenizer="bytes").text(0) == "hi"


@pytest.mark.parametrize(
    ("documents", "options", "message"),
    [
        ([[1], [-1]], {}, "Document 1 has the id -1"),
        ([[2**31]], {}, "ids run from 0 to 2147483647"),
        ([[65536]], {"dtype": "uint16"}, 'dtype="uint32"'),
        ([[257]], {"tokenizer": "bytes"}, "Pass the tokenizer that made them"),
        ([[1.5]], {}, "whole numbers"),
        ([[[1, 2]]], {}, "flat sequence"),
        ([1, 2], {}, r"pass \[ids\]"),
        (["text"], {}, r"tl\.build"),
        ([], {}, "no documents"),
        ([{"input_ids": [1]}], {}, 'needs "ids"'),
        ([{"ids": [1, 2], "weights": [1]}], {}, "has 1 values, but needs 2"),
        ([{"ids": [1], "weights": [float("nan")]}], {}, "no finite"),
        ([{"ids": [1], "weights": [1]}, [2]], {}, "same keys"),
        ([{"ids": [1], "features": [1]}, {"ids": [1], "features": [1, 2]}], {}, "needs 1"),
    ],
)
def test_bad_documents_are_refused_and_the_old_dataset_stays(tmp_path, documents, options, message):
    tl.write([[5]], tmp_path / "d")
    before = contents(tmp_path / "d")
    with pytest.raises(tl.Error, match=message):
        tl.write(documents, tmp_path / "d", **options)
    assert contents(tmp_path / "d") == before
