"""The functions that examine data."""

from contextlib import suppress
from typing import Any

from tokenloom.api.arguments import PathLike, local_path
from tokenloom.api.tokens import open, opened
from tokenloom.core.errors import NoSplit, UsageError, whole_number
from tokenloom.io.files import atomic_write
from tokenloom.loading.objectives import Holes, Masked
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.storage import Storage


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

    own_dtype = None if isinstance(data, Dataset) and against is not None else dtype
    splits = _splits(data, tokenizer=tokenizer, dtype=own_dtype, eos_id=eos_id)
    others = [] if against is None else _comparable(against, splits[0], dtype)
    return checks.check(splits, others, checksums_only=checksums_only)


def _comparable(other: Dataset | PathLike, own: Storage, dtype: Any) -> list[Storage]:
    try:
        splits, dtype = _splits(other), None
    except UsageError:
        splits = _splits(other, dtype=dtype)
    ours = splits[0].manifest.tokenizer and splits[0].manifest.kind != "rows"
    if own.manifest.kind == "text" and own.eos_id is not None and not ours:
        with suppress(UsageError):  # it has no such id, or is open already
            return _splits(other, dtype=dtype, eos_id=own.eos_id)
    return splits


def _splits(data: Dataset | PathLike, **options: Any) -> list[Storage]:
    if isinstance(data, Dataset):
        if given := [name for name, value in options.items() if value is not None]:
            raise UsageError(f"The dataset is open already. Pass {given[0]}= to tl.open.")
        return [storage_of(data)]
    splits: list[Storage] = []
    for name in ("train", "val", "test"):
        try:
            storage = storage_of(opened(data, name, wary=False, **options))
        except NoSplit:
            if splits or name != "test":
                continue
            raise
        # A lone file of validation data also opens as "train".
        if name in storage.manifest.splits or _mark(storage) not in map(_mark, splits):
            splits.append(storage)
    return splits


def _mark(storage: Storage) -> tuple[str, str | None]:
    return storage.identity, storage.origin(0).file if storage.documents else None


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
        with atomic_write(path) as file:
            file.write(page.render(numbers).encode())
    return numbers
