"""The commands that look at a dataset."""

from dataclasses import asdict
from typing import Annotated

import numpy as np
from typer import Argument, Option

from tokenloom.cli import options as shared
from tokenloom.cli.terminal import marked, runs
from tokenloom.core.errors import printable, whole_number
from tokenloom.core.wording import count, table
from tokenloom.store import describe
from tokenloom.store.dataset import decoder, inside


def info(
    data: shared.Data,
    tokenizer: shared.ItsTokenizer = None,
    dtype: shared.Dtype = None,
    eos_id: shared.EosId = None,
    as_json: shared.AsJson = False,
) -> None:
    """Print a dataset's sizes, tokenizer and settings, and what its build dropped."""
    stored = inside(shared.opened(locals()))
    manifest = stored.manifest
    manifest.splits[stored.split].fingerprint = stored.fingerprint
    if as_json:
        shared.print_json(describe.facts(manifest))
        return
    rows = describe.rows(manifest)
    shown = manifest.settings | {"features": list(manifest.settings.get("features") or ())}
    if settings := [f"{name}={value}" for name, value in shown.items() if value]:
        rows["settings"] = ", ".join(settings)
    if manifest.libraries:
        rows["libraries"] = ", ".join(map(" ".join, manifest.libraries.items()))
    print(printable(f"{stored.location}: {manifest.kind}\n{table(rows)}"))


def show(
    data: shared.Data,
    index: Annotated[
        list[int] | None,
        Argument(metavar="[INDEX]...", help="Documents, counted from 0. Default: the first three."),
    ] = None,
    split: shared.Split = "train",
    ids: Annotated[bool, Option("--ids", help="Print token ids in place of text.")] = False,
    limit: Annotated[
        int, Option(metavar="N", help="Characters or ids to print of each; 0 for all.")
    ] = 2000,
    tokenizer: shared.ItsTokenizer = None,
    dtype: shared.Dtype = None,
    eos_id: shared.EosId = None,
    as_json: shared.AsJson = False,
) -> None:
    """Print documents, with the file and record that each came from.

    Supervised tokens are green, or in ⟦ ⟧ when piped. With --json each is one line, whole.
    """
    limit = whole_number("--limit", limit, minimum=0)
    dataset = shared.opened(locals())
    has_text = dataset.vocab_size is not None
    for number in index or range(min(3, len(dataset))):
        tokens, origin = dataset[number], dataset.origin(number)
        learned = inside(dataset).learned(inside(dataset).checked(number))
        if as_json:
            text = dataset.text(number) if has_text else None
            entry = {
                "index": number,
                "origin": asdict(origin),
                "text": text,
                "ids": tokens.tolist(),
            }
            shared.print_json(
                entry if learned is None else entry | {"supervised": learned.tolist()}
            )
            continue
        print(f"--- document {number}: {origin}, {count(len(tokens), 'token')}")
        if learned is None:
            learned = np.zeros(len(tokens), bool)
        shown = tokens[: limit * 4 or None]  # a flat file may be one document of a billion
        decode = decoder(dataset, keep_ends=bool(learned.any())) if has_text and not ids else None
        parts = list(runs(decode, shown[: limit or None] if decode is None else shown, learned))
        left = limit if limit and decode else sum(len(text) for text, _ in parts)
        cut = len(tokens) > (len(shown) if decode else limit or len(tokens))
        for text, supervised in parts:
            print(marked(text[:left], supervised) if left else "", end="")
            cut, left = cut or len(text) > left, max(left - len(text), 0)
        print("\n[more follows; --limit 0 prints all]" * cut)
