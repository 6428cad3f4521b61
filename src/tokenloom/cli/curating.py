"""The command that curates a dataset, and what `show --dropped` prints."""

from collections.abc import Sequence
from itertools import chain

from tokenloom.api.curating import curate_splits
from tokenloom.cli.options import AsJson, print_json, with_flags
from tokenloom.cli.terminal import attribute_line
from tokenloom.core.errors import one_line, printable
from tokenloom.core.progress import notify
from tokenloom.core.records import Origin
from tokenloom.curation.options import CurateOptions
from tokenloom.formats.options import TokenOptions
from tokenloom.store.dataset import Dataset


@with_flags
def curate(options: CurateOptions, opening: TokenOptions, as_json: AsJson = False) -> None:
    """Filter, decontaminate and deduplicate every split, and save the rest as a view.

    Scores are kept beside the data, so a rerun with other limits takes seconds.
    """
    summary = curate_splits(options, opening)
    if as_json:
        print_json(summary.as_json())
    elif not options.quiet:
        print(summary)


def show_dropped(data: Dataset, words: Sequence[str], most: int, limit: int, as_json: bool) -> None:
    """Print the drops that `words` name: by their reasons, or by their documents' indices."""
    from tokenloom.reporting.drops import DropViewer, cut, excerpt_of

    viewer, shown = DropViewer(data), 0
    numbers = [int(word) for word in words if word.isdecimal()]
    reasons = [word for word in words if not word.isdecimal()]
    rules = viewer.rules_named(reasons) if reasons or not numbers else []
    by_number = viewer.of_documents(numbers) if numbers else []
    for record in chain(by_number, *(viewer.first_of(rule, most) for rule in rules)):
        drop, shown = viewer.describe(record), shown + 1
        if as_json:
            print_json(drop)
            continue
        origin, match = Origin(**drop["origin"]), drop["match"]
        print(one_line(f"--- document {drop['document']}: {origin}: {drop['reason']}"))
        if drop["attributes"]:
            print(
                attribute_line(drop["attributes"])
                + one_line(f", and the rule keeps {drop['keeps']}")
            )
        print(printable(excerpt_of(drop, limit)))
        if match:
            measure = "similarity" if "document" in match else "share of its n-grams"
            print(one_line(f"--- it matches {match['title']} ({measure} {drop['value']:.3g})"))
            print(printable(cut(match["text"], 0, limit)))
    if not shown:
        notify("No document was dropped" + (" for that reason." if reasons else "."))
