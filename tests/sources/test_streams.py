import bz2
import gzip
import lzma
import random

import pytest

import tokenloom as tl
from tests.support import build, jsonl, put, texts_of
from tokenloom.io.zstd import zstd

COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
}
TEXTS = [random.Random(i).randbytes(40).hex() for i in range(300)]
DATA = jsonl(TEXTS)


@pytest.mark.parametrize("name", COMPRESSORS)
def test_content_decides_the_compression_and_every_frame_is_read(tmp_path, name):
    frames = b"".join(map(COMPRESSORS[name], [DATA[:1001], b"", DATA[1001:]]))
    put(tmp_path / "in/a.jsonl", frames)
    put(tmp_path / "in/b.jsonl.zst", gzip.compress(frames + b"\0" * 8))
    put(tmp_path / "in/c.jsonl.gz", DATA)
    assert texts_of(build(tmp_path / "in", tmp_path / "d")) == TEXTS * 3


def test_zstd_may_have_skippable_frames_and_long_windows(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 30})
    data = b"\x50\x2a\x4d\x18\x02\0\0\0hi" + compressor.compress(DATA) + compressor.flush()
    assert texts_of(build(put(tmp_path / "a.jsonl.zst", data), tmp_path / "d")) == TEXTS


@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("damage", ["half", "last byte", "second frame cut", "second frame wrong"])
def test_damaged_compression_is_never_taken_for_the_end(tmp_path, name, damage):
    whole = COMPRESSORS[name](DATA)
    data = {
        "half": whole[: len(whole) // 2],
        "last byte": whole[:-1],
        "second frame cut": whole + whole[:3],
        "second frame wrong": whole + b"??" + whole[2:],
    }[damage]
    with pytest.raises(tl.Error, match=rf"a\.jsonl.*the {name} data (ends too early|is damaged)"):
        build(put(tmp_path / "a.jsonl", data), tmp_path / "d")


@pytest.mark.parametrize("name", COMPRESSORS)
def test_data_that_expands_a_thousandfold_is_read_whole(tmp_path, name):
    source = put(tmp_path / "a.txt", COMPRESSORS[name](b"a" * 3_000_001))
    assert build(source, tmp_path / "d").num_tokens == 3_000_002
