import itertools
import json
import shutil
import socket
import time
from contextlib import nullcontext
from urllib.parse import urlsplit

import boto3
import fsspec
import huggingface_hub
import pytest
from botocore.exceptions import ClientError

from tests.scaling import servers
from tests.scaling.cloud import Cloud
from tests.support import require
from tokenloom.core import redaction
from tokenloom.io import file_systems

_numbers = itertools.count()


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """Its port, or None. It stores nothing for its first 15 s, so it starts along with moto."""
    folder = tmp_path_factory.mktemp("seaweed")
    with servers.seaweed(folder) if shutil.which("weed") else nullcontext() as port:
        yield port


@pytest.fixture(scope="session", params=["moto", "seaweed"])
def server(request, seaweed, tmp_path_factory):
    require((is_moto := request.param == "moto") or seaweed, "SeaweedFS is not installed")
    with servers.moto(tmp_path_factory.mktemp("moto")) if is_moto else nullcontext(seaweed) as port:
        keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
        url = f"http://127.0.0.1:{port}"
        with pytest.MonkeyPatch.context() as patch:
            for name, value in servers.CREDENTIALS.items():
                patch.setenv(name, value)
            client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
        client.create_bucket(Bucket="bucket")
        for _ in range(100):  # until it has a volume to write to
            try:
                client.put_object(Bucket="bucket", Key="probe", Body=b"x")
                break
            except ClientError:
                time.sleep(0.2)
        with servers.Proxy(port) as proxy:
            proxy.client = client
            yield proxy
            proxy.shutdown()


@pytest.fixture
def bucket(server, monkeypatch, tmp_path, limits):
    """The URL of an empty folder, behind the proxy."""
    settings = {"AWS_ENDPOINT_URL": server.url, "TOKENLOOM_CACHE": str(tmp_path / "cache")}
    for name, value in (servers.CREDENTIALS | settings).items():
        monkeypatch.setenv(name, value)
    server.reset()
    limits(first_pause=0.001)
    file_systems._file_system.cache_clear()
    yield f"s3://bucket/{next(_numbers)}"
    redaction.SECRETS.clear()


@pytest.fixture
def upload(server, bucket):
    def put(name, data):
        server.client.put_object(Bucket="bucket", Key=f"{bucket[12:]}/{name}", Body=data)
        return f"{bucket}/{name}"

    return put


@pytest.fixture
def cloud(monkeypatch, tmp_path, limits):
    """An empty `Cloud`, at which the client of every kind of storage is pointed."""
    with Cloud() as server:
        azure = f"AccountName=account;AccountKey=a2V5;BlobEndpoint={server.url}/azure"
        settings = servers.CREDENTIALS | {
            "AWS_ENDPOINT_URL": server.url,
            "AZURE_STORAGE_CONNECTION_STRING": azure,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # which speaks gRPC
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "TOKENLOOM_CACHE": str(tmp_path / "cache"),
        }
        for scheme, options in {
            "gs": {"endpoint_url": server.url, "token": "anon", "project": "project"},
            "hf": {"endpoint": server.url, "token": False},
        }.items():
            monkeypatch.setitem(fsspec.config.conf, scheme, options)
            settings[f"FSSPEC_{scheme.upper()}"] = json.dumps(options)
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        _keep_to_loopback(monkeypatch)
        limits(first_pause=0.001)
        file_systems._file_system.cache_clear()
        yield server
        file_systems._file_system.cache_clear()
        server.shutdown()


def _keep_to_loopback(monkeypatch):
    """Check each new client's endpoint before its first request, and refuse to look up names."""
    make, look_up = fsspec.url_to_fs, socket.getaddrinfo
    endpoints = {
        "s3": lambda system: system.s3.meta.endpoint_url,
        "gs": lambda system: system.url("b/name"),
        "hf": lambda system: huggingface_hub.hf_hub_url("a/b", "name", endpoint=system.endpoint),
        "abfs": lambda system: system.service_client.url,
    }

    def checked_make(url, **options):
        system, path = make(url, **options)
        if endpoint := endpoints.get(urlsplit(url).scheme):
            assert urlsplit(endpoint(system)).hostname == "127.0.0.1"
        return system, path

    def checked_look_up(host, *arguments, **options):
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(fsspec, "url_to_fs", checked_make)
    monkeypatch.setattr(socket, "getaddrinfo", checked_look_up)
