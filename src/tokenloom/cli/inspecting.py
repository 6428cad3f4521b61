"""The commands that look at a dataset."""

from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from tokenloom.api.tokens import open_dataset
from tokenloom.cli.curating import show_dropped
from tokenloom.cli.options import AsJson, Data, Limit, print_json, with_flags
from tokenloom.cli.terminal import attribute_line, excerpt, label_note
from tokenloom.core.errors import UsageError, printable, quoted, whole_number
from tokenloom.core.wording import count, table
from tokenloom.formats.options import OpenOptions, TokenOptions
from tokenloom.store import describe
from tokenloom.store.dataset import Dataset, decoder_of, storage_of, text_decoder
from tokenloom.store.preferences import StoredSequence, label_of, preference_form, sequences_of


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
    kind = f"{manifest.kind} ({form})" if (form := preference_form(storage)) else manifest.kind
    print(
        printable(f"{storage.location}: {kind}\n{table(rows)}{describe.curation_tables(manifest)}")
    )
    for text in manifest.curation.warnings if manifest.curation else ():
        print(printable(f"Note: {text}"))
    if len(versions) > 1:
        print(f"Versions:\n{table(describe.version_rows(versions))}")


@with_flags
def show(
    data: Data,
    options: OpenOptions,
    index: Annotated[
        list[str] | None,
        Argument(metavar="[INDEX]...", help="Documents, counted from 0. Default: the first three."),
    ] = None,
    dropped: Annotated[
        bool,
        Option(
            "--dropped",
            help="Print what curate dropped, beside what it matched. Add reasons, or indices in "
            "the data that was curated.",
        ),
    ] = False,
    examples: Annotated[
        int | None,
        Option(metavar="N", help="Dropped documents to print per reason; 0 for all. Default: 3."),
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
    if dropped:
        if ids:
            raise UsageError("--dropped prints text. Leave out --ids.")
        most = whole_number("--examples", 3 if examples is None else examples, minimum=0)
        show_dropped(dataset, index or [], most, limit, as_json)
        return
    if examples is not None:
        raise UsageError("--examples needs --dropped.")
    storage, has_text = storage_of(dataset), dataset.vocab_size is not None
    for number in list(map(_index, index or ())) or range(min(3, len(dataset))):
        origin = dataset.origin(number)
        (attributes,) = storage.attributes_of([at := storage.checked_index(number)])
        sequences, label = sequences_of(storage, at), label_of(storage, at)
        if as_json:
            entry: dict[str, Any] = {"index": number, "origin": asdict(origin)}
            entry |= {"attributes": attributes} if attributes else {}
            for sequence in sequences:
                whole = _as_json(dataset, sequence)
                entry |= {sequence.side: whole} if sequence.side else whole
            print_json(entry if label is None else entry | {"label": label})
            continue
        size = count(sequences[-1].stop - sequences[0].start, "token")
        print(f"--- document {number}: {origin}, {size}{label_note(label)}")
        if attributes:
            print(attribute_line(attributes))
        weights = storage.columns.get("weights")
        decode = decoder_of(dataset, keep_ends=bool(weights)) if has_text and not ids else None
        for side, start, stop in sequences:
            if side:
                print(f"--- {side}, {count(stop - start, 'token')}")
            head = start, min(stop, start + 4 * limit + 1) if limit else stop
            tokens = storage.tokens.read(*head)
            supervised = weights.read(*head) != 0 if weights else np.zeros(len(tokens), bool)
            print(excerpt(decode, tokens, supervised, limit))


def _index(word: str) -> int:
    try:
        return int(word)
    except ValueError:
        raise UsageError(
            f"An INDEX is a whole number, not {quoted([word])}. A reason needs --dropped."
        ) from None


def _as_json(dataset: Dataset, sequence: StoredSequence) -> dict[str, Any]:
    storage, (_, start, stop) = storage_of(dataset), sequence
    ids = storage.tokens.read(start, stop).tolist()
    entry = {"text": None if dataset.vocab_size is None else text_decoder(dataset)(ids), "ids": ids}
    if weights := storage.columns.get("weights"):
        entry["supervised"] = (weights.read(start, stop) != 0).tolist()
    return entry
