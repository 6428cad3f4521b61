"""What several test modules need: making input, and looking at output."""

import io
import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from functools import cache
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from xxhash import xxh3_128_hexdigest

import tokenloom as tl

EOS = 256


def jsonl(texts, field="text"):
    return "".join(json.dumps({field: text}) + "\n" for text in texts).encode()


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            data = data.encode() if isinstance(data, str) else data
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def require(present, reason):
    """Skip for something that the system lacks, except in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def build(sources, out, **options):
    return tl.build(sources, out, **{"tokenizer": "bytes", "quiet": True, **options})


def texts_of(dataset):
    """Decoded here, not by the code under test. For the bytes tokenizer."""
    documents = [ids.tolist() for ids in dataset]
    assert all(ids[-1] == EOS for ids in documents)
    return [bytes(ids[:-1]).decode() for ids in documents]


def origins_of(dataset):
    return [(origin.file, origin.record) for origin in map(dataset.origin, range(len(dataset)))]


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def ledger_of(folder):
    ledger = manifest_of(folder)["ledger"]
    return ledger["read"], ledger["kept"], ledger["dropped"]


def rejects_of(folder):
    return [json.loads(line) for line in (folder / "rejects.jsonl").read_text().splitlines()]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def dataset_of(folder):
    """The manifest and the shards that it names, without what earlier builds left."""
    manifest = manifest_of(folder)
    shards = [shard for split in manifest["splits"].values() for shard in split["shards"]]
    paths = [shard_path(folder, shard, role) for shard in shards for role in shard["files"]]
    return manifest, [path.read_bytes() for path in paths]


def shard_path(folder, shard, role):
    name = shard["files"][role]
    return folder / "shards" / name[:2] / f"{name}.{role}"


def save_manifest(folder, manifest):
    """Write an edited manifest with the checksum that docs/format.md specifies for it."""
    manifest = {key: value for key, value in manifest.items() if key != "checksum"}
    compact = json.dumps(manifest, separators=(",", ":")).encode()
    put(
        folder / "manifest.json",
        json.dumps(manifest | {"checksum": xxh3_128_hexdigest(compact[:-1])}),
    )


def cli(*arguments, **options):
    command = [sys.executable, "-m", "tokenloom", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@cache
def real_texts():
    """About 1 MB of code, prose and Asian scripts from Python's own library."""
    library = Path(sysconfig.get_path("stdlib"))
    paths = [*sorted(library.glob("*.py"))[::8], library / "pydoc_data" / "topics.py"]
    paths += sorted(library.glob("test/cjkencodings/*-utf8.txt"))
    return [path.read_text(encoding="utf-8")[:300_000] for path in paths]


@cache
def reference(name):
    """`tokenizers` itself, set up as the docs promise."""
    path = name if Path(name).is_file() else hf_hub_download(name, "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def reference_ids(name, texts):
    return [e.ids for e in reference(name).encode_batch_fast(texts, add_special_tokens=False)]
