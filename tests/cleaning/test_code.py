import os
import shutil
import subprocess

import pytest

import tokenloom as tl
from tests.support import build, cli, jsonl, ledger_of, put, require, texts_of

C = """#include <stdio.h>
#include "mine.h"
#define TWICE(x) ((x) * 2) // doubles
typedef struct { int size; } box;
enum { SMALL };
static int helper(box *b) { return b->size + SMALL; }
int/* a */unused;
int twice(box *b) { puts("/* no */ // comment"); return TWICE(helper(b)); } // end
"""
TRICKY = """#include <stdio.h>
#include <stdlib.h>
#define SHOW(v) printf(#v "=%d\\n", v + bias)
#define FIELD(p, field) (p)->field
#define GET(p, field) FIELD(p, field)
struct point { int a, size; };
int bias = 1, total;
extern char **environ;
static int later(int);
int old(left, right) int left; int right; { return left - right; }
int (*chosen)(int) = later;
int first(int abs, int size) {
    struct point point = {.a = abs, .size = size};
    for (int i = 0; i < 2; i++) { int size = i * 3; total += size; }
    int rows[sizeof(size)];
    SHOW(point.a);
    return GET(&point, size) + (size) * 2 + sizeof rows + (environ != 0);
}
static int later(int value) { enum { total = 5 }; return abs(value) + total; }
int main(void) { int result = first(3, 4); printf("%d %d\\n", result, chosen(-2) + old(total, 1)); }
"""
CPP = """#include <vector>
#include <cstdio>
namespace space { int count = 2; }
struct Sum { int total; Sum(int total) : total(total) {}
    int add(int more) { return total + more; } };
template <class T> T twice(const T &value) { return value + value; }
int main() {
    int count = 3;
    std::vector<int> items(count);
    auto plus = [&count](int extra) { return count + extra + space::count; };
    for (int &item : items) item = Sum(plus(1)).add(twice(count));
    std::printf("%d", items[2]);
}
"""
KERNEL = """kernel void A(global float* a, local int* l, const int n) {
  int i = get_global_id(0);
  if (i < n) { a[i] += 2.0f * a[i + 1] - a[2 * i]; l[0] = 1; atomic_inc(&l[1]); }
}"""


@pytest.fixture(autouse=True)
def clang():
    require(shutil.which("clang") and shutil.which("clang-format"), "clang is not installed")


@pytest.fixture
def clean(tmp_path):
    def run(texts, *steps, language="c"):
        path = put(tmp_path / "a.jsonl", jsonl([texts] if isinstance(texts, str) else texts))
        return texts_of(build(path, tmp_path / "d", clean=steps, language=language))

    return run


def features_of(folder, texts, spaces, language):
    path = put(folder / "a.jsonl", jsonl(texts))
    data = build(path, folder / "d", features=spaces, language=language)
    raw = tl.Loader(data, seq_len=999, global_batch_size=1, shuffle="none").batch(0)["features"][0]
    names = [name.partition(".")[2] for name in data.feature_names]
    return data, {name: value for name, value in zip(names, raw.tolist(), strict=True) if value}


def test_comments_and_includes_go_and_strings_stay(clean):
    (text,) = clean(C, "strip-comments", "strip-includes=local")
    assert text == C.replace('#include "mine.h"\n', "").replace("// doubles", "").replace(
        "/* a */", " "
    ).replace("// end", "")
    assert clean(C, "strip-includes")[0].startswith("#define")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('#define G "/tmp/*"\nint keep;/* c */\n', '#define G "/tmp/*"\nint keep;\n'),
        ("#define A 1 // see /* this\nint keep;\n/* two */", "#define A 1 \nint keep;\n"),
        ("int n = 1'000; // it's \\\nmore\r\n", "int n = 1'000; \r\n"),
        (
            '''auto s = R"x(/* " */)x"; char c = '"'; // "''',
            """auto s = R"x(/* " */)x"; char c = '"'; """,
        ),
        ("#include <a//b.h>\n", "#include <a//b.h>\n"),
    ],
)
def test_what_only_looks_like_a_comment_stays(clean, source, expected):
    assert clean(source, "strip-comments", language="c++") == [expected]


