"""S3 servers on loopback, and a proxy that adds delay and faults. The benchmarks use them too."""

import http.client
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}
IDENTITIES = """{"identities": [{"name": "tests", "actions": ["Admin", "Read", "Write", "List"],
    "credentials": [{"accessKey": "testing", "secretKey": "testing"}]}]}"""


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in sockets]
    for probe in sockets:
        probe.close()
    return ports


@contextmanager
def _serving(command, port, folder):
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        for _ in range(1200):
            assert process.poll() is None, (folder / "log").read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                break
            time.sleep(0.05)
        yield port
    finally:
        process.kill()
        process.wait()


def moto(folder):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    return _serving(command, port, folder)


def seaweed(folder, program="weed"):
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    (folder / "identities.json").write_text(IDENTITIES)
    command = [program, "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-s3.config=identities.json", "-volume.max=64", "-master.volumeSizeLimitMB=512"]
    told = subprocess.run([program, "server", "-h"], capture_output=True, text=True).stderr
    off = {"-master.telemetry": "false", "-s3.port.iceberg": "0", "-s3.port.lance": "0"}
    command += [f"{flag}={value}" for flag, value in off.items() if flag in told]
    return _serving(
        command + [f"-{n}={port}" for n, port in ports.items()], ports["s3.port"], folder
    )


class Proxy(ThreadingHTTPServer):
    """`faults` makes every n-th answer "busy", "cut" or "wrong", for paths that have `only`."""

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self, delay=0, only="", **faults):
        self.delay, self.only, self.faults = delay, only, faults
        self.seen, self.sent, self.made = Counter(), Counter(), Counter()

    def is_due(self, fault, path):
        self.seen[fault] += self.only in path
        due = self.only in path and self.seen[fault] % self.faults.get(fault, 1 << 62) == 0
        self.made[fault] += due
        return due

    def bytes_of(self, ending):
        return sum(size for path, size in list(self.sent.items()) if path.endswith(ending))

    def handle_error(self, *_):
        pass  # clients hang up


class _Forwarding(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(proxy.delay)
        if proxy.is_due("busy", self.path):
            return self.answer(503, [("Content-Length", "0")], b"")
        connection = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
        connection.request(self.command, self.path, body, dict(self.headers))
        response = connection.getresponse()
        data = response.read()
        connection.close()
        dropped = ("transfer-encoding", "connection", "content-length")
        headers = [(k, v) for k, v in response.getheaders() if k.lower() not in dropped]
        size = response.getheader("Content-Length", "0") if self.command == "HEAD" else len(data)
        if (
            self.command == "GET"
            and "list-type" not in self.path
            and response.status < 300
            and data
        ):
            proxy.sent[self.path.partition("?")[0]] += len(data)
            if proxy.is_due("wrong", self.path):
                at = len(data) // 2
                data = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
            elif proxy.is_due("cut", self.path):
                data, self.close_connection = data[: len(data) // 2], True
        return self.answer(response.status, [*headers, ("Content-Length", str(size))], data)

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass
