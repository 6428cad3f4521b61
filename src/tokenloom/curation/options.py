"""The options of `curate`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tokenloom.building.options import ExecutorOptions
from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.expressions import Expression
from tokenloom.core.options import PathLike, as_list, option_field, set_field
from tokenloom.core.spelling import option
from tokenloom.curation.decontamination.options import DecontaminationOptions
from tokenloom.curation.dedup import LOWEST_THRESHOLD
from tokenloom.curation.filters import FILTERS
from tokenloom.curation.rules import chosen_rules
from tokenloom.store.dataset import Dataset

_THRESHOLD = 0.8


@dataclass(frozen=True)
class _Choices:
    data: Dataset | PathLike = option_field(
        metavar="DATA", help="A dataset with all its splits, or a view.", kw_only=False
    )
    out: PathLike = option_field(
        metavar="DIR", help="A new or empty folder, or a view to replace.", kw_only=False
    )
    filters: str | Iterable[str] = option_field(
        (),
        "SET",
        help=f"Sets of rules, applied in this order: {', '.join(FILTERS)}.",
        flag="--filter",
    )
    rules: str | Iterable[str] | Mapping[str, float | bool | str | None] = option_field(
        (),
        "REASON=LIMIT",
        help="Change one rule's limit, as in few-words=20, or turn the rule off or on. This works "
        "without a set of filters too.",
        flag="--rule",
    )
    where: str | Iterable[str] = option_field(
        (),
        "CONDITION",
        help="Keep only documents that meet this, as in \"language == 'en'\". The summary counts "
        "each condition's drops.",
    )
    dedup: str | None = option_field(
        None, "exact|near", help="Drop duplicates: exact copies only, or near copies too."
    )
    threshold: float = option_field(
        _THRESHOLD, "X", help="The Jaccard similarity of word 5-grams at which a copy is near."
    )
    against: Dataset | PathLike | Iterable[Dataset | PathLike] = option_field(
        (), "OTHER", help="Also drop the documents that have a copy in this other dataset."
    )


@dataclass(frozen=True)
class CurateOptions(ExecutorOptions, DecontaminationOptions, _Choices):
    """After the checks, `filters`, `where` and `against` are tuples."""

    part: str | tuple[int, int] | None = option_field(
        None,
        "I/N",
        help="Score only part I of N, counted from 0, as one job of several. The last job to end "
        "does the rest.",
    )
    quiet: bool = option_field(False, help="Print no progress and no summary.")

    def __post_init__(self) -> None:
        super().__post_init__()
        named = option("filters", flag="--filter")
        sets = (one_of(f"Each of {named}", name, FILTERS) for name in as_list(self.filters))
        set_field(self, "filters", tuple(dict.fromkeys(sets)))
        conditions = (Expression(text).text for text in as_list(self.where))
        set_field(self, "where", tuple(dict.fromkeys(conditions)))
        others = [self.against] if isinstance(self.against, Dataset) else as_list(self.against)
        set_field(self, "against", tuple(others))
        if not isinstance(self.rules, Mapping):
            set_field(self, "rules", tuple(as_list(self.rules)))
        self._check_dedup()
        if not (
            chosen_rules(self.filters, self.rules) or self.where or self.dedup or self.decontaminate
        ):
            raise UsageError(
                f"There is nothing to do. Pass {named}, {option('where')}, {option('dedup')} or "
                f"{option('decontaminate')}."
            )

    def _check_dedup(self) -> None:
        if self.dedup is not None:
            one_of(option("dedup"), self.dedup, ("exact", "near"))
        elif self.against:
            raise UsageError(f"{option('against')} needs {option('dedup')}: exact or near.")
        given = self.threshold
        threshold = float(given) if hasattr(given, "__float__") and given is not True else math.nan
        if not LOWEST_THRESHOLD <= threshold <= 1:
            raise UsageError(
                f"{option('threshold')} is a number from {LOWEST_THRESHOLD} to 1, not {given!r}."
            )
        if threshold != _THRESHOLD and self.dedup != "near":
            raise UsageError(
                f"{option('threshold')} needs {option('dedup', 'near')}. The limit of a filter's "
                f"rule is set with {option('rules', flag='--rule')}."
            )
        set_field(self, "threshold", threshold)
