"""The commands that examine data before a run, and a run afterwards."""

import sys
import warnings
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from tokenloom import api
from tokenloom.cli import options as shared
from tokenloom.cli.terminal import excerpt
from tokenloom.core.errors import UsageError, one_line, one_of, quoted, whole_number
from tokenloom.core.records import Origin
from tokenloom.loading.objectives import Holes, Masked
from tokenloom.store.dataset import decoder_of, storage_of


def check(
    data: shared.Data,
    against: Annotated[
        str | None, Option(metavar="OTHER", help="Also find documents that are in this data.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 for warnings too.")] = False,
    checksums_only: Annotated[
        bool, Option("--checksums-only", help="Verify the files, and not their documents.")
    ] = False,
    tokenizer: shared.ItsTokenizer = None,
    dtype: shared.Dtype = None,
    eos_id: shared.EosId = None,
    as_json: shared.AsJson = False,
) -> None:
    """Find damage, wrong ids, wrong BOS and EOS, empty masks, duplicates and leaks.

    It covers all splits. Damage exits with 1.
    """
    options: dict[str, Any] = {"tokenizer": tokenizer, "dtype": dtype, "eos_id": eos_id}
    verdict = api.check(data, against=against, checksums_only=checksums_only, **options)
    shared.print_json(verdict) if as_json else print(verdict)
    if verdict["damaged"] or (strict and verdict["findings"]):
        sys.exit(1)


def report(
    data: shared.Data,
    out: Annotated[str | None, Option(metavar="FILE", help="The HTML page to write.")] = None,
    seq_len: Annotated[int, Option(metavar="N", help="Of the rows to compare packings on.")] = 2048,
    objective: Annotated[
        str | None, Option(metavar="masked|holes", help="Also show what it hides.")
    ] = None,
    probability: Annotated[
        float | None, Option(metavar="X", help="The share to hide. Default: 0.15.")
    ] = None,
    max_length: Annotated[int | None, Option(metavar="N", help="Of a hole. Default: 8.")] = None,
    relative_length: Annotated[
        float | None, Option(metavar="X", help="The longest hole, as a share of its document.")
    ] = None,
    distribution: Annotated[
        str | None, Option(metavar="uniform|normal", help="Of the holes' lengths.")
    ] = None,
    split: shared.Split = "train",
    tokenizer: shared.ItsTokenizer = None,
    dtype: shared.Dtype = None,
    eos_id: shared.EosId = None,
    as_json: shared.AsJson = False,
) -> None:
    """Write one page on lengths, vocabulary, packing, masks and samples. It opens offline."""
    if out is None and not as_json:
        raise UsageError("Pass --out report.html, or --json for the numbers.")
    hiding = _objective(objective, locals())
    numbers = api.report(shared.opened(locals()), out, seq_len=seq_len, objective=hiding)
    shared.print_json(numbers) if as_json else print(one_line(f"Wrote {out}"))


def _objective(name: str | None, options: dict[str, Any]) -> Masked | Holes | None:
    own = "max_length", "relative_length", "distribution"
    given = {key: options[key] for key in ("probability", *own) if options[key] is not None}
    if name and one_of("--objective", name, ("masked", "holes")) == "holes":
        return Holes(**given)
    if stray := [key for key in given if key in own or not name]:
        needed = "--objective" + " holes" * (stray[-1] in own)
        raise UsageError(f"--{stray[-1].replace('_', '-')} needs {needed}.")
    return Masked(**given) if name else None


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
    source: Annotated[str | None, Option(metavar="NAME", help="The document's, in a mix.")] = None,
    start: Annotated[int, Option(metavar="N", help="The first step to look in.")] = 0,
    stop: Annotated[
        int | None, Option(metavar="N", help="The step to stop looking at. Default: the state's.")
    ] = None,
    data: Annotated[
        list[str] | None, Option(metavar="NAME=PATH", help="Where a source is now. Repeatable.")
    ] = None,
    limit: shared.Limit = 300,
    as_json: shared.AsJson = False,
) -> None:
    """Print what the model saw at a step: text, file and record. Or find a document's steps."""
    from tokenloom.reporting import replay

    if (step is None) == (document is None) or (row is not None and step is None):
        raise UsageError("Pass either --step, perhaps with --row, or --document.")
    limit, saved = whole_number("--limit", limit, minimum=0), replay.read_state(state)
    sources = replay.open_sources(saved, data or (), api.open)
    loader = replay.loader_of(saved, sources)
    if document is not None:
        if stop is None and (stop := saved.step) <= start:
            raise UsageError(f"The state was saved before step {stop:,}. Pass --stop to look on.")
        if source is None and len(sources) > 1:
            raise UsageError(f"Pass --source with one of {quoted(sources)}.")
        steps = loader.steps_of(document, source=source, start=start, stop=stop)
        if as_json:
            shared.print_json({"steps": steps, "start": start, "stop": stop})
        else:
            print(f"Steps from {start} to before {stop}: {' '.join(map(str, steps)) or 'none'}")
        return
    if (step or 0) >= saved.step:
        warnings.warn(
            f"The state was saved before step {saved.step:,}: this was yet to come.", stacklevel=1
        )
    for span in replay.seen(loader, step or 0, row):
        dataset = sources[span["source"]]
        decode = decoder_of(dataset, keep_ends=True) if dataset.vocab_size else None
        if as_json:
            shared.print_json(span | {"text": decode and decode(span["input_ids"])})
            continue
        learned = np.array(span["targets"]) >= 0
        if saved.objective["name"] == "causal":  # mark the targets, if only some tokens are
            learned = np.append(False, learned[:-1]) & ("weights" in storage_of(dataset).columns)
        origin = Origin(span["file"], span["record"], span["member"])
        where = (
            f"{span['source']} document {span['document']}, tokens {span['start']}:{span['stop']}"
        )
        print(one_line(f"--- row {span['row']}: {where} ({origin})"))
        print(excerpt(decode, np.array(span["input_ids"]), learned, limit))
