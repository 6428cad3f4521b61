"""A condition means what it means in Python, with nulls as in SQL, and never runs as code."""

import json
import random
import sqlite3

import pytest

import tokenloom as tl
from tests.support import build, ledger_of, put, rejects_of

_rng = random.Random(0)
ROWS = [
    {
        "text": "x" * _rng.randint(1, 5),
        "i": number,
        "a": _rng.randint(-9, 9),
        "b": _rng.choice([-2.5, 0.25, 1, 3.0, 7]),
        "s": _rng.choice(["en", "de", "é", "it's"]),
        "ok": _rng.random() < 0.5,
        "gap": _rng.choice([None, 1, 2]),
        "meta": {"class": _rng.randint(0, 2)},
        "big": _rng.choice([0, 2**64 - 1, 2**64 - 2]),
    }
    for number in range(200)
]
KEEP = ["i", "a", "b", "s", "ok", "gap", "meta.class", "big"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return put(tmp_path_factory.mktemp("rows") / "a.jsonl", "\n".join(map(json.dumps, ROWS)))


@pytest.fixture(scope="module")
def data(source):
    return build(source, source.parent / "d", keep=KEEP)


def chosen(data, condition):
    try:
        return data.where(condition).attributes("i")["i"].to_pylist()
    except tl.Error as error:
        assert "selects none" in str(error)
        return []


def number(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(["a", "b", "-a", "3", "0.5", "tokens", "ok"])
    sign = rng.choice(["+", "-", "*", "/", "//", "%"])
    right = rng.choice(["b", "4", "-3"]) if sign in "//%" else number(rng, depth - 1)
    return f"({number(rng, depth - 1)} {sign} {right})"


def condition(rng, depth=2):
    if depth and rng.random() < 0.6:
        form = rng.choice(["({} and {})", "({} or {})", "not {}"])
        return form.format(condition(rng, depth - 1), condition(rng, depth - 1))
    others = ["ok", "s in ['en', \"it's\"]", "s not in ('é',)", "'e' in s", "s < 'e'"]
    others += ["a in [1, -2, 3.0]", "-3 < a <= b", "big == 18446744073709551614", "big > 5"]
    sign = rng.choice(["<", "<=", "==", "!=", ">", ">="])
    return rng.choice([f"{number(rng, 2)} {sign} {number(rng, 2)}", rng.choice(others)])


def test_a_condition_chooses_what_python_chooses(data):
    rng = random.Random(1)
    for _ in range(300):
        code = compile(text := condition(rng), "", "eval")
        wanted = [row["i"] for row in ROWS if eval(code, row | {"tokens": len(row["text"]) + 1})]
        assert chosen(data, text) == wanted, text


@pytest.mark.parametrize(
    ("ours", "sql"),
    [
        ("gap == 1", "gap = 1"),
        ("gap != 1", "gap != 1"),
        ("not gap > 1", "NOT gap > 1"),
        ("gap not in [1]", "gap NOT IN (1)"),
        ("gap in [1, None]", "gap = 1 OR gap IS NULL"),
        ("gap == None", "gap IS NULL"),
        ("gap is not null", "gap IS NOT NULL"),
        ("gap + 1 > 2 or ok == true", "gap + 1 > 2 OR ok"),
        ("not (gap == 1 and ok)", "NOT (gap = 1 AND ok)"),
        ("6 / a > 1", "6.0 / a > 1"),
        ("meta.`class` == 1\n and `a` > 0", "class = 1 AND a > 0"),
        ("`meta.class` == 2", "class = 2"),
    ],
)
def test_nulls_are_those_of_sql_in_a_view_and_in_a_build(data, source, tmp_path, ours, sql):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (i, a, ok, gap, class)")
    rows = [(r["i"], r["a"], r["ok"], r["gap"], r["meta"]["class"]) for r in ROWS]
    database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    wanted = [i for (i,) in database.execute(f"SELECT i FROM t WHERE {sql}")]
    database.close()
    assert chosen(data, ours) == wanted
    built = build(source, tmp_path / "d", where=ours, keep="i")
    assert built.attributes("i")["i"].to_pylist() == wanted
    assert ledger_of(tmp_path / "d") == (200, len(wanted), {"where": 200 - len(wanted)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > 1 and gapp < 2", r'character 11: there is no attribute "gapp" \(there are "i", "a"'),
        ("s == 'é' or gapp", r'character 13: .* Did you mean "gap"'),
        ("s == fr", "put it in quotes"),
        ("a = 1", "character 3: .* Compare with =="),
        ("a > 1 && ok", "character 7: .* Write and, or"),
        ("(a > 1) & ok", "Write and, or"),
        ("a > 1 AND ok", "lower case"),
        ("s == “en”", "straight quotes"),
        ("a >", "character 4"),
        ("s > 3", '"s" is text, but is compared with "3"'),
        ("s + 1 > 3", "arithmetic needs numbers"),
        ("a", "is a number, and not a condition"),
        ("s in [a]", "values, and not names"),
        ("a * 9223372036854775807 > 0", "cannot be computed"),
        ("__import__('os').system('touch ran')", "character 1: .* is not allowed"),
        ("[a for a in s]", "is not allowed"),
        ("9 ** 9 ** 9 > a", "is not allowed"),
        ("s.__class__ == 1", 'no attribute "s.__class__"'),
        ("", "takes a condition"),
        pytest.param("-" * 5000 + "a > 0", "parsed|nested", id="deep"),
        pytest.param("a+" * 9000 + "a > 0", "parsed|nested", id="long"),
    ],
)
def test_a_mistake_is_named_with_its_place(data, text, message):
    with pytest.raises(tl.Error, match=message):
        data.where(text)


def test_a_build_names_a_field_that_no_record_has(source, tmp_path):
    with pytest.raises(tl.Error, match=r'character 7: there is no field "gapp" .*"meta.class"'):
        build(source, tmp_path / "d", where="ok or gapp > 1")
    with pytest.raises(tl.Error, match="min_tokens="):
        build(source, tmp_path / "d", where="tokens > 1")


def test_a_value_of_another_type_is_a_bad_record(tmp_path):
    rows = [{"text": "a", "n": n} for n in (1, "many", 2.5, [1], 0, None)]
    source = put(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    with pytest.raises(tl.Error, match=r'record 2: .* "n" is text, but is compared with "0"'):
        build(source, tmp_path / "d", where="n > 0")
    assert len(build(source, tmp_path / "d", where="n > 0", on_error="skip")) == 2
    assert [bad["record"] for bad in rejects_of(tmp_path / "d")] == [2, 4]


def test_a_cell_takes_the_type_that_it_is_compared_with(tmp_path):
    source = put(tmp_path / "a.csv", "text,zip,n,ok\na,007,10,True\nb,7,9.5,false\nc,7,,true\n")
    wanted = {"zip == '007'": "a", "n > 9.6": "a", "n < 10": "b", "ok and n == None": "c"}
    for text, result in (wanted | {"'b' in text": "b", "n < zip + 3": "b"}).items():
        data = build(source, tmp_path / "d", where=text)
        assert [data.text(i) for i in range(len(data))] == [result], text
