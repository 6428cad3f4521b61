import os

import pytest

from tests.support import cli, dataset_of, jsonl, put, python

pytestmark = pytest.mark.slow

ON_LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
TWO_NODES = """
import contextlib, os, pathlib, threading, time
import ray, tokenloom as tl
from ray.cluster_utils import Cluster
from tokenloom.building import plan
from tokenloom.building.executors.ray import without_reporting
plan.GROUP_BYTES = 2

def step(text):
    if os.getenv("ON_RAY"):
        import ray
        pathlib.Path(os.getenv("ON_RAY"), ray.get_runtime_context().get_node_id()).touch()
        time.sleep(0.4)
    return text.upper()

options = dict(tokenizer="bytes", clean=step, quiet=True)
tl.build("in", "local", **options)
os.environ["ON_RAY"] = os.path.abspath("seen")
node = dict(num_cpus=1, object_store_memory=80 << 24, node_ip_address="127.0.0.1")
quiet = contextlib.ExitStack()
quiet.enter_context(without_reporting())
cluster = Cluster(initialize_head=True, head_node_args=node | dict(include_dashboard=False))
second = cluster.add_node(**node)

def kill_halfway():
    while len(os.listdir("seen")) < 2:
        time.sleep(0.05)
    cluster.remove_node(second, allow_graceful=False)
    pathlib.Path("killed_after").write_text(str(len(list(pathlib.Path("ray").glob("receipts/*/*")))))

threading.Thread(target=kill_halfway, daemon=True).start()
try:
    tl.build("in", "ray", executor="ray", ray_address=cluster.address, **options)
finally:
    cluster.shutdown()
    quiet.close()
"""


def test_two_nodes_of_which_one_is_killed_give_a_local_builds_bytes(tmp_path):
    for number in range(24):
        put(tmp_path / f"in/{number}.jsonl", jsonl([f"text {number}"]))
    (tmp_path / "seen").mkdir()
    done = python(TWO_NODES, cwd=tmp_path, env=os.environ | ON_LOOPBACK)
    assert done.returncode == 0, done.stderr
    assert int((tmp_path / "killed_after").read_text()) < 20
    assert dataset_of(tmp_path / "ray") == dataset_of(tmp_path / "local")


def test_a_local_cluster_is_started_and_a_bad_record_is_named(tmp_path):
    put(tmp_path / "a.jsonl", jsonl(["a"]) + b"broken\n")
    command = "build", "a.jsonl", "--out", "d", "--tokenizer", "bytes", "--executor", "ray"
    options = {"cwd": tmp_path, "env": os.environ | ON_LOOPBACK | {"RAY_ADDRESS": ""}}
    done = cli(*command, "--workers", 1, **options)
    assert done.returncode == 1 and "a.jsonl, line 2: broken JSON" in done.stderr
    assert "Traceback" not in done.stderr


TWO_LOCAL_CLUSTERS = """
import functools, shutil, tokenloom as tl
from tokenloom.building import annotating
from tokenloom.building.executors.ray import connected
from tokenloom.curation import pieces
annotating.PIECE_DOCUMENTS = pieces.PIECE_DOCUMENTS = 2

@functools.cache
def model():
    return {"a": 1, "b": 2}

try:
    tl.build("a.jsonl", "bad", tokenizer="bytes", executor="ray", workers=1, quiet=True)
except tl.Error as error:
    print(error)

data = tl.write([[97], [98], [98], [97], [97]], "d", tokenizer="bytes")
score = lambda texts: [model()[text] for text in texts]
options = dict(rules=["no-text=0"], dedup="exact", quiet=True)
with connected("local", 2):  # one cluster serves both
    data = tl.annotate(data, "n", score, executor="ray", workers=2, quiet=True)
    on_ray = tl.curate(data, "ray", executor="ray", **options)
shutil.rmtree("d/measures")
print(on_ray.version == tl.curate(data, "local", **options).version, len(on_ray))
print(data.attributes("n")["n"].to_pylist())
"""


def test_one_local_cluster_names_a_bad_record_and_a_second_annotates_and_curates(tmp_path):
    put(tmp_path / "a.jsonl", jsonl(["a"]) + b"broken\n")
    env = os.environ | ON_LOOPBACK | {"RAY_ADDRESS": ""}
    done = python(TWO_LOCAL_CLUSTERS, cwd=tmp_path, env=env)
    assert "a.jsonl, line 2: broken JSON" in done.stdout, done.stderr
    assert done.stdout.endswith("True 2\n[1, 2, 2, 1, 1]\n"), done.stderr
    assert "Traceback" not in done.stdout + done.stderr
