"""The commands that look at a dataset."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

from tokenloom.cli import options as shared
from tokenloom.core.errors import printable, whole_number
from tokenloom.core.wording import count, table
from tokenloom.store import describe
from tokenloom.store.dataset import inside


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
    if settings := [f"{name}={value}" for name, value in manifest.settings.items() if value]:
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

    With --json each is one line, whole, with both its text and its ids.
    """
    limit = whole_number("--limit", limit, minimum=0)
    dataset = shared.opened(locals())
    has_text = dataset.vocab_size is not None
    for number in index or range(min(3, len(dataset))):
        tokens, origin = dataset[number], dataset.origin(number)
        if as_json:
            text = dataset.text(number) if has_text else None
            entry = {"index": number, "origin": asdict(origin), "text": text}
            shared.print_json(entry | {"ids": tokens.tolist()})
            continue
        print(f"--- document {number}: {origin}, {count(len(tokens), 'token')}")
        whole: Any = tokens if ids or not has_text else dataset.text(number)
        part = whole[: limit or None]
        print(printable(part) if isinstance(part, str) else " ".join(map(str, part.tolist())))
        if len(part) < len(whole):
            print(f"[{len(whole) - len(part):,} more; --limit 0 prints all]")
