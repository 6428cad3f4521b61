import gzip
import hashlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tokenloom as tl
from tests.support import build, cli, put, tar, texts_of

MEMBERS = {"a.cl": b"first", "b.cl": b"second"}
ARCHIVE = gzip.compress(tar(MEMBERS))
PAGES = {"quota": b"<!DOCTYPE html>Quota", "login": b"\n<html>Sign in"}


@pytest.fixture
def server(tmp_path, monkeypatch, limits):
    """It has no ranges, and cuts its first answer short."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            body = PAGES.get(self.path[1:], ARCHIVE)
            self.send_response(200)
            if self.path == "/login":
                self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            time.sleep(0.1)
            self.wfile.write(body[:50] if len(requests) == 1 else body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "cache"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{running.server_port}"
        limits(drive_url=f"{url}/download?id=")
        yield url, requests
        running.shutdown()


def listing(folder, **entry):
    return put(folder / "corpus_registry.json", json.dumps({"kernels.tar.gz": entry}))


def test_concurrent_builds_share_one_verified_download(server, tmp_path):
    url, requests = server
    path = listing(tmp_path, url=f"{url}/k", sha256=hashlib.sha256(ARCHIVE).hexdigest())
    flags = "--registry", path, "--tokenizer", "bytes", "--quiet", "--out"
    with ThreadPoolExecutor(3) as ranks:
        done = ranks.map(lambda n: cli("build", "kernels.tar.gz", *flags, tmp_path / n), "123")
        assert [run.stderr for run in done] == [""] * 3
    assert len(requests) == 2  # the one that was cut, and its repetition
    data = tl.open(tmp_path / "3")
    assert (texts_of(data), data.origin(0).file) == (["first", "second"], "kernels.tar.gz")


def test_benchpress_has_a_drive_id_and_the_hash_of_the_unpacked_folder(server, tmp_path):
    sums = sorted(hashlib.sha1(data).hexdigest() for data in MEMBERS.values())
    listing(tmp_path, url="1AbCdEfGh-iJkLm", hash=hashlib.sha1("".join(sums).encode()).hexdigest())
    assert len(build(tmp_path / "kernels.tar.gz", tmp_path / "d")) == 2
    assert set(server[1]) == {"/download?id=1AbCdEfGh-iJkLm"}


@pytest.mark.parametrize(("end", "message"), [("k", "registry says 0000"), ("quota", "a web page")])
def test_a_wrong_download_is_not_kept(server, tmp_path, end, message):
    listing(tmp_path, url=f"{server[0]}/{end}", sha256="0" * 64)
    with pytest.raises(tl.Error, match=message):
        build(tmp_path / "kernels.tar.gz", tmp_path / "d")
    assert not list(tmp_path.glob("cache/corpora/*/download"))


@pytest.mark.parametrize("page", PAGES)
def test_a_web_page_is_refused_whether_it_is_named_or_given_by_url(server, tmp_path, page):
    listing(tmp_path, url=(url := f"{server[0]}/{page}"))
    for source in (url, tmp_path / "kernels.tar.gz"):
        with pytest.raises(tl.Error, match="gave a web page"):
            build(source, tmp_path / "d")
