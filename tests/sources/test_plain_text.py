import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenloom as tl
from tests.support import build, manifest_of, origins_of, put, python, texts_of
from tokenloom.core.records import Place
from tokenloom.io.zstd import zstd
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.readers import plain_text
from tokenloom.sources.streams import ByteStream


def pieces(text, split_on, block):
    source = io.BytesIO(text.encode())
    stream = ByteStream(source.read)
    stream.read_some = lambda size=block, read=stream.read_some: read(size)
    blocks = list(plain_text.read(stream, Place(0), ReadOptions(split_on=split_on)))
    found = [
        pair for part in blocks for pair in zip(part.numbers, part.texts.strings(), strict=True)
    ]
    return found, [bad.record for part in blocks for bad in part.counts.bad]


def test_files_and_one_file_with_markers_give_the_same_documents(tmp_path):
    texts = ["one\n", " two", "three"]
    for number, text in enumerate(texts):
        put(tmp_path / "in" / f"{number}.txt", text)
    joined = put(tmp_path / "all.txt", "<|endoftext|>".join(texts) + "<|endoftext|>\n")
    assert texts_of(build(tmp_path / "in", tmp_path / "a")) == texts
    assert texts_of(build(joined, tmp_path / "b", split_on="<|endoftext|>")) == texts
    assert texts_of(build(joined, tmp_path / "b")) == [joined.read_text()]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("split_on", "expected"),
    [
        ("line", {2: "a", 3: "b", 5: "---", 6: " c"}),
        ("blank-line", {2: "a\nb", 5: "---\n c"}),
        (r"\n\n", {2: "a\nb", 5: "---\n c"}),
        (r"\n---\n", {1: "\na\nb\n", 6: " c"}),
    ],
)
def test_each_way_to_split_gives_texts_with_their_lines(tmp_path, split_on, expected, end):
    source = put(tmp_path / "a.txt", "\ufeff\na\nb\n\n---\n c".replace("\n", end))
    data = build(source, tmp_path / "d", split_on=split_on)
    assert texts_of(data) == [text.replace("\n", end) for text in expected.values()]
    assert [record for _, record in origins_of(data)] == list(expected)


@given(st.text("ab \n", max_size=30), st.integers(1, 8))
def test_splitting_does_not_depend_on_where_blocks_end(text, block):
    def line(at):
        return text.count("\n", 0, at) + 1

    found = re.finditer(r"^ *\S.*(\n *\S.*)*", text, re.MULTILINE)
    assert pieces(text, "blank-line", block) == ([(line(m.start()), m[0]) for m in found], [])
    parts = text.split("a\na")
    starts = [len("a\na".join([*parts[:i], ""])) for i in range(len(parts))]
    expected = list(zip(map(line, starts), parts, strict=True))
    assert pieces(text, "a\na", block)[0] == expected[: None if parts[-1].strip("\n") else -1]


@pytest.mark.parametrize(("split_on", "gap"), [("line", "\n"), ("blank", "\n\n"), ("#\n", "#\n")])
def test_a_piece_past_the_limit_spoils_only_itself(limits, split_on, gap):
    limits(document_bytes=10)
    lines = gap.count("\n")
    found = pieces(gap.join(["a" * 10, "b" * 40, "c"]), split_on, 4)
    assert found == ([(1, "a" * 10), (1 + 2 * lines, "c")], [1 + lines])


def test_a_large_file_of_lines_is_cut_into_units(tmp_path, limits):
    limits(group_bytes=100, range_bytes=500)
    texts = [f"{{line {number}" for number in range(1, 300)]
    data = build(put(tmp_path / "a.txt", "\n".join(texts)), tmp_path / "d", split_on="line")
    assert len(manifest_of(tmp_path / "d")["units"]) > 3
    assert texts_of(data) == texts == [f"{{line {record}" for _, record in origins_of(data)]


def test_include_and_exclude_choose_among_a_folders_files(tmp_path):
    for name in ["a.c", "B.MD", "c.txt", "tests/d.c", "src/tests.c", "src/gen/e.c", "gen/f.c"]:
        put(tmp_path / "in" / name, name)
    options = {"include": ["*.c", "*.md"], "exclude": ["tests", "src/gen/*"]}
    data = build(tmp_path / "in", tmp_path / "d", **options)
    assert texts_of(data) == ["B.MD", "a.c", "gen/f.c", "src/tests.c"]
    assert manifest_of(tmp_path / "d")["files"]["skipped"] == {"excluded": 2, "not included": 1}


PEAK = """
import resource, sys, tokenloom as tl
try:
    data = tl.build(sys.argv[1], sys.argv[2], tokenizer=sys.argv[3], engine=sys.argv[4], workers=1)
    print(data.num_tokens)
except tl.Error as error:
    print(error)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "start"), [("a.txt", ""), ("a.jsonl", '"'), ("a.json", '["')])
def test_an_endless_document_is_refused_quickly_in_bounded_memory(tmp_path, name, start):
    frames = zstd.compress(start.encode()) + zstd.compress(b"a " * (1 << 23)) * 100_000  # 1.7 TB
    done = python(PEAK, put(tmp_path / name, frames), tmp_path / "d", "bytes", "auto")
    message, kilobytes = done.stdout.splitlines()
    assert "over 512 MiB, which is the limit" in message
    assert int(kilobytes) < 800_000


@pytest.mark.slow
def test_a_document_of_200_mb_is_one_document_in_under_1_gb(tmp_path):
    source = put(tmp_path / "a.txt", zstd.compress(b" The cat sat on mats." * 10**7))
    tokens, kilobytes = map(
        int, python(PEAK, source, tmp_path / "d", "gpt2", "auto").stdout.split()
    )
    assert (len(tl.open(tmp_path / "d")), tokens) == (1, 6 * 10**7 + 1)
    assert (
        tl.open(tmp_path / "d")[0][:-1].reshape(-1, 6) == [383, 3797, 3332, 319, 46054, 13]
    ).all()
    assert kilobytes < 1_000_000
