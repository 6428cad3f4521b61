"""WARC files and saved pages. With `html=raw`, a document is the markup that was read."""

import gzip
import io
import zlib

import brotli
import pytest
from warcio.archiveiterator import ArchiveIterator

import tokenloom as tl
from tests.support import build, jsonl, ledger_of, manifest_of, origins_of, put, tar, texts_of
from tokenloom.io.zstd import zstd

TEXT = "The café by the quay opens when the tide is in — and closes when it is out."
PAGE = f"<html><body><nav><a href='/'>Home</a></nav><article><p>{TEXT}</p></article></body></html>"
BODY = PAGE.encode()
HTML = "Content-Type: text/html"
CUT = "WARC-Truncated: length"


def record(kind, block, *headers, url="http://a.example/"):
    lines = [f"WARC-Type: {kind}", f"WARC-Target-URI: {url}", "WARC-Date: 2024-04-25T16:24:44Z"]
    lines += [*headers, f"Content-Length: {len(block)}"]
    return "\r\n".join(["WARC/1.1", *lines, "", ""]).encode() + block + b"\r\n\r\n"


def response(body=BODY, *headers, status="200 OK", warc=(), **options):
    head = "\r\n".join([f"HTTP/1.1 {status}", *(headers or [HTML]), "", ""])
    return record("response", head.encode() + body, *warc, **options)


def coded(body, coding, *headers, **options):
    return response(body, HTML, f"Content-Encoding: {coding}", *headers, **options)


def chunked(body):
    chunks = [body[at : at + 26] for at in range(0, len(body), 26)]
    return b"".join(b"%X;a=b\r\n%s\r\n" % (len(c), c) for c in chunks) + b"0\r\nExpires: 0\r\n\r\n"


def raw(tmp_path, *records, **options):
    source = put(tmp_path / "a.warc", b"".join(records))
    return build(source, tmp_path / "d", clean="html=raw", **options)


def test_every_way_to_send_a_page_gives_the_page(tmp_path):
    in_chunks = "transfer-encoding: Chunked"
    records = [
        response(chunked(BODY), HTML, in_chunks),
        coded(chunked(gzip.compress(BODY)), "gzip", in_chunks),
        coded(zlib.compress(BODY), "deflate"),
        coded(zlib.compress(BODY, wbits=-15), "deflate"),
        coded(brotli.compress(BODY), "br"),
        coded(zstd.compress(BODY), "zstd"),
        coded(brotli.compress(gzip.compress(BODY)), "X-Gzip, br"),
        coded(BODY, "br", in_chunks),  # the crawler has decoded it
        coded(BODY, "identity"),
        response(BODY, "Server: without a type"),
        response(BODY, "Content-Type: a/b", warc=["WARC-Identified-Payload-Type: text/html"]),
        response(status="100 Continue\r\n\r\nHTTP/2 200"),
        response(PAGE.encode("cp1252"), f'{HTML}; charset="ISO-8859-1"'),
        response(PAGE.encode("gb18030"), f"{HTML};charset=gb2312"),
        response(PAGE.encode("utf-16"), f"{HTML}; charset=utf-8"),
        response(PAGE.encode("utf-8-sig"), f"{HTML}; charset=rot13"),
        record("resource", BODY, HTML),
    ]
    assert texts_of(raw(tmp_path, *records)) == [PAGE] * len(records)


def test_what_holds_no_page_is_counted_under_its_reason(tmp_path, limits):
    limits(page_bytes=1000)
    others = {
        "about the crawl": [record("warcinfo", b"a: b"), record("request", b"GET / HTTP/1.1\r\n")],
        "revisit of a page": [record("revisit", b"")],
        "HTTP redirect": [response(status="301 Moved")],
        "HTTP error": [response(status="404 Not Found"), response(status="503")],
        "HTTP status without a page": [response(status="206 Partial Content")],
        "not HTTP": [record("response", b"a.example. 60 IN A 192.0.2.1"), record("response", b"")],
        "not HTML": [
            response(b"%PDF", "Content-Type: application/pdf"),
            response(b"GIF89a", "Server: without a type"),
            record("conversion", b"text"),
        ],
        "page in segments": [response(warc=["WARC-Segment-Number: 1"])],
        "invalid encoding": [response(PAGE.encode("cp1252"), f"{HTML}; charset=utf-8")],
        "damaged page": [
            coded(gzip.compress(BODY)[:-20], "gzip"),
            coded(brotli.compress(BODY)[:-20], "br"),
            coded(zlib.compress(BODY)[:-20], "deflate"),
            response(chunked(BODY)[:50], HTML, "Transfer-Encoding: chunked"),
        ],
        "page too large": [
            response(BODY * 20),
            coded(gzip.compress(BODY * 9999), "gzip"),
            coded(zlib.compress(BODY * 9999), "deflate"),
            coded(brotli.compress(BODY * 9999, quality=1), "br"),
        ],
    }
    records = [one for some in others.values() for one in some]
    data = raw(tmp_path, *records, response())
    assert (texts_of(data), origins_of(data)) == ([PAGE], [("a.warc", len(records) + 1)])
    assert ledger_of(tmp_path / "d")[2] == {reason: len(some) for reason, some in others.items()}


