"""Summaries of a manifest, as JSON and as text."""

from typing import Any

import msgspec

from tokenloom.core.errors import quoted
from tokenloom.core.wording import by_reason, count
from tokenloom.store.manifest import FileLedger, Ledger, Manifest


def facts(manifest: Manifest) -> dict[str, Any]:
    """Summarise a manifest as JSON-safe values, which are small for any dataset."""
    splits = {
        name: {
            "documents": sum(shard.documents for shard in split.shards),
            "tokens": sum(shard.tokens for shard in split.shards),
            "shards": len(split.shards),
            "fingerprint": split.fingerprint,
        }
        for name, split in manifest.splits.items()
    }
    plain = ("version", "kind", "dtype", "tokenizer", "columns", "settings", "libraries")
    found: dict[str, Any] = {
        "documents": sum(split["documents"] for split in splits.values()),
        "tokens": sum(split["tokens"] for split in splits.values()),
        "splits": splits,
        **{n: msgspec.to_builtins(getattr(manifest, n)) for n in ("ledger", "files", *plain)},
    }
    (found["tokenizer"] or {}).pop("special", None)
    return found


def rows(manifest: Manifest) -> dict[str, str]:
    """Summarise a manifest as headings and lines, for `wording.table`."""
    lines = {
        name: ", ".join(count(split[f"{noun}s"], noun) for noun in ("document", "token", "shard"))
        for name, split in facts(manifest)["splits"].items()
    }
    lines |= ledger_rows(manifest.ledger, manifest.files)
    lines["tokenizer"] = f"none, ids stored as {manifest.dtype}"
    if info := manifest.tokenizer:
        parts = [info.name, f"{info.vocab_size:,} ids stored as {manifest.dtype}"]
        for end, id_ in (("BOS", info.bos_id), ("EOS", info.eos_id)):
            parts.append(f"no {end}" if id_ is None else f"{end} {id_}")
        lines["tokenizer"] = ", ".join(parts)
    if manifest.columns:
        lines["columns"] = ", ".join(manifest.columns)
    return lines


def ledger_rows(ledger: Ledger, files: FileLedger) -> dict[str, str]:
    read = f"{ledger.read:,}" + (f" ({ledger.added:,} made by cutting)" if ledger.added else "")
    lines = {"documents": f"read {read}, kept {ledger.kept:,}, dropped {by_reason(ledger.dropped)}"}
    if ledger.incomplete:
        lines["incomplete"] = by_reason(ledger.incomplete)
    if files.read:
        lines["files"] = f"read {files.read:,}, skipped {by_reason(files.skipped)}"
    if files.examples:
        shown = files.examples[:8]
        more = sum(files.skipped.values()) - len(shown)
        lines["skipped"] = quoted(shown) + (f" and {more:,} more" if more else "")
    return lines
