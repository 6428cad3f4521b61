"""The advice for a state whose source has been rebuilt: the code that goes on without repeats."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tokenloom.core.errors import quoted
from tokenloom.loading.order.schedule import Schedule, between
from tokenloom.loading.state import SourceState, State
from tokenloom.loading.stream import BatchStream
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import Storage
from tokenloom.store.views.storage import base_of


def remedy(saved: State, name: str, stream: BatchStream) -> str:
    if stream.mix._remedy:
        return stream.mix._remedy(saved, name, stream)
    theirs, now = saved.sources[name], stream.corpus.present[name]
    version = now.version_with(theirs.fingerprint)
    if version and isinstance(now, NativeStorage):
        versions = [version, *(own for own, _ in _additions(saved, name).values())]
        held = [NativeStorage.open(now.location, now.split, own) for own in versions]
        if all(has_grown(before, now) for before in held):
            return _with_new_documents(saved, name, stream, held)
    advice = "Use the same data"
    if version:
        advice = f"Open that version: {_opening(now.location, theirs.split, version)}"
    elif isinstance(view := theirs.opened_with.get("view"), dict) and view.get("version"):
        advice = f"Make the same view of {_opening(theirs.path, theirs.split, view['version'])}"
    weights = between(saved.weights, 0, saved.step) | {saved.step: {"new": 1}}
    return (
        f"{advice}. To go on with new data, give it a new name in a tl.Mix, with weights={weights}"
    )


def has_grown(before: Storage, now: Storage) -> bool:
    """Tell whether the data has more tokens through its files alone.

    With other options, `since` could give the old documents again, or miss some that are now kept.
    """
    old, new = (base_of(data).manifest.settings for data in (before, now))
    # Format 1 has no fingerprints of steps.
    names = (old.keys() | new.keys() - {"fingerprints"}) - {"include", "exclude"}
    return (
        now.num_tokens > before.num_tokens
        and all(old.get(name) == new.get(name) for name in names)
        and _made_with(before) == _made_with(now)
    )


def _made_with(data: Storage) -> object:
    """Return what decides the documents, besides the files and a build's settings."""
    tokenizer, curation = data.manifest.tokenizer, data.manifest.curation
    ids = tokenizer and (tokenizer.fingerprint, tokenizer.bos_id, tokenizer.eos_id)
    return ids, getattr(data, "choices", None), curation and curation.rules


def _additions(saved: State, name: str) -> dict[str, tuple[str, list[str]]]:
    """Find the sources that joined when this one grew before.

    Each has its version, and the versions whose documents it leaves out.
    """
    grown, found = saved.sources[name], {}
    for other, own in saved.sources.items():
        view = own.opened_with.get("view")
        is_same_data = (own.path, own.split) == (grown.path, grown.split)
        if is_same_data and view and all(choice[0] == "since" for choice in view["choices"]):
            found[other] = view["version"], [choice[1] for choice in view["choices"]]
    return found


