"""`build_on local|ray SOURCE OUT`: the seconds of a build, once any cluster has started."""

import json
import sys
import time
from contextlib import ExitStack

import tokenloom as tl
from tokenloom.building.executors import ray

if __name__ == "__main__":
    executor, source, out = sys.argv[1:]
    with ExitStack() as stack:
        if executor == "ray":
            stack.enter_context(ray.connected("local", 2))
        started = time.perf_counter()
        tl.build(source, out, tokenizer="gpt2", executor=executor, quiet=True)
        print(json.dumps({"seconds": time.perf_counter() - started}))
