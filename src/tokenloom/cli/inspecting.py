"""The commands that look at a dataset."""

from dataclasses import asdict
from typing import Annotated

import numpy as np
from typer import Argument, Option

from tokenloom.api.tokens import open_dataset
from tokenloom.cli.options import AsJson, Data, Limit, print_json, with_flags
from tokenloom.cli.terminal import attribute_line, excerpt
from tokenloom.core.errors import printable, whole_number
from tokenloom.core.wording import count, table
from tokenloom.formats.options import OpenOptions, TokenOptions
from tokenloom.store import describe
from tokenloom.store.dataset import decoder_of, storage_of


@with_flags
def info(data: Data, options: TokenOptions, as_json: AsJson = False) -> None:
    """Print a dataset's sizes, tokenizer, settings and versions, and what its build dropped."""
    storage = storage_of(open_dataset(data, OpenOptions(**options.given())))
    manifest = storage.manifest
    manifest.splits[storage.split].fingerprint = storage.fingerprint
    versions = describe.versions(storage.location) if storage.version else []
    if as_json:
        print_json(describe.facts(manifest) | {"versions": versions})
        return
    rows = describe.rows(manifest)
    shown = {name: list(v) if isinstance(v, dict) else v for name, v in manifest.settings.items()}
    if settings := [f"{name}={value}" for name, value in shown.items() if value]:
        rows["settings"] = ", ".join(settings)
    if manifest.libraries:
        rows["libraries"] = ", ".join(map(" ".join, manifest.libraries.items()))
    print(printable(f"{storage.location}: {manifest.kind}\n{table(rows)}"))
    if len(versions) > 1:
        print(f"Versions:\n{table(describe.version_rows(versions))}")


@with_flags
def show(
    data: Data,
    options: OpenOptions,
    index: Annotated[
        list[int] | None,
        Argument(metavar="[INDEX]...", help="Documents, counted from 0. Default: the first three."),
    ] = None,
    ids: Annotated[bool, Option("--ids", help="Print token ids in place of text.")] = False,
    limit: Limit = 2000,
    as_json: AsJson = False,
) -> None:
    """Print documents, with their attributes and the file and record that each came from.

    Supervised tokens are green, or in ⟦ ⟧ when piped. With --json each is one line, whole.
    """
    limit = whole_number("--limit", limit, minimum=0)
    dataset = open_dataset(data, options)
    storage, has_text = storage_of(dataset), dataset.vocab_size is not None
    for number in index or range(min(3, len(dataset))):
        origin = dataset.origin(number)
        (attributes,) = storage.attributes_of([storage.checked_index(number)])
        start, stop = storage.ends.offsets(at := storage.checked_index(number), at + 1).tolist()
        head = start, stop if as_json or not limit else min(stop, start + 4 * limit + 1)
        tokens, weights = storage.tokens.read(*head), storage.columns.get("weights")
        supervised = weights.read(*head) != 0 if weights else np.zeros(len(tokens), bool)
        if as_json:
            text = dataset.text(number) if has_text else None
            entry = {
                "index": number,
                "origin": asdict(origin),
                **({"attributes": attributes} if attributes else {}),
                "text": text,
                "ids": tokens.tolist(),
            }
            print_json(entry | {"supervised": supervised.tolist()} if weights else entry)
            continue
        print(f"--- document {number}: {origin}, {count(stop - start, 'token')}")
        if attributes:
            print(attribute_line(attributes))
        decode = decoder_of(dataset, keep_ends=bool(weights)) if has_text and not ids else None
        print(excerpt(decode, tokens, supervised, limit))
