"""A handler that lets urllib reuse connections. A new one costs more than reading a megabyte."""

import os
import ssl
import threading
import urllib.request
from collections.abc import Callable
from functools import cache, cached_property, partial
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from urllib.parse import urlsplit

from tokenloom.io.file_systems import CONNECTIONS


def opener() -> urllib.request.OpenerDirector:
    """Return this process's opener. A forked child must not speak on its parent's connections."""
    return _opener(os.getpid())


@cache
def _opener(process: int) -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(_KeepAlive())


class _Response(HTTPResponse):
    release: Callable[[bool], None] | None = None
    """Called once on closing, with whether the connection can take another request."""

    def close(self) -> None:
        release, self.release = self.release, None
        super().close()
        if release:
            release(self.length == 0 and not self.will_close)


class _KeepAlive(urllib.request.BaseHandler):
    handler_order = 400  # after urllib's handler of proxies, and before those of HTTP and HTTPS

    def __init__(self) -> None:
        self._idle: list[tuple[str, HTTPConnection]] = []
        self._lock = threading.Lock()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def http_open(self, request: urllib.request.Request) -> HTTPResponse | None:
        if request.host != urlsplit(request.full_url).netloc:
            return None  # it goes through a proxy, which urllib's own handlers know how to do
        origin = f"{request.type}://{request.host}"
        if connection := self._take(origin):
            try:
                return self._send(request, origin, connection)
            except (ConnectionError, ssl.SSLError):
                pass  # the server closed it while it was idle
        if request.type == "https":
            connection = HTTPSConnection(request.host, timeout=request.timeout, context=self._tls)
        else:
            connection = HTTPConnection(request.host, timeout=request.timeout)
        connection.response_class = _Response
        return self._send(request, origin, connection)

    https_open = http_open

    def _send(
        self, request: urllib.request.Request, origin: str, connection: HTTPConnection
    ) -> HTTPResponse:
        try:
            connection.request("GET", request.selector, headers=dict(request.header_items()))
            response = connection.getresponse()
        except BaseException:
            connection.close()
            raise
        assert isinstance(response, _Response)
        response.release = partial(self._release, origin, connection)
        response.url, response.msg = request.full_url, response.reason  # type: ignore[assignment]
        return response

    def _take(self, origin: str) -> HTTPConnection | None:
        with self._lock:
            for at in reversed(range(len(self._idle))):
                if self._idle[at][0] == origin:
                    return self._idle.pop(at)[1]
        return None

    def _release(self, origin: str, connection: HTTPConnection, is_reusable: bool) -> None:
        # The garbage collector may close a response while its thread holds the lock, so never wait.
        if not is_reusable or not self._lock.acquire(blocking=False):
            connection.close()
            return
        try:
            self._idle.append((origin, connection))
            if len(self._idle) > CONNECTIONS:
                self._idle.pop(0)[1].close()
        finally:
            self._lock.release()
