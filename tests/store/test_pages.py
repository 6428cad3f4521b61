"""Pages in flight, tested with an in-memory stand-in for a remote file."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tokenloom as tl
from tokenloom.io import pages, remote
from tokenloom.io.page_cache import PAGE
from tokenloom.io.remote_file import RemoteFile

PAGES = 6 * remote.THREADS
DATA = np.random.default_rng(0).bytes(PAGES * PAGE - 9)


class SlowFile(RemoteFile):
    def __init__(self, failures=0):
        super().__init__("slow", len(DATA), "identity", None)
        self.fetched, self.failures = [], [tl.Error("refused")] * failures

    def download(self, start, stop):
        time.sleep(0.01)
        if self.failures:
            raise self.failures.pop()
        self.fetched.extend(range(start, stop, PAGE))
        return memoryview(DATA)[start:stop]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path))


def runs(files, page_numbers):
    """Eight bytes of each page, from the files in turn."""
    offsets = np.array(page_numbers) * PAGE + 5
    return files, np.arange(len(offsets)) % len(files), offsets, np.full_like(offsets, 8)


def check_read(files, page_numbers):
    out = np.zeros(8 * len(page_numbers), np.uint8)
    pages.read_runs(*runs(files, page_numbers), out, np.arange(0, len(out), 8))
    assert out.tobytes() == b"".join(DATA[n * PAGE + 5 :][:8] for n in page_numbers)


@pytest.mark.parametrize("cache_size", ["1GB", "1MB", "0"])
def test_more_readers_than_request_threads_share_pages_and_all_finish(monkeypatch, cache_size):
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", cache_size)
    pages.page_cache()
    file = SlowFile()

    def work(seed):
        random = np.random.default_rng(seed)
        pages.read_ahead(*runs([file], random.integers(0, PAGES, 10)))
        check_read([file], random.integers(0, PAGES, 30).tolist())

    with ThreadPoolExecutor(remote.THREADS + 8) as readers:
        list(readers.map(work, range(remote.THREADS + 8), timeout=60))
    if cache_size == "1GB":
        assert set(Counter(file.fetched).values()) == {1}


def test_identical_files_in_one_read_are_fetched_once():
    first, second = SlowFile(), SlowFile()
    check_read([first, second], [3, 3, 4, 4])
    assert sorted(first.fetched + second.fetched) == [3 * PAGE, 4 * PAGE]


def test_pages_whose_request_failed_are_requested_again():
    file = SlowFile(failures=2)
    pages.read_ahead(*runs([file], [1]))
    with pytest.raises(tl.Error, match="refused"):
        check_read([file], [1])
    check_read([file], [1])
