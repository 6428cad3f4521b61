"""The default corpus: about 1 GB of real text out of Debian 12's packages.

`prose/` is three manuals and a dictionary, `multi/` a handbook in its many translations, and
`code/` most of Linux. Packages get updates, so two downloads may differ a little.
"""

import gzip
import html
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from benchmarks.corpus import to_line, write_in_turn
from benchmarks.report import say

PACKAGES = (
    "debian-handbook",
    "dict-gcide",
    "linux-doc-6.1",
    "linux-source-6.1",
    "postgresql-doc-15",
    "python3.11-doc",
)
CODE_BYTES = 800_000_000
LARGEST_SOURCE = 2**20  # anything larger is a machine-made table
PARAGRAPHS_PER_DOCUMENT = 20


def make(folder: Path) -> None:
    """Create `folder`, whole or not at all. Downloads packages but installs none."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise SystemExit("The default corpus needs Debian's apt-get. Pass --corpus DIR instead.")
    say(f"Making the default corpus in {folder} (a few minutes, once)")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        usr = _download(scratch) / "usr"
        manuals = usr / "share/doc"
        parts = {
            "prose": chain(
                _plain_pages(manuals / "linux-doc-6.1/html/_sources"),
                _plain_pages(manuals / "python3.11/html/_sources"),
                _web_pages(manuals / "postgresql-doc-15"),
                _dictionary(usr / "share/dictd/gcide.dict.dz"),
            ),
            "multi": _web_pages(manuals / "debian-handbook/html"),
            "code": _c_files(usr / "src/linux-source-6.1.tar.xz"),
        }
        for part, lines in parts.items():
            write_in_turn(lines, scratch / "corpus" / part)
        (scratch / "corpus").rename(folder)


def _download(scratch: Path) -> Path:
    done = subprocess.run(
        ["apt-get", "download", *PACKAGES], cwd=scratch, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(
            f"{done.stderr}\nCould not download the default corpus. "
            "On Debian 12, run `apt-get update` first; elsewhere, pass --corpus DIR."
        )
    tree = scratch / "tree"
    for package in sorted(scratch.glob("*.deb")):
        subprocess.run(["dpkg-deb", "--extract", package, tree], check=True)
    return tree


def _line(name: object, text: str) -> bytes:
    return to_line({"text": text, "meta": {"path": str(name)}})


def _plain_pages(site: Path) -> Iterator[bytes]:
    for page in sorted(site.glob("**/*.txt")):
        yield _line(page.relative_to(site), page.read_text("utf-8", "replace"))


def _web_pages(site: Path) -> Iterator[bytes]:
    for page in sorted(site.glob("**/*.html")):
        untagged = re.sub("<[^>]+>", "", page.read_text("utf-8", "replace"))
        yield _line(page.relative_to(site), html.unescape(untagged))


def _dictionary(path: Path) -> Iterator[bytes]:
    with gzip.open(path, "rt", encoding="latin-1", newline="") as file:
        paragraphs = file.read().split("\n\n")
    for first in range(0, len(paragraphs), PARAGRAPHS_PER_DOCUMENT):
        text = "\n\n".join(paragraphs[first : first + PARAGRAPHS_PER_DOCUMENT])
        yield _line(f"gcide/{first}", text)


def _c_files(path: Path) -> Iterator[bytes]:
    taken = 0
    with tarfile.open(path, "r|*") as tar:
        while taken < CODE_BYTES and (entry := tar.next()):
            if entry.isreg() and entry.name[-2:] in (".c", ".h") and entry.size <= LARGEST_SOURCE:
                source = tar.extractfile(entry).read()
                taken += len(source)
                yield _line(entry.name, source.decode("utf-8", "replace"))
