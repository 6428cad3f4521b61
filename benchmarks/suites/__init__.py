"""A suite is a module with `measure(bench)`, which yields `Result`s, and a line in this table."""

from benchmarks.suites import build, loader, memory, scale

SUITES = {
    "build": build.measure,
    "memory": memory.measure,
    "loader": loader.measure,
    "scale": scale.measure,
}
