"""A quick server on loopback that shows one dictionary of objects as four kinds of storage.

It speaks as much of S3, Google Cloud Storage, Azure and the Hub as their real clients need here.
"""

import gzip
import hashlib
import json
import re
import threading
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

ROOTS = {
    "s3": "s3://b",
    "gs": "gs://b",
    "abfs": "abfs://box@account.dfs.core.windows.net",
    "hf": "hf://datasets/owner/name",
}
DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
CUT = "cut"
_PAGE = 3  # names in one answer to a listing of S3


class Cloud(ThreadingHTTPServer):
    """`fault(request)` may return `CUT`, or a status and headers to answer with."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.requests, self.sent, self.connections = {}, [], 0, 0
        self.encoded = set()
        """The names that have `Content-Encoding: gzip`."""
        self.transcodes = False
        """Whether those are sent whole and decompressed, whatever the client asks for."""
        self.hangs_up = False
        """Whether each connection is closed after its answer, without a word."""
        self.fault = lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, *_):
        pass  # clients hang up

    def tag(self, name):
        return hashlib.md5(self.objects[name]).hexdigest()

    def listed(self, prefix, delimiter):
        """Return the sorted names with this prefix, each with whether it is a folder."""
        found = set()
        for name in list(self.objects):
            if name.startswith(prefix):
                first, slash, _ = name[len(prefix) :].partition("/")
                found.add((f"{prefix}{first}/", True) if slash and delimiter else (name, False))
        return sorted(found)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def route(self):
        url = urlsplit(self.path)
        self.query = {k: v for k, v in parse_qsl(url.query) if not k.startswith("X-Amz")}
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.range = self.headers["Range"] or self.headers["x-ms-range"]
        request = f"{self.command} {unquote(url.path)} {self.query} {self.range}"
        self.server.requests.append(request)
        self.fault = self.server.fault(request)
        if self.fault not in (None, CUT):
            return self.answer(self.fault[0], b"", self.fault[1])
        for pattern, method in [
            (r"/b/?", self.s3_listing),
            (r"/b/(.+)", self.s3_object),
            (r"/storage/v1/b/b/o/?", self.gs_listing),
            (r"/storage/v1/b/b/o/(.+)", self.gs_info),
            (r"/download/storage/v1/b/b/o/(.+)", self.download),
            (r"/upload/storage/v1/b/b/o", self.gs_upload),
            (r"/azure/box", self.azure_listing),
            (r"/azure/box/(.+)", self.download),
            (
                r"/api/datasets/owner/name(?:/revision/\w+)?",
                lambda: self.json({"id": "owner/name"}),
            ),
            (r"/api/datasets/owner/name/tree/\w+/?(.*)", self.hub_listing),
            (r"/api/datasets/owner/name/paths-info/\w+", self.hub_info),
            (r"/datasets/owner/name/resolve/\w+/(.+)", self.download),
        ]:
            if match := re.fullmatch(pattern, unquote(url.path)):
                return method(*match.groups())
        return self.answer(404)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = route

    def answer(self, status, data=b"", headers=()):
        if self.fault == CUT:
            self.close_connection = True
            if self.command == "HEAD" or not data:
                return
        self.close_connection |= self.server.hangs_up
        self.send_response_only(status)
        for header in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(data)
            self.wfile.write(data[: len(data) // 2] if self.fault == CUT else data)

    def json(self, value):
        self.answer(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def download(self, name):
        if (data := self.server.objects.get(name)) is None:
            return self.answer(404, b"", {"x-ms-error-code": "BlobNotFound"})
        headers = {"ETag": f'"{self.server.tag(name)}"', "Last-Modified": DATE}
        if name in self.server.encoded:
            if self.server.transcodes or "gzip" not in self.headers.get("Accept-Encoding", ""):
                return self.answer(200, gzip.decompress(data))
            headers["Content-Encoding"] = "gzip"
        headers["x-ms-blob-type"] = "BlockBlob"
        if not self.range:
            return self.answer(200, data, headers)
        first, last = self.range.removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or len(data)), len(data) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self.answer(206, data[first : last + 1], headers)

    def s3_object(self, name):
        objects = self.server.objects
        if self.command == "DELETE":
            objects.pop(name, None)
            return self.answer(204)
        if self.command != "PUT":
            return self.download(name)
        if source := self.headers["x-amz-copy-source"]:
            objects[name] = objects[unquote(source).partition("b/")[2]]
            return self.answer(200, b"<CopyObjectResult></CopyObjectResult>")
        objects[name] = self.body
        return self.answer(200)

    def s3_listing(self):
        names = self.server.listed(self.query.get("prefix", ""), self.query.get("delimiter"))
        first = int(self.query.get("continuation-token", 0))
        text = f"<IsTruncated>{str(first + _PAGE < len(names)).lower()}</IsTruncated>"
        if first + _PAGE < len(names):
            text += f"<NextContinuationToken>{first + _PAGE}</NextContinuationToken>"
        for name, is_folder in names[first : first + _PAGE]:
            if is_folder:
                text += f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            else:
                text += f"<Contents><Key>{name}</Key><ETag>{self.server.tag(name)}</ETag>"
                text += f"<Size>{len(self.server.objects[name])}</Size></Contents>"
        self.answer(200, f"<ListBucketResult>{text}</ListBucketResult>".encode())

    def gs_entry(self, name):
        entry = {"bucket": "b", "name": name, "size": str(len(self.server.objects[name]))}
        entry["md5Hash"] = self.server.tag(name)
        return entry | ({"contentEncoding": "gzip"} if name in self.server.encoded else {})

    def gs_info(self, name):
        return self.json(self.gs_entry(name)) if name in self.server.objects else self.answer(404)

    def gs_listing(self):
        names = self.server.listed(self.query.get("prefix", ""), self.query.get("delimiter"))
        items = [self.gs_entry(name) for name, is_folder in names if not is_folder]
        self.json({"items": items, "prefixes": [name for name, is_folder in names if is_folder]})

    def gs_upload(self):
        header = f"Content-Type: {self.headers['Content-Type']}\n\n".encode()
        about, content = BytesParser().parsebytes(header + self.body).get_payload()
        name = json.loads(about.get_payload())["name"]
        self.server.objects[name] = content.get_payload(decode=True)
        self.json(self.gs_entry(name))

    def azure_listing(self):
        prefix, delimiter, text = self.query.get("prefix", ""), self.query.get("delimiter", ""), ""
        for name, is_folder in self.server.listed(prefix, delimiter):
            if is_folder:
                text += f"<BlobPrefix><Name>{name}</Name></BlobPrefix>"
            else:
                text += f"<Blob><Name>{name}</Name><Properties><Etag>{self.server.tag(name)}</Etag>"
                text += f"<Content-Length>{len(self.server.objects[name])}</Content-Length>"
                text += "<BlobType>BlockBlob</BlobType></Properties></Blob>"
        text = f"<Prefix>{prefix}</Prefix><Delimiter>{delimiter}</Delimiter><Blobs>{text}</Blobs>"
        text = f'<EnumerationResults ContainerName="box">{text}</EnumerationResults>'
        self.answer(200, text.encode(), {"Content-Type": "application/xml"})

    def hub_entry(self, name, is_folder):
        if is_folder:
            return {"type": "directory", "path": name.rstrip("/"), "oid": "0"}
        size = len(self.server.objects[name])
        return {"type": "file", "path": name, "size": size, "oid": self.server.tag(name)}

    def hub_listing(self, folder):
        prefix = f"{folder}/".lstrip("/")
        names = self.server.listed(prefix, self.query.get("recursive", "").lower() != "true")
        if folder and not names:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        return self.json([self.hub_entry(*name) for name in names])

    def hub_info(self):
        path = dict(parse_qsl(self.body.decode()))["paths"]
        names = self.server.listed(path, "/")
        self.json([self.hub_entry(*name) for name in names if name[0].rstrip("/") == path])

    def log_message(self, *_):
        pass
