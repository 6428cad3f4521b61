import itertools
import shutil
import time

import boto3
import pytest
from botocore.exceptions import ClientError

from tests.scaling import servers
from tests.support import require
from tokenloom.core import redaction
from tokenloom.io import remote

_numbers = itertools.count()


@pytest.fixture(scope="session", params=["moto", "seaweed"])
def server(request, tmp_path_factory):
    require(request.param == "moto" or shutil.which("weed"), "SeaweedFS is not installed")
    with getattr(servers, request.param)(tmp_path_factory.mktemp("server")) as port:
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
def bucket(server, monkeypatch, tmp_path):
    """The URL of an empty folder, behind the proxy."""
    settings = {"AWS_ENDPOINT_URL": server.url, "TOKENLOOM_CACHE": str(tmp_path / "cache")}
    for name, value in (servers.CREDENTIALS | settings).items():
        monkeypatch.setenv(name, value)
    server.reset()
    remote._file_system.cache_clear()
    yield f"s3://bucket/{next(_numbers)}"
    redaction.SECRETS.clear()


@pytest.fixture
def upload(server, bucket):
    def put(name, data):
        server.client.put_object(Bucket="bucket", Key=f"{bucket[12:]}/{name}", Body=data)
        return f"{bucket}/{name}"

    return put
