"""Each page's examples run, in order, in a folder that holds the files which they name."""

import json
import os
import re
import shutil
import sys
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import pytest
from markdown_it import MarkdownIt

from tests.scaling import servers
from tests.support import build, jsonl, put, python, real_texts, require
from tokenloom.io.zstd import zstd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
RUN = """
import json, subprocess, sys
names = {"__name__": "__main__", "tl": __import__("tokenloom")}
for language, code in json.loads(sys.argv[1]):
    if language == "sh":
        subprocess.run(["bash", "-euc", code], check=True)
    else:
        exec(code, names)
print("all ran")
"""
TORCHRUN = f"""#!/bin/bash
# One rank on loopback, and a few steps.
shift 3
export RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 GLOO_SOCKET_IFNAME=lo
exec {sys.executable} "$@" --steps 2 --width 8
"""


def examples(page):
    """But for those of make, which CI runs itself or which take an hour."""
    blocks = re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text())
    return [block for block in blocks if not block[1].startswith("make ")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    texts = [text[at : at + 3000] for text in real_texts()[:6] for at in range(0, 9000, 3000)]
    put(folder / "corpus/a.jsonl", jsonl(texts * 2))
    pages = ({"text": t, "id": n, "url": "a", "score": n % 6} for n, t in enumerate(texts * 4))
    put(folder / "pages/a.jsonl", "\n".join(map(json.dumps, pages)))
    put(folder / "blocked.txt", "spam")
    put(folder / "extra/b.jsonl.zst", zstd.compress(jsonl(["more"])))
    put(folder / "chats.jsonl", json.dumps({"prompt": "Hello", "completion": "Hello to you."}))
    put(folder / "dialogues.tsv", "0.0 hello EOS 0.0 hi\t1.0 how are you\n")
    put(folder / "kernels/a.cl", "kernel void add(global int* a) { a[get_global_id(0)] += 1; }")
    functions = (f"int add{n}(int to) {{ return to + {n}; /* */ }}\n" for n in range(300))
    put(folder / "linux/a.c", "".join(functions))
    put(folder / "bin/torchrun", TORCHRUN).chmod(0o755)
    shutil.copytree(ROOT / "examples", folder / "examples")
    build(folder / "corpus", folder / "data/web", tokenizer="gpt2")
    build(folder / "linux/a.c", folder / "data/code", tokenizer="gpt2")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page, request, tmp_path):
    text, work = page.read_text(), tmp_path / "work"
    if page.stem == "tutorial":  # it promises to need only an empty folder
        work.mkdir()
    else:
        shutil.copytree(request.getfixturevalue("files"), work)
    require("--features" not in text or shutil.which("clang"), "clang is not installed")
    env = os.environ | servers.CREDENTIALS | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": "/tmp"}
    env["PATH"] = f"{work}/bin:{Path(sys.executable).parent}:{env['PATH']}"
    env |= {"SLURM_ARRAY_TASK_ID": "0", "SLURM_ARRAY_TASK_COUNT": "1"}
    env["MASTER_PORT"] = str(servers.free_ports(1)[0])
    env.pop("RAY_ADDRESS", None)
    with ExitStack() as stack:
        if "s3://" in text:
            url = f"http://127.0.0.1:{stack.enter_context(servers.moto(tmp_path))}"
            env["AWS_ENDPOINT_URL"] = url
            urlopen(Request(f"{url}/bucket", method="PUT")).close()
        done = python(RUN, json.dumps(examples(page)), cwd=work, env=env)
    assert done.stdout.endswith("all ran\n"), done.stderr


@cache
def anchors(page):
    """Name the headings as GitHub does. A comment in a block of code is not a heading."""
    tokens, names = MarkdownIt().parse(page.read_text()), []
    for before, token in pairwise(tokens):
        if before.type == "heading_open":
            names.append(re.sub(r"[^\w -]", "", token.content.lower()).replace(" ", "-"))
    return {f"{name}-{n}" if n else name for name in names for n in range(names.count(name))}


def broken_links(page):
    for block in MarkdownIt().enable("table").parse(page.read_text()):
        for token in block.children or []:
            link = token.attrs.get("href") or token.attrs.get("src")
            if link and not (url := urlsplit(link)).scheme:
                target = page.parent / url.path if url.path else page
                if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
                    yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    text = "## The `a` step\n```\n# code\n```\n[a](#the-a-step) [b](#code) [c](no.md) ![d](no.png)"
    assert list(broken_links(put(tmp_path / "a.md", text))) == ["#code", "no.md", "no.png"]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
