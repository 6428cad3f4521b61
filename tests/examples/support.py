"""Running training scripts on one or several ranks, on loopback."""

import json
import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import NamedTemporaryFile

EXAMPLES = Path(__file__).parents[2] / "examples"
SETTINGS = {
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}
PRELOADED = ["torch._dynamo", "accelerate", "lightning", "transformers.trainer"]
"""These take ten seconds to import, so ranks are forked from a process that has imported them."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start(script, *arguments, ranks=None):
    """Start an example as its docstring says: under torchrun, if it has `ranks`."""
    command = [sys.executable]
    if ranks:
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
        command += [f"--master-port={free_port()}"]
    return subprocess.Popen(
        [*command, EXAMPLES / script, *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | SETTINGS,
    )


def results(process):
    """The JSON lines of a run that ends well."""
    output, _ = process.communicate(timeout=400)
    assert process.returncode == 0
    return _json_lines(output)


def run_forked(script, *arguments, ranks=None):
    """Do what `results(start(...))` does, but sooner. `script` may also be an absolute path."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    command = list(map(str, [EXAMPLES / script, *arguments]))
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    shared |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    places = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(ranks or 0)] or [{}]
    running = {}
    with NamedTemporaryFile("r") as output, NamedTemporaryFile("r") as errors:
        outputs = output.name, errors.name
        try:
            for place in places:
                variables = os.environ | SETTINGS | {name: str(v) for name, v in place.items()}
                process = context.Process(target=_be_rank, args=(command, variables, outputs))
                process.start()
                running[process.sentinel] = process
            while running:
                (process := running.pop(wait(list(running))[0])).join()
                assert process.exitcode == 0, errors.read()
        finally:
            for process in running.values():  # they would wait for a rank that has failed
                process.kill()
        return _json_lines(output.read())


def _be_rank(command, variables, outputs):
    import torch

    torch.set_num_threads(1)
    os.environ.clear()
    os.environ.update(variables)
    for stream, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def _json_lines(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"')]
