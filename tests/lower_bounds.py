"""Print pip constraints that hold the dependencies at their lower bounds, for `make test-lowest`.

The arguments name the extras to include. A package with several bounds gets the highest.
"""

import re
import sys
import tomllib
from pathlib import Path


def lower_bounds(project, extras):
    requirements = list(project["dependencies"])
    for extra in extras:
        requirements += project["optional-dependencies"][extra]
    bounds = {}
    for requirement in requirements:
        name, version = re.match(r"([\w.-]+)[>=]=([\d.]+)", requirement).groups()
        bounds[name] = max(bounds.get(name, ()), tuple(map(int, version.split("."))))
    return [f"{name}=={'.'.join(map(str, version))}" for name, version in bounds.items()]


if __name__ == "__main__":
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    print(*lower_bounds(settings["project"], sys.argv[1:]), sep="\n")