def test_a_page_that_the_crawler_cut_ends_at_a_whole_character(tmp_path):
    cut, utf8 = BODY[: BODY.index("—".encode()) + 1], f"{HTML}; charset=utf-8"
    data = raw(tmp_path, response(cut, utf8, warc=[CUT]), response(), keep="truncated")
    assert texts_of(data) == [PAGE.partition("—")[0], PAGE]
    assert data.attributes("truncated")["truncated"].to_pylist() == [True, False]


def test_a_file_that_is_cut_anywhere_inside_a_record_is_an_error(tmp_path):
    first = response()
    for last in (response(), record("metadata", b"fetchTimeMs: 12345678901234567890")):
        for size in (3, 30, last.index(b"Length") + 8, len(last) - 10):
            with pytest.raises(tl.Error, match=r"a\.warc, record 2: .*WARC record"):
                raw(tmp_path, first, last[:size])
    with pytest.raises(tl.Error, match="ends too early"):
        raw(tmp_path, gzip.compress(first), gzip.compress(first)[:-30])


def with_host(page):
    return page | {"host": page["url"].split("/")[2]}


def test_url_and_date_serve_keep_where_map_and_val_key(tmp_path):
    records = [response(url=f"<http://{host}.example/{i}>") for host in "abcdefg" for i in (1, 2)]
    condition = "date >= '2024' and host != 'a.example'"
    options = {"map": with_host, "where": condition, "val_key": "host", "val_fraction": 0.5}
    splits = raw(tmp_path, *records, keep="url", **options), tl.open(tmp_path / "d", split="val")
    train, val = ([url[7] for url in s.attributes("url")["url"].to_pylist()] for s in splits)
    assert sorted(train + val) == list("bbccddeeffgg")
    assert train and val and not {*train} & {*val}


def test_markup_is_never_trained_on_unasked(tmp_path):
    crawl = put(tmp_path / "in/a.warc.gz", gzip.compress(response()))
    for source, options in [
        (crawl, {}),
        (put(tmp_path / "a.crawl", record("resource", BODY, HTML)), {}),
        (put(tmp_path / "a.tar", tar({"a.warc": response()})), {"clean": "ftfy"}),
        (put(tmp_path / "a.php", PAGE), {"format": "html"}),
        (tmp_path / "in", {}),
    ]:
        with pytest.raises(tl.Error, match='clean="html"'):
            build(source, tmp_path / "d", **options)


def test_without_the_step_a_folder_skips_pages_and_a_named_one_is_plain_text(tmp_path):
    put(tmp_path / "in/a.warc", response())
    put(tmp_path / "in/b.jsonl", jsonl(["tide"]))
    page = put(tmp_path / "in/c.html", PAGE)
    assert texts_of(build(tmp_path / "in", tmp_path / "d")) == ["tide"]
    skipped = manifest_of(tmp_path / "d")["files"]["skipped"]
    assert skipped == {"web pages, without the html step": 2}
    assert texts_of(build(page, tmp_path / "d")) == [PAGE]


def test_saved_pages_are_read_in_their_own_encodings_and_know_their_addresses(tmp_path):
    head = '<html><meta charset="macintosh"><link href="http://a.example/" rel=canonical>'
    put(tmp_path / "in/a.HTM", PAGE.replace("<html>", head).encode("mac-roman"))
    noted = "<!-- saved from url=(0017)http://b.example/ -->" + PAGE
    put(tmp_path / "in/b.html.gz", gzip.compress(noted.encode("utf-16")))
    put(tmp_path / "in/c.tar", tar({"c.xhtml": BODY}))
    tl.clean(tmp_path / "in", tmp_path / "c", clean=iter(["html"]), keep="url", quiet=True)
    data = build(tmp_path / "c", tmp_path / "d")
    assert texts_of(data) == [TEXT] * 3
    urls = data.attributes("url")["url"].to_pylist()
    assert urls == ["http://a.example/", "http://b.example/", None]


def test_a_saved_page_with_a_wrong_declaration_asks_for_its_encoding(tmp_path):
    page = '<meta charset="utf-8">' + PAGE
    source = put(tmp_path / "a.html", page.encode("cp1252"))
    with pytest.raises(tl.Error, match=r"a\.html: the page is not valid .* encoding="):
        build(source, tmp_path / "d", clean="html=raw")
    assert texts_of(build(source, tmp_path / "d", clean="html=raw", encoding="cp1252")) == [page]


def test_a_real_crawl_gives_the_pages_that_warcio_gives(tmp_path, fixtures):
    source = fixtures / "warc/sample-0000.warc.gz"
    pages = [
        one.content_stream().read().decode()
        for one in ArchiveIterator(io.BytesIO(source.read_bytes()))
        if one.rec_type == "response"
    ]
    assert texts_of(build(source, tmp_path / "d", clean="html=raw")) == pages
    assert ledger_of(tmp_path / "d") == (48, 22, {"about the crawl": 26})
