"""The peers' virtual environment, kept apart so that their pins never touch tokenloom's."""

import subprocess
import sys
from pathlib import Path

from benchmarks.report import say

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def pins() -> dict[str, str]:
    """From package to version."""
    lines = (line.partition("#")[0].strip() for line in REQUIREMENTS.read_text().splitlines())
    return dict(line.split("==") for line in lines if line)


def peers_python(folder: Path) -> Path:
    """The environment's interpreter. Installs first if that never finished, or the pins changed."""
    python, receipt = folder / "bin/python", folder / "installed.txt"
    wanted = {name: f"{name}=={version}" for name, version in pins().items()}
    listing = "\n".join(wanted.values())
    if python.exists() and receipt.exists() and receipt.read_text() == listing:
        return python

    say(f"Installing the peers into {folder} (a few minutes, once)")
    install = [python, "-m", "pip", "install", "--quiet"]
    litdata = wanted.pop("litdata")
    for command in (
        [sys.executable, "-m", "venv", folder],
        # Alone and first, so that no package that depends on torch gets to choose its build.
        [*install, wanted["torch"]],
        [*install, "--no-warn-conflicts", *wanted.values()],
        # It asks for torchvision, which tokens do not need and which would replace torch.
        [*install, "--no-deps", litdata],
    ):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(
                f"{done.stdout}{done.stderr}\nCould not install the peers in {folder}."
            )
    receipt.write_text(listing)
    return python