def test_no_function_is_lost_to_macros_conditions_or_old_style(clean, tmp_path):
    source = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#ifdef _WIN32
#include <windows.h>
typedef double T;
#else
typedef float T;
#endif
#if 0
int dead(void) { it's {
#endif
int table[] = {1, 2};
char first(int n, ...) { va_list ap; va_start(ap, n); return *va_arg(ap, char *); }
#ifndef NOPE
T old(a, b) int a; int b; { Dl_info i; return sizeof i + table[a]; }
#endif
int open(void) { if (1) {
"""
    steps = "split-functions=context", "preprocess", "normalize-identifiers", "compile"
    assert len(clean(source, *steps)) == 2
    assert ledger_of(tmp_path / "d") == (3, 2, {"unbalanced braces": 1})
    source = "#include <string>\nusing namespace std;\nnamespace n { int h() { return 1; } }\n"
    source += "struct S { int a; S(); };\nS::S() : a{1} {}\nstring g() { n::h(); return {}; }"
    assert len(clean(source, "split-functions=context", "compile", language="c++")) == 3


def test_functions_come_alone_or_with_what_they_need(clean):
    assert [text[:13] for text in clean(C, "split-functions")] == ["static int he", "int twice(box"]
    steps = "strip-includes=local", "split-functions=context", "compile"
    helper, twice = clean(C, *steps)
    assert "TWICE" not in helper and "helper(box" in twice and "unused" not in twice
    source = f"float f(float x) {{ return x; }}\n__{KERNEL}\nkernel void B() {{ }}"
    steps = "split-kernels", "require-statement", "compile"
    assert clean(source, *steps, language="opencl") == [f"__{KERNEL}\n"]


def test_names_become_letters(clean):
    source = "kernel void sum(global int* in, int n) { int t = min(n, 2); in[t] = n; }"
    expected = "kernel void A(global int* a, int b) { int c = min(b, 2); a[c] = b; }"
    assert clean(source, "normalize-identifiers", "compile", language="opencl") == [expected]


@pytest.mark.parametrize(
    ("language", "source", "gone"),
    [("c", TRICKY, "later"), ("c++", CPP, "extra")],
    ids=["c", "c++"],
)
def test_renamed_code_compiles_and_prints_the_same(clean, tmp_path, language, source, gone):
    def printed(text):
        program = "clang++" if language == "c++" else "clang"
        command = [program, "-w", "-x", language, "-", "-o", tmp_path / "run"]
        subprocess.run(command, input=text.encode(), check=True)
        return subprocess.check_output([tmp_path / "run"])

    (renamed,) = clean(source, "normalize-identifiers", language=language)
    assert gone not in renamed
    assert printed(renamed) == printed(source) != b""


def test_preprocessing_and_formatting(clean):
    source = "#include <stdio.h>\n#define N 3\n#if N > 5\nbad\n#endif\nint  f( ){return N+EOF;}"
    (text,) = clean(source, "preprocess", "format", "compile")
    assert text.split() == [
        "#include",
        "<stdio.h>",
        "int",
        "f()",
        "{",
        "return",
        "3",
        "+",
        "(-1);",
        "}",
    ]


def test_rejections_are_counted_and_local_files_stay_out(clean, tmp_path, limits):
    limits(compiler_seconds=1)
    private = put(tmp_path / "private.h", "int private_text;")
    bomb = "".join(f"#define A{i + 1} A{i} A{i}\n" for i in range(60)) + "#define A0\nA60"
    texts = [f'#include "{private}"', f"#include </usr/include/../..{private}>", bomb]
    texts += [
        f'#define P "{private}"\n#include P',
        '#include "absent.h"',
        "int f( {",
        "void g() {}",
    ]
    texts += ['char *password = "tr0ub4dor&3";', "int h() { return 1; }"]
    steps = "reject-secrets", "preprocess", "compile", "require-statement"
    assert clean(texts, *steps) == ["int h() { return 1; }\n"]
    assert ledger_of(tmp_path / "d")[2] == {
        "includes a local file": 3,
        "over the compiler's limits": 1,
        "does not preprocess": 1,
        "does not compile": 1,
        "no statement": 1,
        "holds a secret": 1,
    }


@pytest.mark.parametrize("flags", [["--clean", "compile"], ["--features", "grewe"]])
def test_a_missing_clang_or_language_is_one_error_before_any_work(tmp_path, flags):
    put(tmp_path / "in/a.c", "int a;")
    command = "build", tmp_path / "in/a.c", "--out", tmp_path / "d", "--tokenizer", "bytes", *flags
    assert "needs --language" in cli(*command).stderr
    done = cli(*command, "--include", "*.c", env=os.environ | {"PATH": ""})
    assert done.stderr.count("\n") == 1 and "apt-get install clang" in done.stderr
    assert not (tmp_path / "d").exists()


def test_grewe_features(tmp_path):
    _, found = features_of(tmp_path, [KERNEL, "no code"], "grewe", "opencl")
    # +=, *, +, - and *; one <; three accesses to a, of which a[2 * i] is strided; l[0].
    counts = {"comp": 5, "rational": 1, "mem": 3, "coalesced": 2, "localmem": 1, "atomic": 1}
    assert found == pytest.approx(counts | {"F2:coalesced/mem": 2 / 3, "F4:comp/mem": 5 / 3})
    assert ledger_of(tmp_path / "d") == (2, 1, {"does not compile": 1})


def test_instruction_features(tmp_path):
    source = "int g(int); int f(int x, int *p) { if (x) { *p = 0; return g(x + 1); } return 7; }"
    # entry: icmp x, 0; br.  then: store 0; add x, 1; call g; br.  end: phi [call, 7]; ret.
    totals = {"TotalInsts": 8, "TotalBlocks": 3, "TotalFuncs": 2}
    opcodes = {"ICmp": 1, "Br": 2, "Store": 1, "Add": 1, "Call": 1, "PHI": 1, "Ret": 1}
    for text in (source, source.replace("int f", "static inline int f")):
        assert features_of(tmp_path, [text], "instcount", "c")[1] == totals | opcodes
    ones = "onePred onePredOneSuc oneSuccessor twoPred twoSuccessor BB03Phi BeginPhi BBNumArgsLo "
    ones += "returnInt CriticalCount numConstOnes UncondBranches binaryConstArg"
    others = {"BBNoPhi": 2, "BranchCount": 2, "NumEdges": 3, "const32Bit": 4, "numConstZeroes": 2}
    others |= {"BlockLow": 3, "TotalMemInst": 2, "ArgsPhi": 2, **dict.fromkeys(ones.split(), 1)}
    opcodes = {f"Num{name}Inst": count for name, count in opcodes.items()}
    assert features_of(tmp_path, [source], "autophase", "c")[1] == totals | opcodes | others


def test_feature_tokens_give_a_row_for_each_document_and_space(tmp_path):
    data, _ = features_of(tmp_path, [KERNEL], ["instcount", "grewe", "autophase"], "opencl")
    options = {"seq_len": 999, "global_batch_size": 4, "shuffle": "none", "epochs": 1}
    (batch,) = tl.Loader(data, features=tl.FeatureTokens(), **options)
    assert (batch["input_ids"][:3] == batch["input_ids"][0]).all()
    filled = [(row != 528).nonzero()[0].tolist() for row in batch["features"]]
    assert filled == [list(range(6)), list(range(6, 62)), list(range(62, 132)), []]
    assert batch["features"][0, :6].tolist() == [1, 2, 5, 1, 3, 1]  # atomic, coalesced, comp, ...
    small = tl.FeatureTokens(threshold=2, width=2, maximum=5)  # 0, 1, 2 to 3, and the rest
    assert tl.Loader(data, features=small, **options).batch(0)["features"][0, :7].tolist() == (
        [1, 2, 3, 1, 2, 1, 4]
    )
    assert "features" not in tl.Loader(data, features=False, **options).batch(0)
