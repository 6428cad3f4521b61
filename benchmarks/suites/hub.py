"""The bytes that a build fetches for a Parquet file on `hf://`, from a server on loopback."""

import json
import sys
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import WORKERS, Bench
from benchmarks.corpus import sample
from benchmarks.measuring import run
from benchmarks.report import Result
from tests.scaling.cloud import ROOTS, Cloud

TEXT_BYTES = 200_000_000
ROWS_IN_GROUP = 1000


def measure(bench: Bench) -> Iterator[Result]:
    texts = [json.loads(line)["text"] for line in sample(bench.corpus, TEXT_BYTES)]
    file = pa.BufferOutputStream()
    pq.write_table(pa.table({"text": texts}), file, row_group_size=ROWS_IN_GROUP)
    with Cloud() as cloud, bench.fresh_folder() as folder:
        cloud.objects["a.parquet"] = data = file.getvalue().to_pybytes()
        env = {
            "FSSPEC_HF": json.dumps({"endpoint": cloud.url, "token": False}),
            "HF_ENDPOINT": cloud.url,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "TOKENLOOM_CACHE": str(folder / "cache"),
        }
        command = sys.executable, "-m", "tokenloom", "build", f"{ROOTS['hf']}/a.parquet"
        run(*command, "--out", folder / "d", "--tokenizer", "bytes", "--workers", WORKERS, env=env)
        cloud.shutdown()
    what = f"hf://, fetched for each byte of {len(data) / 1e6:.0f} MB of Parquet"
    yield Result(what, "bytes", cloud.sent / len(data), target=("at most", 1.2))
