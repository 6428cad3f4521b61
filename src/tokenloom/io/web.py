"""Reading over HTTP with the standard library, so that `https://` needs no extra."""

import base64
import errno
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from tokenloom.io.urls import secret_for

_TIMEOUT = 60
_LASTING = {404: FileNotFoundError, 410: FileNotFoundError}


def _request(url: str, headers: dict[str, str]) -> Any:
    user, query = secret_for(url)
    address = quote(url, safe="%/:=&@+,;~[]!$'()*") + f"?{query}" * bool(query)
    request = urllib.request.Request(address, headers={"User-Agent": "tokenloom", **headers})
    if user:
        login = base64.b64encode(unquote(user if ":" in user else f"{user}:").encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {login}")
    try:
        return urllib.request.urlopen(request, timeout=_TIMEOUT)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == 416 and headers.get("Range") == "bytes=0-0":  # an empty file
            return _request(url, {})
        if error.code >= 500 or error.code in (408, 429):
            raise
        kind = _LASTING.get(error.code, PermissionError)
        raise kind(errno.EACCES, f"HTTP {error.code} {error.reason}") from None


def info(url: str) -> dict[str, Any]:
    """As fsspec gives it. It asks for one byte, since a signed URL does not allow HEAD."""
    with _request(url, {"Range": "bytes=0-0"}) as response:
        headers = response.headers
        size = headers.get("Content-Range", "").rpartition("/")[2] or headers["Content-Length"]
        if not (size or "").isdecimal():
            raise PermissionError(errno.EACCES, "the server tells no size. Download it first")
        page = headers.get_content_type() == "text/html" and response.read(1) in (b"<", b"\n")
        if page and not url.lower().endswith((".html", ".htm")):
            raise PermissionError(errno.EACCES, "it gave a web page, such as a folder's or a login")
        version = headers["ETag"] or headers["Last-Modified"]
        return {"name": url, "type": "file", "size": int(size), "ETag": version}


def chunks(url: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """It also serves where ranges are not supported, by reading past the start."""
    wanted = f"bytes={start}-{'' if stop is None else stop - 1}"
    with _request(url, {"Range": wanted} if start or stop else {}) as response:
        at = start if response.status == 206 else 0
        while stop is None or at < stop:
            data = response.read(min(1 << 20, (start if at < start else stop or 1 << 62) - at))
            if not data:
                if stop is not None or response.length:
                    raise ConnectionError("the connection was cut")
                return
            if at >= start:
                yield data
            at += len(data)
