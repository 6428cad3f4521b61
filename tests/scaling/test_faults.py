"""Whichever request fails, the result is the clean one or an error."""

import itertools
import os
import re
import time
from collections import Counter

import numpy as np
import pytest

import tokenloom as tl
from tests.scaling.cloud import CUT, DATE
from tests.scaling.servers import free_ports
from tests.support import EOS, build, jsonl, python, texts_of
from tokenloom.io import remote

BUSY = 503, {}


def stored_result(cloud):
    return {name: data for name, data in cloud.objects.items() if name.startswith("out/")}


def building(cloud):
    build("s3://b/in/*/*.jsonl", "s3://b/out", workers=1)
    return stored_result(cloud)


def cleaning(cloud):
    tl.clean("s3://b/in", "s3://b/out", clean="collapse-spaces", workers=1, quiet=True)
    return stored_result(cloud)


def loading(cloud, url="s3://b/data"):
    loader = tl.Loader(tl.open(url), seq_len=2, global_batch_size=1, epochs=1, shuffle="none")
    return [token for batch in loader for token in batch["input_ids"][0].tolist()]


def loading_a_glob(cloud):
    return loading(cloud, "s3://b/flat/*/*.tok16")


@pytest.mark.slow
@pytest.mark.parametrize("work", [building, cleaning, loading, loading_a_glob])
def test_a_fault_at_any_request_gives_the_clean_result_or_an_error(cloud, monkeypatch, work):
    """A dataset's load and a glob's listings get each fault. Others take turns, or $ALL_FAULTS."""
    for letter in "ab":
        cloud.objects[f"in/{letter}/x.jsonl"] = jsonl([letter * 2])
        cloud.objects[f"flat/{letter}/x.tok16"] = np.array(
            [ord(letter)] * 2 + [EOS], "<u2"
        ).tobytes()
    assert texts_of(build("s3://b/in", "s3://b/data")) == ["aa", "bb"]
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", "0")
    monkeypatch.setenv("TOKENLOOM_RETRY_SECONDS", "0.0001")  # enough for one retry
    before = dict(cloud.objects)

    def run(target=None, turn=None, fault=None):
        """Fail the request `target` at its `turn`, or each time."""
        turns = itertools.count()

        def choose(request):
            return fault if request == target and turn in (None, next(turns)) else None

        cloud.objects, cloud.requests, cloud.fault = dict(before), [], choose
        return work(cloud)

    clean = run()
    if work in (loading, loading_a_glob):
        assert clean[:5] == [97, 97, EOS, 98, 98]
    errors, kinds = 0, list(itertools.product([BUSY, CUT], ["passing", "lasting"]))
    for number, (request, count) in enumerate(sorted(Counter(cloud.requests).items())):
        is_listing = re.search(r"'prefix': '(in|flat)/(\w/)?'", request)
        gets_all = work is loading or is_listing or os.environ.get("ALL_FAULTS")
        for fault, duration in kinds if gets_all else [kinds[number % len(kinds)]]:
            if duration == "passing":
                assert all(run(request, turn, fault) == clean for turn in range(count)), request
                continue
            try:
                assert run(request, None, fault) == clean, request
            except tl.Error as error:
                errors += 1
                assert "s3://b/" in str(error) and "tries" in str(error), request
                for name in {"out/manifest.json", "out/cleaned.json"} & cloud.objects.keys():
                    assert cloud.objects[name] == clean[name], request
    assert errors >= 5


@pytest.mark.parametrize("base", ["s3://b", "{web}/b"], ids=["s3", "web"])
@pytest.mark.parametrize("action", [remote.read, remote.info])
def test_retry_after_is_obeyed_within_the_budget(cloud, monkeypatch, base, action):
    cloud.objects["a"], url = b"text", f"{base.format(web=cloud.url)}/a"
    expected, pauses = action(url), []
    monkeypatch.setattr(time, "sleep", pauses.append)
    dated = {"Date": DATE, "Retry-After": DATE.replace("00:00:00", "00:00:09")}
    answers = [(429, {"Retry-After": "7"}), (503, dated), (503, {"Retry-After": "soon"})]
    cloud.fault = lambda _: answers.pop(0) if answers else None
    assert action(url) == expected
    assert pauses[:2] == [7, 9] and pauses[2] < 1

    pauses.clear()
    cloud.fault = lambda _: (503, {"Retry-After": "50"})
    with pytest.raises(tl.Error, match=r"wait of 50 s.*TOKENLOOM_RETRY_SECONDS"):
        action(url)
    assert pauses == [50, 50]


def test_a_server_that_refuses_signed_urls_is_read_through_s3fs(cloud):
    cloud.objects["a"] = b"text"
    answers = itertools.cycle([(403, {}), None])
    cloud.fault = lambda _: next(answers) if len(cloud.requests) <= 16 else None
    assert [remote.read("s3://b/a", 1, 3) for _ in range(10)] == [b"ex"] * 10
    assert len(cloud.requests) == 18


def test_reads_share_a_connection_but_none_with_unread_bytes(cloud):
    cloud.objects["a"], url = bytes(range(256)) * 20_000, f"{cloud.url}/b/a"
    assert [remote.read(url, n, n + 1) for n in range(5)] == [bytes([n]) for n in range(5)]
    assert cloud.connections == 1
    chunks = remote.chunks(url, 0, 5_120_000)
    next(chunks)
    chunks.close()
    assert remote.read(url, 7, 9) == b"\7\10" and cloud.connections == 2


def test_a_connection_that_the_server_closed_while_idle_is_no_fault(cloud, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_RETRY_SECONDS", "0")
    cloud.objects["a"], cloud.hangs_up = b"text", True
    assert [remote.read(f"{cloud.url}/b/a") for _ in range(3)] == [b"text"] * 3


def test_redirects_and_proxies_are_followed(cloud):
    cloud.objects["a"] = b"text"
    cloud.fault = lambda request: (302, {"Location": "/b/a"}) if "/moved" in request else None
    assert remote.read(f"{cloud.url}/moved", 1, 3) == b"ex"
    (closed,) = free_ports(1)
    code = f"from tokenloom.io import remote; print(remote.read('http://127.0.0.1:{closed}/b/a'))"
    env = os.environ | {"http_proxy": cloud.url, "no_proxy": "", "TOKENLOOM_RETRY_SECONDS": "0"}
    assert python(code, env=env).stdout == "b'text'\n"
