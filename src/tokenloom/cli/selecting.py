"""The commands that work with attributes: add one, select by them, and write them out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated

from typer import Argument, Option

from tokenloom.api import attributes as attributes_api
from tokenloom.api.attributes import ExportOptions
from tokenloom.api.tokens import open_dataset, open_splits
from tokenloom.building.options import AnnotateOptions
from tokenloom.cli.options import AsJson, Data, print_json, with_flags
from tokenloom.cli.terminal import print_written
from tokenloom.core.errors import UsageError, printable, quoted
from tokenloom.core.expressions import all_of
from tokenloom.core.options import option_field
from tokenloom.core.wording import table
from tokenloom.formats.options import OpenOptions, TokenOptions
from tokenloom.store import describe
from tokenloom.store.dataset import Dataset, storage_of


@dataclass(frozen=True)
class ChoiceFlags:
    """They apply in this order."""

    since: str | None = option_field(None, "VERSION", help="Only documents that are new since.")
    where: Iterable[str] | None = option_field(
        None, "CONDITION", help='On attributes, as in "score >= 3".'
    )
    range: str | None = option_field(None, "START:STOP", help="A slice of the documents so far.")
    tokens: str | None = option_field(None, "N", help="A sample of so many tokens, such as 10B.")
    documents: str | None = option_field(None, "N", help="A sample of so many documents.")
    seed: int | None = option_field(None, "N", help="Chooses the sample. Default: 0.")

    def apply(self, data: Dataset) -> Dataset:
        sizes = {"tokens": self.tokens, "documents": self.documents}
        amounts = {name: _amount(name, text) for name, text in sizes.items() if text is not None}
        if self.seed is not None and not amounts:
            raise UsageError("--seed needs --tokens or --documents.")
        data = data if self.since is None else data.since(self.since)
        data = data if self.where is None else data.where(all_of(self.where))
        data = data if self.range is None else data[_slice(self.range)]
        return data.sample(**amounts, seed=self.seed or 0) if amounts else data


def _amount(name: str, text: str) -> int:
    if (number := _parse_amount(text)) is None:
        raise UsageError(
            f"--{name} takes a whole number, such as 5000 or 10B, not {quoted([text])}."
        )
    return number


def _parse_amount(text: str) -> int | None:
    """Read a whole number as people type it: 5000, 5,000, 1e9, 500M or 1.5B. Else return None."""
    pattern = r"(?i)(\d{1,3}(?:[,_]\d{3})+|\d{1,20}(?:\.\d{1,12})?(?:e\d\d?)?) ?([kmbgt]?)"
    if not (found := re.fullmatch(pattern, text.strip())):
        return None
    power = {"": 0, "k": 1, "m": 2, "b": 3, "g": 3, "t": 4}[found[2].lower()]
    number = Fraction(re.sub("[,_]", "", found[1])) * 1000**power
    return int(number) if number.denominator == 1 else None


def _slice(text: str) -> slice:
    try:
        start, stop = (int(bound) if bound.strip() else None for bound in text.split(":"))
    except ValueError:
        raise UsageError(f"--range is START:STOP, as in 0:1000, not {quoted([text])}.") from None
    return slice(start, stop)


@with_flags
def select(
    data: Data,
    out: Annotated[str, Option(metavar="DIR", help="A new or empty folder, or a view to replace.")],
    flags: ChoiceFlags,
    opening: OpenOptions,
    as_json: AsJson = False,
) -> None:
    """Save a view of some documents. It copies no tokens, and opens like any dataset."""
    view = storage_of(flags.apply(open_dataset(data, opening)).save(out))
    if as_json:
        print_json({"out": out, **describe.facts(view.manifest)})
    else:
        print(printable(f"Saved {out}\n{table(describe.rows(view.manifest))}"))


@with_flags
def annotate(
    options: AnnotateOptions,
    name: Annotated[str, Argument(metavar="NAME", help="The attribute's name.")],
    function: Annotated[
        str | None,
        Argument(metavar="MODULE:FUNCTION", help="From a list of texts to a value for each."),
    ] = None,
    remove: Annotated[bool, Option("--remove", help="Remove the attribute instead.")] = False,
    fasttext: Annotated[
        str | None,
        Option(metavar="MODEL", help="Score with a fastText classifier instead of a function."),
    ] = None,
    label: Annotated[
        str | None, Option("--label", metavar="L", help="The label whose probability is stored.")
    ] = None,
) -> None:
    """Store a function's result for each document, such as a classifier's score.

    Run it again after a crash or a rebuild: it scores only what is missing.
    """
    from tokenloom.building.annotating import run_annotation

    if (function is not None) + remove + (fasttext is not None) != 1:
        raise UsageError("Pass either MODULE:FUNCTION or --remove or --fasttext.")
    if (fasttext is None) != (label is None):
        raise UsageError("--fasttext and --label go together: pass both.")
    if fasttext is not None and label is not None:
        from tokenloom.curation.filters.classifier import FastText

        options = replace(options, function=FastText(fasttext, label))
    summary = run_annotation(storage_of(open_dataset(options.data, OpenOptions())), options)
    if not options.quiet:
        print(printable(summary))


@with_flags
def export(options: ExportOptions, opening: TokenOptions, as_json: AsJson = False) -> None:
    """Write every split of a dataset, or a view, back as text with its attributes."""
    written = attributes_api.export_splits(open_splits(options.data, opening), options)
    print_json(written) if as_json else print_written(written)
