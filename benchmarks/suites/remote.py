"""An epoch from an S3 server on loopback, with 30 ms added to each request and a cold cache."""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.environment import pins
from benchmarks.jobs.timing import ROWS, SEQ_LEN
from benchmarks.measuring import job, medians, require_same_tokens
from benchmarks.report import Result, say
from tests.scaling import servers

UNIT, DELAY = "M tokens/s", 0.03


def _upload(port: int, folders: dict[str, Path]) -> None:
    import boto3

    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
    client.create_bucket(Bucket="bench")
    for name, folder in folders.items():
        for path in filter(Path.is_file, folder.rglob("*")):
            key = f"{name}/{path.relative_to(folder)}"
            client.put_object(Bucket="bench", Key=key, Body=path.read_bytes())


def measure(bench: Bench) -> Iterator[Result]:
    os.environ.update(servers.CREDENTIALS)
    server = servers.seaweed if shutil.which("weed") else servers.moto
    tokens = tl.open(bench.dataset).num_tokens
    with bench.fresh_folder() as folder, server(folder) as port, servers.Proxy(port) as proxy:
        say("Uploading the same tokens in both formats")
        job(bench.peers, "load_litdata", "write", bench.flat, folder / "litdata")
        _upload(port, {"ours": bench.dataset, "litdata": folder / "litdata"})
        fetched, firsts = [], []

        def speed(workers: int | None, limit: int = 0) -> float:
            proxy.reset(delay=DELAY)
            with bench.fresh_folder() as cache:
                env = {"AWS_ENDPOINT_URL": proxy.url, "HOME": str(cache)}
                env |= {"TOKENLOOM_CACHE": str(cache), "TOKENLOOM_CACHE_SIZE": str(limit or "")}
                if workers is None:
                    output = job(sys.executable, "epoch", "s3://bench/ours", env=env).output
                    if limit:
                        fetched.append(proxy.bytes_of("") / (2 * tokens))
                    firsts.append(output["first"])
                else:
                    arguments = "epoch", "s3://bench/litdata", cache, workers
                    output = job(bench.peers, "load_litdata", *arguments, env=env).output
            require_same_tokens("litdata", output["tokens"], tokens)
            return output["tokens"] / 1e6 / output["seconds"]

        trials = {"tokenloom": partial(speed, None), "tenth": partial(speed, None, tokens // 5)}
        trials |= {f"litdata, {count} workers": partial(speed, count) for count in (0, 2)}
        speeds = medians(trials, bench.repeats, UNIT)
        env = {"AWS_ENDPOINT_URL": proxy.url}
        costs = job(sys.executable, "transports", "s3://bench/ours", env=env).output
        proxy.shutdown()
    ours, tight = speeds.pop("tokenloom"), speeds.pop("tenth")
    peer = f"litdata {pins()['litdata']}", max(speeds.values())
    yield Result("loader, S3, block shuffle", UNIT, ours, peer, ("at least", 1.5))
    yield Result("  first batch", "s", float(np.median(firsts)))
    yield Result("  with a cache a tenth of the data", UNIT, tight, peer)
    yield Result(
        "    fetched for each byte delivered", "bytes", max(fetched), target=("at most", 1.2)
    )
    yield Result("  reading by signed URLs", "CPU s/GB", costs["signed"], ("s3fs", costs["s3fs"]))
    bench.notes.append(
        f"remote: {server.__name__}, the proxy and the loader share the cores. litdata's cache "
        "always has room for all the data."
    )
    yield from _mixing(bench)


def _mixing(bench: Bench) -> Iterator[Result]:
    """Measure how much the share of rows from the data's first half swings between stretches."""

    def swing(shuffle: str, steps: int) -> float:
        options = {"seq_len": SEQ_LEN, "global_batch_size": ROWS, "shuffle": shuffle}
        (phase,) = tl.Loader(tl.open(bench.dataset), **options)._stream.phases
        draws = np.arange(ROWS * 100_000)
        early = phase.shuffler.rows(np.zeros_like(draws), draws) < phase.rows.counts[0] / 2
        return 100 * float(early.reshape(-1, ROWS * steps).mean(axis=1).std())

    for steps in (1, 100, 1000):
        what = f"  swing of a half's share over {steps * ROWS:,} rows"
        yield Result(what, "points", swing("block", steps), ("full", swing("full", steps)))
