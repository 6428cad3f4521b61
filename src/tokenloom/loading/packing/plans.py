"""Plans as files in the cache, so that only the first loader pays for planning."""

from contextlib import ExitStack
from dataclasses import astuple
from functools import partial

import numpy as np

from tokenloom.core.arrays import to_offsets
from tokenloom.core.hashing import digest
from tokenloom.loading.packing import planning
from tokenloom.loading.packing.planning import PackingTally, PlanRules
from tokenloom.store.column import Column
from tokenloom.store.derived import Derived, checksums_by_path, derive, extent_of
from tokenloom.store.folder import Folder
from tokenloom.store.storage import Storage
from tokenloom.store.writer import HashedFile

PAIR = np.dtype([("first", "<i8"), ("count", "<i8")])
_TABLES = {"rows": np.dtype("<i8"), "bins": PAIR, "pieces": PAIR}
"""The tables hold each bin's end row, each bin's run of pieces, and each piece's run of tokens."""


class PlanIndex(Derived):
    tally: PackingTally
    groups: list[tuple[int, int, int]]
    """The rows, bins and pieces before each group, and after the last."""


class PackingPlan:
    def __init__(self, storage: Storage, rules: PlanRules) -> None:
        key = digest(storage.identity, astuple(rules), planning.GROUP)
        path, index = derive("plans", key, PlanIndex, partial(_write_plan, storage, rules))
        self.tally, self.groups = index.tally, index.groups
        self.tables = {
            role: Column([extent_of(path, index, role, dtype)]) for role, dtype in _TABLES.items()
        }


def _write_plan(storage: Storage, rules: PlanRules, folder: Folder) -> PlanIndex:
    storage.ends.verify()  # a plan from damaged data would outlive the repair
    tally, groups = PackingTally(), [(0, 0, 0)]
    with ExitStack() as stack:
        files = {role: HashedFile(folder, role) for role in _TABLES}
        for file in files.values():
            stack.callback(file.abandon)
        for group in planning.plan_groups(storage, rules, tally):
            rows, bins, pieces = groups[-1]
            ends = rows + to_offsets(group.rows)
            files["rows"].write(ends[1:])
            first_pieces = pieces + to_offsets(group.sizes)[:-1]
            files["bins"].write(np.stack([first_pieces, group.sizes], 1).ravel())
            files["pieces"].write(group.pieces.ravel())
            groups.append((int(ends[-1]), bins + len(group.sizes), pieces + len(group.pieces)))
        checksums = {role: file.finish() for role, file in files.items()}
        return PlanIndex(checksums_by_path(checksums), tally, groups)
