"""Summaries of a manifest, as JSON and as text."""

from collections import Counter
from typing import Any

import msgspec

from tokenloom.core.errors import one_line, quoted
from tokenloom.core.spelling import option, spell
from tokenloom.core.wording import by_reason, count, table
from tokenloom.store.manifest import AttributeInfo, FileLedger, Ledger, Manifest
from tokenloom.store.versions import earlier_versions, read_manifest


def facts(manifest: Manifest) -> dict[str, Any]:
    """Summarise a manifest as JSON-safe values, which are small for any dataset."""
    splits = {
        name: {
            **dict(zip(("shards", "documents", "tokens"), split.totals(), strict=True)),
            "fingerprint": split.fingerprint,
        }
        for name, split in manifest.splits.items()
    }
    plain = ("version", "kind", "dtype", "tokenizer", "columns", "settings", "libraries")
    found: dict[str, Any] = {
        "documents": sum(split["documents"] for split in splits.values()),
        "tokens": sum(split["tokens"] for split in splits.values()),
        "splits": splits,
        "data_version": manifest.data_version or None,
        **{n: msgspec.to_builtins(getattr(manifest, n)) for n in ("ledger", "files", *plain)},
    }
    found["attributes"] = {name: info.type for name, info in (manifest.attributes or {}).items()}
    if view := manifest.view:
        found["view"] = {"paths": view.paths, "versions": [pin.version for pin in view.pins]}
        found["view"]["choices"] = view.choices
    if manifest.curation:
        found["curation"] = curation_facts(manifest)
    (found["tokenizer"] or {}).pop("special", None)
    return found


def curation_facts(manifest: Manifest) -> dict[str, Any]:
    """Say what each rule of `curate` removed from all splits, and what else it has to tell."""
    assert manifest.curation is not msgspec.UNSET
    curation, dropped = manifest.curation, manifest.ledger.dropped
    rules = [
        {"reason": rule.reason, "keeps": rule.keeps, "documents": dropped.get(rule.reason, 0)}
        for rule in curation.rules
    ]
    return {"rules": rules} | {
        n: getattr(curation, n) for n in ("benchmarks", "capped", "warnings")
    }


def curation_tables(manifest: Manifest) -> str:
    """Describe what `curate` did, as lines to follow the table of `rows`."""
    if not manifest.curation:
        return ""
    found, read = curation_facts(manifest), manifest.ledger.read
    width = len(f"{read:,}")
    removed = {
        one_line(rule["reason"]): f"{rule['documents']:>{width},} {rule['documents'] / read:6.1%}"
        + ("" if rule["reason"].endswith(rule["keeps"]) else f"  keeps {one_line(rule['keeps'])}")
        for rule in found["rules"]
    }
    benchmarks = {one_line(own["name"]): own["summary"] for own in found["benchmarks"]}
    tables = {"Removed by each rule, in this order": removed, "Benchmarks": benchmarks}
    return "".join(f"\n{title}:\n{table(rows)}" for title, rows in tables.items() if rows)


def rows(manifest: Manifest) -> dict[str, str]:
    """Summarise a manifest as headings and lines, for `wording.table`."""
    lines = {
        name: ", ".join(count(split[f"{noun}s"], noun) for noun in ("document", "token", "shard"))
        for name, split in facts(manifest)["splits"].items()
    }
    lines |= ledger_rows(manifest.ledger, manifest.files)
    if manifest.curation:  # `curation_tables` has the reasons
        lines["documents"] = lines["documents"].partition(" (")[0]
    lines |= _tokenizing_rows(manifest)
    lines["tokenizer"] = f"none, ids stored as {manifest.dtype}"
    if info := manifest.tokenizer:
        parts = [info.name, f"{info.vocab_size:,} ids stored as {manifest.dtype}"]
        for end, id_ in (("BOS", info.bos_id), ("EOS", info.eos_id)):
            parts.append(f"no {end}" if id_ is None else f"{end} {id_}")
        lines["tokenizer"] = ", ".join(parts)
    if manifest.data_version:
        lines["version"] = manifest.data_version
    if manifest.columns:
        lines["columns"] = ", ".join(manifest.columns)
    if manifest.attributes:
        lines["attributes"] = ", ".join(map(_attribute, manifest.attributes.items()))
    if view := manifest.view:
        pinned = [
            f"{path}, version {pin.version}"
            for path, pin in zip(view.paths, view.pins, strict=False)
        ]
        lines["view of"] = "; ".join(pinned or view.paths)
        lines["chosen by"] = one_line("; ".join(map(_choice, view.choices)))
    sources = manifest.curation.twin_sources if manifest.curation else []
    if others := [own.data.paths[0] for own in sources if own.data and own.is_other]:
        lines["against"] = one_line("; ".join(dict.fromkeys(others)))
    return lines