def _with_new_documents(
    saved: State, name: str, stream: BatchStream, held: Sequence[Storage]
) -> str:
    """Write the mix in which the old versions go on, and the new documents join them.

    `held` has the source's own version, and then those of its earlier additions.
    """
    now, added = stream.corpus.present[name], f"{name}_{stream.corpus.present[name].version}"
    additions, tokens = _additions(saved, name), {own.version: own.num_tokens for own in held}
    sizes = {name: held[0].num_tokens}
    for other, (version, earlier) in additions.items():
        sizes[other] = max(1, tokens[version] - max(tokens.get(own, 0) for own in earlier))
    left = {own: size - tokens_taken(saved, own) % size for own, size in sizes.items()}

    def since(version: str | None, earlier: Iterable[str | None]) -> str:
        calls = (f".since({json.dumps(own)})" for own in earlier)
        return _opening(now.location, now.split, version) + "".join(calls)

    def divided(stage: Mapping[str, float]) -> dict[str, float]:
        """Share the source's weight, so that all its parts finish their epochs together."""
        if not stage.get(name):
            return dict(stage)
        parts = {own: size for own, size in left.items() if stage.get(own) != 0}
        weight = sum(stage.get(own, 0) for own in parts)
        parts[added] = now.num_tokens - max(tokens.values())
        return {**stage, **shared_out(weight, parts)}

    planned: Mapping[int, Mapping[str, float]] = stream.mix._stages or dict(saved.weights)
    weights: dict[int, Mapping[str, float]] = dict(between(saved.weights, 0, saved.step))
    later = between(list(planned.items()), saved.step, None)
    weights |= {step: divided(stage) for step, stage in later.items()}
    sources = {n: _source(n, own, saved.sources.get(n)) for n, own in stream.corpus.present.items()}
    sources[name] = _opening(now.location, now.split, held[0].version)
    sources |= {other: since(*own) for other, own in additions.items()}
    sources[added] = since(now.version, tokens)
    weights[saved.step] = dict.fromkeys(sources, 0) | dict(weights[saved.step])
    lines = [f"        {json.dumps(n, ensure_ascii=False)}: {code}," for n, code in sources.items()]
    notes = "".join(_notes(stream, name, added))
    if any(code.startswith("sources[") for code in sources.values()):
        notes += "`sources` stands for the datasets that the mix has now. "
    limits = stream.mix._max_epochs
    limits = limits | {added: limits[name]} if name in limits else limits
    return "\n".join(
        [
            f"{notes}With this mix, the old version goes on, and "
            "the new documents join it without repeats:\n",
            "mix = tl.Mix(\n    {",
            *lines,
            f"    }},\n    weights={weights},",
            *([f"    max_epochs={limits},"] if limits else []),
            ")",
        ]
    )


def shared_out(weight: float, sizes: Mapping[str, int]) -> dict[str, float]:
    """Divide a weight in proportion to the sizes, in numbers that are short enough to print."""
    total = sum(sizes.values())
    return {name: float(f"{weight * size / total:.6g}") for name, size in sizes.items()}


def _notes(stream: BatchStream, name: str, added: str) -> Iterator[str]:
    """Tell which of the loader's own arguments must change with the mix."""
    options = stream.options
    if options.epochs:
        yield "Pass steps in place of epochs. "
    if isinstance(options.packing, Mapping) or isinstance(options.objective, Mapping):
        yield f"Give {quoted([added])} the packing and objective of {quoted([name])}. "
    if stream.bans.all and len(stream.corpus.names) == 1:
        yield f"Give each ban the source's name, {quoted([name])}. "
    if any(ban.name == name and not ban.is_list for ban in stream.bans.all):
        yield f"The bans on {quoted([name])} do not reach {quoted([added])}, which needs its own. "


def tokens_taken(saved: State, name: str) -> int:
    """Estimate how many tokens the run has taken from a source, as if its rows were full."""
    names = sorted({own for _, stage in saved.weights for own in stage})
    if name not in names:
        return 0
    schedule = Schedule(dict(saved.global_batch_size), dict(saved.weights), names)

    def rows(step: int) -> int:
        return int(schedule.taken(schedule.row_of(step))[names.index(name)])

    lengths = between(saved.all_lengths, 0, saved.step)
    stops = [*list(lengths)[1:], saved.step]
    tokens = sum((rows(b) - rows(a)) * n for (a, n), b in zip(lengths.items(), stops, strict=True))
    for step, steps in (own for own in saved.skip or () if own[0] < saved.step):
        stage, weights = schedule.at(step), between(saved.weights, step, step + 1)[step]
        length = between(saved.all_lengths, step, step + 1)[step]
        tokens += steps * stage.size * length * weights.get(name, 0) // sum(weights.values())
    return tokens


def _source(name: str, storage: Storage, saved: SourceState | None) -> str:
    """Write the call that opens another source. One that needs more stands for itself."""
    if storage.version and not storage.opened_with.keys() - {"version"}:
        split = storage.split
        changed = saved and saved.fingerprint != storage.fingerprint
        version = storage.version_with(saved.fingerprint) if saved and changed else storage.version
        return _opening(storage.location, split, version)
    return f"sources[{json.dumps(name, ensure_ascii=False)}]"


def _opening(path: str, split: str, version: str | None) -> str:
    arguments = {"split": None if split == "train" else split, "version": version}
    more = "".join(f", {key}={json.dumps(value)}" for key, value in arguments.items() if value)
    return f"tl.open({json.dumps(path, ensure_ascii=False)}{more})"
