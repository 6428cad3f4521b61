"""The public functions that examine data."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tokenloom.api.tokens import open, open_splits
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.core.options import PathLike, option_field, set_field, takes_options
from tokenloom.core.spelling import option
from tokenloom.formats.options import DATA_HELP, DType, TokenOptions
from tokenloom.io.files import atomic_write
from tokenloom.loading.objectives.masked import MaskingObjective
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.storage import Storage


@dataclass(frozen=True)
class CheckOptions(TokenOptions):
    data: Dataset | PathLike = option_field(metavar="DATA", help=DATA_HELP, kw_only=False)
    against: Dataset | PathLike | None = option_field(
        None, "OTHER", help="Also find documents that are in this data."
    )
    checksums_only: bool = option_field(False, help="Verify the files, and not their documents.")


@takes_options(CheckOptions)
def check(options: CheckOptions) -> dict[str, Any]:
    """Look for faults. The result has "damaged" and "findings", is JSON-safe, and prints well.

    A path stands for all its splits. `tokenizer`, `dtype` and `eos_id` are as for `open`. They
    apply to `data`, and also to `against` (a benchmark, for example) where that needs them.

    >>> result = tl.check(tl.write([[1, 2], [3, 4], [1, 2]], "data"))
    >>> result["damaged"], [finding["name"] for finding in result["findings"]]
    (False, ['duplicates'])
    """
    from tokenloom.reporting import checks

    data, against, given = options.data, options.against, options.given()
    if isinstance(data, Dataset) and against is not None:
        given.pop("dtype", None)  # it can only be meant for `against`
    splits = _open_splits(data, TokenOptions(**given))
    others = [] if against is None else _open_for_comparison(against, splits[0], options.dtype)
    return checks.check(splits, others, checksums_only=options.checksums_only)


def _open_for_comparison(
    other: Dataset | PathLike, own: Storage, dtype: DType | None
) -> list[Storage]:
    """Open `other`. Apply `dtype`, and cut it at the EOS of `own`, only where it needs that."""
    try:
        splits, dtype = _open_splits(other, TokenOptions()), None
    except UsageError:
        splits = _open_splits(other, TokenOptions(dtype=dtype))
    has_documents = splits[0].manifest.tokenizer and splits[0].manifest.kind != "rows"
    if own.manifest.kind == "text" and own.eos_id is not None and not has_documents:
        with suppress(UsageError):  # it has no such id, or is open already
            return _open_splits(other, TokenOptions(dtype=dtype, eos_id=own.eos_id))
    return splits


def _open_splits(data: Dataset | PathLike, options: TokenOptions) -> list[Storage]:
    return list(map(storage_of, open_splits(data, options, check_ids=False)))


@dataclass(frozen=True)
class PageOptions:
    """The options of `report` that Python and the command line have in common."""

    data: Dataset | PathLike = option_field(metavar="DATA", help=DATA_HELP, kw_only=False)
    out: PathLike | None = option_field(None, "FILE", help="The HTML page to write.", kw_only=False)
    seq_len: int = option_field(2048, "N", help="The row length on which to compare packings.")

    def __post_init__(self) -> None:
        set_field(self, "seq_len", whole_number(option("seq_len"), self.seq_len, minimum=1))


@dataclass(frozen=True)
class ReportOptions(PageOptions):
    objective: MaskingObjective | None = option_field(None, help="Also show what it hides.")


@takes_options(ReportOptions)
def report(options: ReportOptions) -> dict[str, Any]:
    """Return a split's statistics as a JSON-safe dict, and write them as an HTML page to `out`.

    >>> numbers = tl.report(tl.write([[1, 2, 3], [4, 5]], "data"), seq_len=4)
    >>> numbers["documents"], numbers["tokens"]
    (2, 5)
    """
    from tokenloom.reporting import page, statistics

    data, out, objective = options.data, options.out, options.objective
    if not isinstance(objective, MaskingObjective | None):
        raise UsageError(f"objective must be tl.Masked() or tl.Holes(), not {objective!r}.")
    path = None if out is None else page.page_path(out)
    dataset = data if isinstance(data, Dataset) else open(data)
    numbers = statistics.statistics(dataset, options.seq_len, objective)
    if path is not None:
        with atomic_write(path) as file:
            file.write(page.render(numbers).encode())
    return numbers
