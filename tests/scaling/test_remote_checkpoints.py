import pytest

from tests.building.test_checkpoints import archive, documents, kill, run
from tests.support import contents, put
from tokenloom.io import remote


@pytest.mark.slow
def test_a_crash_keeps_the_finished_shards_in_a_bucket(server, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("STEP_LOG", str(log := tmp_path / "log"))
    source, limits = put(tmp_path / "a.tar.gz", archive(documents(170))), {"piece_bytes": 1 << 20}
    run(source, tmp_path / "local", limits)
    assert kill(source, bucket, at=165, limits=limits, scratch=str(tmp_path / "scratch"))
    log.write_text("")
    server.reset()
    run(source, bucket, limits)
    assert min(map(int, log.read_text().split())) > 100
    assert not server.bytes_of(".origins")
    for name, data in contents(tmp_path / "local").items():
        assert name.startswith("receipts") or remote.read(f"{bucket}/{name}") == data
    system, path = remote.connect(f"{bucket}/receipts")
    assert [name.rpartition(".")[2] for name in system.find(path)] == ["json"]