def _attribute(entry: tuple[str, AttributeInfo]) -> str:
    name, info = entry
    lacking = f", which {count(info.missing, 'new document')} lack" if info.missing else ""
    return f"{name} ({info.type}{lacking})"


def _choice(choice: list[Any]) -> str:
    forms = {"slice": "documents {}:{}:{}", "sample": "a sample of {:,} {} with seed {}"}
    forms |= {"array": "an array", "where": "{}", "since": "new since {}"}
    return forms.get(choice[0], str(choice[0])).format(*choice[1:])


def _tokenizing_rows(manifest: Manifest) -> dict[str, str]:
    """Say what the tokenizer did silently, if it did anything."""
    if not (counts := manifest.ledger.tokenizing):
        return {}
    lines, scope = {}, ""
    if counts.documents < manifest.ledger.kept:
        scope = f" (only {counts.documents:,} of {manifest.ledger.kept:,} documents were counted)"
    if counts.unknown_tokens:
        tokens = sum(split.totals()[2] for split in manifest.splits.values())
        share = scope or f" ({100 * counts.unknown_tokens / tokens:.3g}%)"
        lines["unknown"] = f"{count(counts.unknown_tokens, 'token')}{share}, whose text is lost"
    if counts.spelled_out:
        documents = count(sum(counts.spelled_out.values()), "document")
        found = quoted((token for token, _ in Counter(counts.spelled_out).most_common()), limit=3)
        lines["spelled out"] = f"control tokens as text in {documents}{scope}: {found}"
        if manifest.kind == "text":
            lines["spelled out"] += spell(f"; {option('allow_special', True)} gives them their ids")
    return lines


def versions(folder: str) -> list[dict[str, Any]]:
    """List a folder's versions with their sizes, the latest first. A damaged one has no sizes."""
    latest = read_manifest(folder)
    found = {latest.data_version: latest, **earlier_versions(folder, latest.data_version)}
    return [
        {"version": version, "latest": manifest is latest}
        | {key: facts(manifest)[key] if manifest else None for key in ("documents", "tokens")}
        for version, manifest in found.items()
    ]


def version_rows(listed: list[dict[str, Any]]) -> dict[str, str]:
    def line(entry: dict[str, Any]) -> str:
        if entry["tokens"] is None:
            return "damaged"
        sizes = f"{count(entry['documents'], 'document')}, {count(entry['tokens'], 'token')}"
        return f"{sizes} (latest)" if entry["latest"] else sizes

    return {entry["version"]: line(entry) for entry in listed}


def ledger_rows(ledger: Ledger, files: FileLedger) -> dict[str, str]:
    read = f"{ledger.read:,}" + (f" ({ledger.added:,} made by cutting)" if ledger.added else "")
    lines = {"documents": f"read {read}, kept {ledger.kept:,}, dropped {by_reason(ledger.dropped)}"}
    if ledger.incomplete:
        lines["incomplete"] = by_reason(ledger.incomplete)
    if ledger.doubtful:
        lines["doubtful"] = by_reason(ledger.doubtful)
    if ledger.unused_fields:
        lines["unused fields"] = quoted(ledger.unused_fields, limit=len(ledger.unused_fields))
    if files.read:
        lines["files"] = f"read {files.read:,}, skipped {by_reason(files.skipped)}"
    if "test split" in files.skipped:
        lines["files"] += spell(f"; {option('splits')} chooses otherwise")
    if files.examples:
        shown = files.examples[:8]
        more = sum(files.skipped.values()) - len(shown)
        lines["skipped"] = quoted(shown) + (f" and {more:,} more" if more else "")
    return lines
