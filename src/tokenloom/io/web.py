"""Reading over HTTP with the standard library, so that `https://` needs no extra package."""

import base64
import errno
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast
from urllib.parse import quote, unquote

from tokenloom.core.errors import Error
from tokenloom.core.redaction import Secret, secret_for

if TYPE_CHECKING:
    from http.client import HTTPResponse

DOCTYPE = b"<!doctype html>"
_FIRST_BYTES = {"Range": f"bytes=0-{len(DOCTYPE) - 1}"}
_TIMEOUT = 60


def refuse_page(url: str, name: str, head: bytes, content_type: str = "") -> None:
    """Raise if the file `name`, whose first bytes are `head`, is an unexpected web page."""
    declared = content_type == "text/html" and head.startswith((b"<", b"\n"))
    is_page = declared or head[: len(DOCTYPE)].lower() == DOCTYPE
    if is_page and not name.lower().endswith((".html", ".htm", ".xhtml")):
        raise Error(
            f'{url} gave a web page, such as a login or a folder listing, instead of "{name}". '
            "Check the URL and the credentials, and that the file is shared and within its quota."
        )


def _request(url: str, headers: dict[str, str]) -> "HTTPResponse":
    import urllib.error
    import urllib.request  # slow to import

    from tokenloom.io.keep_alive import opener

    login, query = Secret() if "?" in url else secret_for(url)  # only signed URLs have a query here
    address = quote(url, safe="%/:=&@+,;~[]!$'()*?") + (f"?{query}" if query else "")
    request = urllib.request.Request(address, headers={"User-Agent": "tokenloom", **headers})
    if login:
        basic = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
    try:
        return cast("HTTPResponse", opener().open(request, timeout=_TIMEOUT))
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == 416 and headers is _FIRST_BYTES:  # the file is empty
            return _request(url, {})
        if error.code >= 500 or error.code in (408, 429):
            raise
        kind = FileNotFoundError if error.code in (404, 410) else PermissionError
        raise kind(errno.EACCES, f"HTTP {error.code} {error.reason}") from None


def info(url: str) -> dict[str, object]:
    """Describe a file as fsspec does. This uses a short GET, because signed URLs forbid HEAD."""
    with _request(url, _FIRST_BYTES) as response:
        headers, head = response.headers, response.read(len(DOCTYPE))
    refuse_page(url, url.rpartition("/")[2], head, headers.get_content_type())
    size = headers.get("Content-Range", "").rpartition("/")[2] or headers["Content-Length"]
    if not (size or "").isdecimal():
        raise PermissionError(errno.EACCES, "the server tells no size. Download it first")
    version = headers["ETag"] or headers["Last-Modified"]
    return {"name": url, "type": "file", "size": int(size), "ETag": version}


def read(url: str, start: int, stop: int | None) -> bytes:
    """Read a range in one piece if it is not huge, since joining pieces would copy them."""
    return b"".join(chunks(url, start, stop, size=1 << 24))


def chunks(
    url: str, start: int, stop: int | None, name: str = "", *, size: int = 1 << 20
) -> Iterator[bytes]:
    """Yield a range, even if the server ignores ranges. With a file `name`, refuse a web page."""
    wanted = f"bytes={start}-{'' if stop is None else stop - 1}"
    with _request(url, {"Range": wanted} if start or stop else {}) as response:
        at = start if response.status == 206 else 0
        while stop is None or at < stop:
            data = response.read(min(size, (start if at < start else stop or 1 << 62) - at))
            if not data:
                if stop is not None or response.length:
                    raise ConnectionError("the connection was cut")
                return
            if name and at == 0:
                refuse_page(url, name, data, response.headers.get_content_type())
            if at >= start:
                yield data
            at += len(data)
