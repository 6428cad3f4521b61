"""`transports URL`: the CPU seconds that each way of reading S3 takes for a GB, in 1 MiB ranges."""

import json
import sys
import time
from collections.abc import Callable

from tokenloom.io import file_systems, remote, s3_ranges

RANGE, COUNT = 1 << 20, 256


def cost(read: Callable[[str, int, int], bytes], url: str, size: int) -> float:
    def read_range(_: int) -> int:
        return len(read(url, 0, min(RANGE, size)))

    read_range(0)  # makes the client
    started = time.process_time()
    total = sum(remote.threads().map(read_range, range(COUNT)))
    return (time.process_time() - started) / (total / 1e9)


if __name__ == "__main__":
    url, entry = max(remote.listing(sys.argv[1]).items(), key=lambda item: item[1]["size"])
    ways = {"signed": s3_ranges.read, "s3fs": file_systems.read}
    print(json.dumps({name: cost(read, url, entry["size"]) for name, read in ways.items()}))
