"""A suite is a module with `measure(bench)`, which yields `Result`s, and a line in this table."""

from benchmarks.suites import (
    build,
    chat,
    checking,
    cluster,
    families,
    hub,
    loader,
    memory,
    objectives,
    packing,
    records,
    remote,
    repair,
    scale,
    shapes,
    verifying,
)

SUITES = {
    "build": build.measure,
    "tokenizers": families.measure,
    "shapes": shapes.measure,
    "ftfy": repair.measure,
    "memory": memory.measure,
    "loader": loader.measure,
    "verify": verifying.measure,
    "packing": packing.measure,
    "tfrecord": records.measure,
    "chat": chat.measure,
    "objectives": objectives.measure,
    "remote": remote.measure,
    "hub": hub.measure,
    "cluster": cluster.measure,
    "check": checking.measure,
    "scale": scale.measure,
}
