import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tokenloom as tl
from tests.scaling.servers import Proxy
from tests.support import build, put, texts_of
from tokenloom.core import redaction
from tokenloom.io import remote, urls


@pytest.fixture
def web(tmp_path):
    """A server without ranges, behind the proxy."""
    put(tmp_path / "www/in/a.txt", "abcdefgh")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "www")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as files, Proxy(files.server_port) as proxy:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()
        files.shutdown()
    redaction.SECRETS.clear()


def test_wrong_bytes_without_tls_are_fetched_again(web, tmp_path):
    for turn in range(3):
        web.reset(wrong=3)
        web.seen["wrong"] = turn
        assert texts_of(build(f"{web.url}/in/a.txt", tmp_path / str(turn))) == ["abcdefgh"]
        assert web.made["wrong"]


def test_the_page_that_lists_a_folder_is_no_corpus(web, tmp_path):
    with pytest.raises(tl.Error, match="gave a web page"):
        build(f"{web.url}/in/", tmp_path / "d")


@pytest.mark.parametrize(("tls", "reads"), [(False, 2), (True, 1)])
def test_a_manifest_is_read_twice_only_without_tls(web, tmp_path, monkeypatch, tls, reads):
    tl.write([[1, 2]], tmp_path / "www/d")
    if tls:
        monkeypatch.setattr(remote, "_lacks_tls", lambda _: False)
    whole = []
    chunks = remote.web.chunks
    monkeypatch.setattr(
        remote.web, "chunks", lambda *given, **more: whole.append(given) or chunks(*given, **more)
    )
    assert len(tl.open(f"{web.url}/d")) == 1
    assert whole == [(f"{web.url}/d/manifest.json", 0, None)] * reads


@pytest.mark.parametrize("password", ["secret", "sec/ret", "sec#ret", "s?c@ret"])
def test_no_password_shows_wherever_the_url_is_given(web, tmp_path, password):
    url = web.url.replace("//", f"//me:{password}@") + "/absent?sig=hidden"
    assert urls.strip_credentials(url) == f"{web.url}/absent"  # before any request could go astray
    text = tmp_path / "www/in/a.txt"
    for attempt in (
        lambda: build(url, tmp_path / "d"),
        lambda: tl.open(url),
        lambda: build(text, tmp_path / "d", tokenizer=url),
    ):
        with pytest.raises(tl.Error, match=r"127\.0\.0\.1") as caught:
            attempt()
        assert "ret" not in str(caught.value) and "hidden" not in str(caught.value)
