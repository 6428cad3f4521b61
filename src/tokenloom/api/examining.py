"""The functions that examine data."""

from contextlib import suppress
from typing import Any

from tokenloom.api.arguments import PathLike, local_path
from tokenloom.api.tokens import open, opened
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.core.files import whole_file
from tokenloom.loading.objectives import Holes, Masked
from tokenloom.store.dataset import Dataset, inside
from tokenloom.store.stored import Stored


def check(
    data: Dataset | PathLike,
    *,
    against: Dataset | PathLike | None = None,
    checksums_only: bool = False,
    tokenizer: Any = None,
    dtype: Any = None,
    eos_id: int | None = None,
) -> dict[str, Any]:
    """Look for faults. The result has "damaged" and "findings", is JSON-safe, and prints well.

    A path stands for all its splits. `tokenizer`, `dtype` and `eos_id` are `open`'s, for `data`,
    and also for `against` where that needs them.

    Args:
        against: Other data, such as a benchmark, whose documents should not be in `data`.
        checksums_only: Verify the files, and not their documents.
    """
    from tokenloom.reporting import checks

    splits = _splits(data, tokenizer=tokenizer, dtype=dtype, eos_id=eos_id)
    others = [] if against is None else _comparable(against, splits[0], dtype)
    return checks.check(splits, others, checksums_only=checksums_only)


def _comparable(other: Dataset | PathLike, own: Stored, dtype: Any) -> list[Stored]:
    try:
        splits, dtype = _splits(other), None
    except UsageError:
        splits = _splits(other, dtype=dtype)
    uncut = not splits[0].has_boundaries or splits[0].manifest.kind == "rows" != own.manifest.kind
    if uncut and own.eos_id is not None:
        return _splits(other, dtype=dtype, eos_id=own.eos_id)
    return splits


def _splits(data: Dataset | PathLike, **options: Any) -> list[Stored]:
    if isinstance(data, Dataset):
        return [inside(data)]
    splits = [inside(opened(data, "train", wary=False, **options))]
    with suppress(UsageError):  # it has none
        val = inside(opened(data, "val", wary=False, **options))
        one_file = val.location == splits[0].location and val.identity == splits[0].identity
        splits += [] if one_file and "val" not in val.manifest.splits else [val]
    return splits


def report(
    data: Dataset | PathLike,
    out: PathLike | None = None,
    *,
    seq_len: int = 2048,
    objective: Masked | Holes | None = None,
) -> dict[str, Any]:
    """Return a split's statistics as a JSON-safe dict, and write them as an HTML page to `out`.

    Args:
        seq_len: Of the rows on which packings are compared.
        objective: One whose masks or holes are to be shown.
    """
    from tokenloom.reporting import page, statistics

    if not isinstance(objective, Masked | Holes | None):
        raise UsageError(f"objective must be tl.Masked() or tl.Holes(), not {objective!r}.")
    if out is not None:
        page.plotting()
        if (path := local_path(out, "--out")).suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"--out is a page, so its name ends in .html, unlike {path}.")
    dataset = data if isinstance(data, Dataset) else open(data)
    numbers = statistics.statistics(dataset, whole_number("seq_len", seq_len, minimum=1), objective)
    if out is not None:
        with whole_file(path) as file:
            file.write(page.render(numbers).encode())
    return numbers
