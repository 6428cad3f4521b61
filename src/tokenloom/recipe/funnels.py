"""A source's funnel: how much is left after each step from raw records to trained tokens."""

from collections.abc import Iterator, Mapping

from tokenloom.core.wording import count
from tokenloom.recipe.file import SELECTING
from tokenloom.recipe.keys import Table, as_toml
from tokenloom.recipe.loading import RecipeLoading
from tokenloom.recipe.places import DataPlace
from tokenloom.store.dataset import storage_of
from tokenloom.store.native import NativeStorage
from tokenloom.store.views.drops import SavedDrops
from tokenloom.store.views.storage import base_of


def funnel(loading: RecipeLoading, name: str, planned: Table) -> list[Table]:
    """List the steps, each with its documents and tokens, or None for what is not counted."""
    rows = list(_preparation(loading, name))
    for own in planned["lengths"]:
        lost = {reason: drop["documents"] for reason, drop in own["dropped"].items()}
        rows.append(_row(f"packed at {own['seq_len']:,}", None, own["positions_per_epoch"], lost))
    if planned["tokens"] is not None:
        note = f"{planned['epochs']:,.2f} epochs"
        note += f", before a ban of {count(planned['banned'], 'document')}" * bool(
            planned["banned"]
        )
        rows.append(_row("trained", None, planned["tokens"], note))
    return rows


def _row(
    step: str, documents: int | None, tokens: int | None, note: str | Mapping[str, int] = ""
) -> Table:
    dropped = {} if isinstance(note, str) else {reason: n for reason, n in note.items() if n}
    text = note if isinstance(note, str) else ""
    return {
        "step": step,
        "documents": documents,
        "tokens": tokens,
        "dropped": dropped,
        "note": text,
    }


def _preparation(loading: RecipeLoading, name: str) -> Iterator[Table]:
    source, final = loading.recipe.sources[name], storage_of(loading.open(name))
    # The lock has the steps of the latest data, so a source of other versions has only its ends.
    is_held = "version" in source.table
    if source.parent and not is_held and "since" not in source.table:
        yield from _preparation(loading, source.parent)
        if not (source.selects or "curate" in source.table):
            return
    else:
        base = base_of(final)
        if isinstance(base, NativeStorage):
            ledger, splits = base.manifest.ledger, base.manifest.splits
            yield _row("read", ledger.read, None)
            tokens = sum(split.totals()[2] for split in splits.values())
            yield _row("built", ledger.kept, tokens, ledger.dropped)
            if len(splits) > 1:
                held_out = {"held out": ledger.kept - base.documents}
                yield _row("train split", base.documents, base.num_tokens, held_out)
        else:
            yield _row("given", base.documents, base.num_tokens)
        if base is final:
            return
    choices = ", ".join(f"{k} = {as_toml(source.table[k])}" for k in SELECTING if k in source.table)
    if "curate" not in source.table:
        yield _row("selected", final.documents, final.num_tokens, choices)
        return
    if version := not is_held and loading.lock[name].latest.get("selected"):
        view = DataPlace((loading.recipe.folder(source),)).at(version).open()
        yield _row("selected", len(view), view.num_tokens, choices)
    drops = SavedDrops(final)
    reasons = {rule.reason: n for rule, n in zip(drops.info.rules, drops.counts, strict=True)}
    yield _row("curated", final.documents, final.num_tokens, reasons)
