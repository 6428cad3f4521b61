"""The commands that examine data before a run, and a run afterwards."""

import sys
from dataclasses import asdict, dataclass
from typing import Annotated

import numpy as np
from typer import Argument, Option

from tokenloom.api import examining as examining_api
from tokenloom.api import tokens as tokens_api
from tokenloom.api.examining import CheckOptions, PageOptions
from tokenloom.api.tokens import open_dataset
from tokenloom.cli.options import AsJson, Limit, print_json, with_flags
from tokenloom.cli.terminal import attribute_line, excerpt, label_note
from tokenloom.core.errors import UsageError, one_line, one_of, quoted, warn, whole_number
from tokenloom.core.options import PathLike, option_field
from tokenloom.core.records import Origin
from tokenloom.core.spelling import option
from tokenloom.formats.options import OpenOptions
from tokenloom.loading.loader import feed_of
from tokenloom.loading.objectives import Holes, Masked
from tokenloom.store.dataset import decoder_of, storage_of


@with_flags
def check(
    options: CheckOptions,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 for warnings too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find damage, wrong ids, wrong BOS and EOS, empty masks, duplicates and leaks.

    It covers all splits. Damage exits with 1.
    """
    result = examining_api.check(**asdict(options))
    print_json(result) if as_json else print(result)
    if result["damaged"] or (strict and result["findings"]):
        sys.exit(1)


@dataclass(frozen=True)
class ObjectiveFlags:
    objective: str | None = option_field(None, "masked|holes", help="Also show what it hides.")
    probability: float | None = option_field(None, "X", help="The share to hide. Default: 0.15.")
    max_length: int | None = option_field(None, "N", help="The longest hole. Default: 8.")
    relative_length: float | None = option_field(
        None, "X", help="The longest hole, as a share of its document."
    )
    distribution: str | None = option_field(
        None, "uniform|normal", help="The distribution of hole lengths."
    )

    def make(self) -> Masked | Holes | None:
        given = {key: value for key, value in asdict(self).items() if value is not None}
        name = given.pop("objective", None)
        if name and one_of("--objective", name, ("masked", "holes")) == "holes":
            return Holes(**given)
        if only_for_holes := [key for key in given if key != "probability"]:
            raise UsageError(f"{option(only_for_holes[-1])} needs --objective holes.")
        if given and not name:
            raise UsageError("--probability needs --objective.")
        return Masked(**given) if name else None


@with_flags
def report(
    page: PageOptions, flags: ObjectiveFlags, opening: OpenOptions, as_json: AsJson = False
) -> None:
    """Write one page on lengths, vocabulary, packing, masks and samples. It opens offline.

    For a recipe (.toml), the page has the mix over the steps, and each source's funnel from raw
    records to trained tokens. By default it is written beside the recipe.
    """
    if str(page.data).lower().endswith(".toml"):
        if (page, flags, opening) != (
            PageOptions(page.data, page.out),
            ObjectiveFlags(),
            OpenOptions(),
        ):
            raise UsageError("A recipe has its own settings. Pass only --out or --json.")
        _report_recipe(str(page.data), page.out, as_json)
        return
    if page.out is None and not as_json:
        raise UsageError("Pass --out report.html, or --json for the numbers.")
    objective, dataset = flags.make(), open_dataset(page.data, opening)
    numbers = examining_api.report(dataset, page.out, seq_len=page.seq_len, objective=objective)
    print_json(numbers) if as_json else print(one_line(f"Wrote {page.out}"))


def _report_recipe(recipe: str, out: PathLike | None, as_json: bool) -> None:
    from tokenloom.recipe.page import write_report
    from tokenloom.recipe.planning import raise_refusal

    out = f"{recipe.rpartition('.')[0]}.html" if out is None and not as_json else out
    numbers = write_report(recipe, out)
    print_json(numbers) if as_json else print(one_line(f"Wrote {out}"))
    sys.stdout.flush()  # so that the error comes last where both streams go to one file
    raise_refusal(numbers)


def trace(
    state: Annotated[str, Argument(metavar="STATE.json", help="A loader's state_dict(), as JSON.")],
    step: Annotated[
        int | None, Option(metavar="N", help="Print this step, counted from 0.")
    ] = None,
    row: Annotated[
        int | None, Option(metavar="R", help="Only this row of the global batch.")
    ] = None,
    document: Annotated[
        int | None, Option(metavar="D", help="Instead, print the steps that read this document.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="NAME", help="The source that holds the document, in a mix.")
    ] = None,
    start: Annotated[int, Option(metavar="N", help="The first step to look in.")] = 0,
    stop: Annotated[
        int | None, Option(metavar="N", help="The step to stop looking at. Default: the state's.")
    ] = None,
    data: Annotated[
        list[str] | None, Option(metavar="NAME=PATH", help="Where a source is now. Repeatable.")
    ] = None,
    limit: Limit = 300,
    as_json: AsJson = False,
) -> None:
    """Print what the model saw at a step: text, file and record. Or find a document's steps."""
    from tokenloom.reporting import replay

    if (step is None) == (document is None) or (row is not None and step is None):
        raise UsageError("Pass either --step, perhaps with --row, or --document.")
    limit, saved = whole_number("--limit", limit, minimum=0), replay.read_state(state)
    sources = replay.open_sources(saved, data or (), tokens_api.open)
    loader = replay.loader_of(saved, sources)
    if document is not None:
        if stop is None and (stop := saved.step) <= start:
            raise UsageError(f"The state was saved before step {stop:,}. Pass --stop to look on.")
        if source is None and len(sources) > 1:
            raise UsageError(f"Pass --source with one of {quoted(sources)}.")
        steps = loader.steps_of(document, source=source, start=start, stop=stop)
        if as_json:
            print_json({"steps": steps, "start": start, "stop": stop})
        else:
            print(f"Steps from {start} to before {stop}: {' '.join(map(str, steps)) or 'none'}")
        return
    if (step or 0) >= saved.step:
        warn(f"The state was saved before step {saved.step:,}: this was yet to come.")
    for span in replay.seen(loader, sources, step or 0, row):
        dataset = sources[span["source"]]
        decode = decoder_of(dataset, keep_ends=True) if dataset.vocab_size else None
        if as_json:
            print_json(span | {"text": decode and decode(span["input_ids"])})
            continue
        supervised = np.array(span["targets"]) >= 0
        if feed_of(loader).causal:  # without weights, every token would be marked
            supervised = np.append(False, supervised[:-1]) & (
                "weights" in storage_of(dataset).columns
            )
        origin = Origin(span["file"], span["record"], span["member"])
        where = (
            f"{span['source']} document {span['document']}, tokens {span['start']}:{span['stop']}"
        )
        name = f"row {span['row']}" + (f", {span['side']}" if "side" in span else "")
        print(one_line(f"--- {name}: {where} ({origin}){label_note(span.get('label'))}"))
        if "attributes" in span:
            print(attribute_line(span["attributes"]))
        inputs = np.array(span["input_ids"])
        if "decoder_input_ids" not in feed_of(loader).layout:
            print(excerpt(decode, inputs, supervised, limit))
        elif len(inputs):
            print("The whole row:", excerpt(decode, inputs, np.zeros(len(inputs), bool), limit))
            print("Its targets:", excerpt(decode, np.array(span["targets"]), supervised, limit))
