"""Running the examples as their docstrings say, on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def start(script, *arguments, ranks=None):
    """`script` is the name of an example, or an absolute path."""
    command = [sys.executable]
    if ranks:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    settings = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    settings |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [*command, EXAMPLES / script, *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | settings,
    )


def results(process):
    """The JSON lines of a run that ends well."""
    output, _ = process.communicate(timeout=400)
    assert process.returncode == 0
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"')]
