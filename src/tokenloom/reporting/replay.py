"""From a saved state back to its loader, and to what the model saw."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial, reduce
from pathlib import Path
from typing import Any

from tokenloom.core.errors import (
    Error,
    OutOfRange,
    UsageError,
    one_of,
    quoted,
    warn,
    wrap_os_errors,
)
from tokenloom.core.wording import count
from tokenloom.io import remote
from tokenloom.io.urls import is_url, strip_credentials
from tokenloom.loading import state as states
from tokenloom.loading.loader import Loader, feed_of
from tokenloom.loading.mix import Mix
from tokenloom.loading.objectives.custom import CustomObjective
from tokenloom.loading.state import State
from tokenloom.loading.tracing import segment_of
from tokenloom.store.dataset import Dataset, storage_of, with_storage
from tokenloom.store.views.choosing import choose_again


def read_state(path: str) -> State:
    """Read a state from a JSON file, where it may be one value of a larger object."""
    if is_url(path := strip_credentials(str(path))):
        data = remote.read(path)
    else:
        with wrap_os_errors(path, "read"):
            data = Path(path).read_bytes()
    try:
        saved = json.loads(data)
    except (ValueError, RecursionError):
        raise Error(
            f"{path}: not JSON. Save it with json.dump(loader.state_dict(), file)."
        ) from None
    inner = saved.values() if isinstance(saved, dict) else ()
    nested = [v for v in inner if isinstance(v, dict) and v.keys() & {"order_version", "tokenloom"}]
    return states.from_dict(
        nested[0] if len(nested) == 1 and "order_version" not in saved else saved
    )


def open_sources(
    state: State, given: Iterable[str], open_: Callable[..., Dataset]
) -> dict[str, Dataset]:
    """Open the state's sources, and raise if one has changed.

    Each of `given` is NAME=PATH, or only the path of a lone source. Paths of one name are joined.
    """
    moved: dict[str, list[str]] = {}
    for pair in given:
        name, _, path = pair.partition("=")
        if len(state.sources) == 1 and name not in state.sources:
            (name,), path = state.sources, pair
        name = one_of("The NAME in --data NAME=PATH", strip_credentials(name), state.sources)
        moved.setdefault(name, []).append(path)
    sources = {}
    for name, was in state.sources.items():
        options = {
            k: v
            for k, v in was.opened_with.items()
            if k in ("tokenizer", "dtype", "eos_id", "version")
        }
        remedy = f"If it has moved, pass --data {name}=PATH, once for each path or glob."
        try:
            paths = moved.get(name) or was.opened_with.get("paths") or was.path
            view = was.opened_with.get("view")
            sources[name] = open_(paths, split=was.split, **options)
            if view and storage_of(sources[name]).fingerprint != was.fingerprint:
                sources[name] = _view_again(partial(open_, paths, split=was.split, **options), view)
            now = storage_of(sources[name])
            if now.fingerprint != was.fingerprint and (
                version := now.version_with(was.fingerprint)
            ):
                sources[name] = open_(paths, split=was.split, **options | {"version": version})
        except Error as error:
            raise Error(f"{error} {remedy}") from None
        if (now := storage_of(sources[name])).fingerprint != was.fingerprint:
            raise Error(f'{now.location} has other tokens than "{name}" had in this run. {remedy}')
    return sources


def _view_again(open_: Callable[..., Dataset], view: Mapping[str, Any]) -> Dataset:
    """Make a view that was not saved once more, from the version that it had if that is there."""
    try:
        data = open_(version=view["version"])
    except UsageError:
        data = open_()
    return with_storage(data, reduce(choose_again, view["choices"], storage_of(data)))


def loader_of(state: State, sources: Mapping[str, Dataset]) -> Loader:
    """Rebuild the state's loader as a single rank, which gets the whole global batch."""
    weights: Any = {step: dict.fromkeys(sources, 0) | stage for step, stage in state.weights}
    mix = Mix(sources, weights=weights)
    loader = Loader(mix, rank=0, world_size=1, **states.restore_options(state))
    feed = feed_of(loader)
    feed.take_on(feed.stream.with_history(state.history), state.step)
    for ban in (ban for ban in state.ban or () if ban.documents is None):
        warn(
            f"The state does not list the {count(ban.count, 'document')} of {quoted([ban.source])} "
            f"that are banned from step {ban.step:,}. They are shown here, but were padding."
        )
    for kind in sorted({own.kind for own in feed.objectives if isinstance(own, CustomObjective)}):
        warn(
            f"This run has the objective {quoted([kind])}, whose code is not run here. Its rows "
            "are shown as that objective got them, and not as the model saw them."
        )
    return loader


def seen(
    loader: Loader, sources: Mapping[str, Dataset], step: int, row: int | None
) -> Iterator[dict[str, Any]]:
    """Yield each span of a step, with its inputs and targets as they were delivered.

    For a decoder of its own, a row is one sequence. Its first span then has all of it.
    """
    batch, rows = loader.batch(step), loader.trace(step)
    if row is not None and not 0 <= row < len(rows):
        raise OutOfRange(f"There is no row {row}: step {step:,} has {len(rows):,}, counted from 0.")
    numbers, attributes = range(len(rows)) if row is None else [row], {}
    for name, data in sources.items():  # all at once, so that each shard's files are read once
        documents = [span.document for n in numbers for span in rows[n] if span.source == name]
        attributes[name] = dict(
            zip(documents, storage_of(data).attributes_of(documents), strict=True)
        )
    for number in numbers:
        for span in rows[number]:
            prefix = f"{span.side}_" if span.side else ""  # each side has arrays of its own
            mine = batch[f"{prefix}segment_ids"][number] == segment_of(span)
            entry = {"row": number, **asdict(span)}
            if not span.side:
                del entry["side"]
            if "label" in batch:
                entry["label"] = int(batch["label"][number])
            if own := attributes[span.source][span.document]:
                entry["attributes"] = own
            inputs, targets = (batch[prefix + key][number] for key in ("input_ids", "targets"))
            own_targets = mine
            if "decoder_input_ids" in batch:
                is_first = span is rows[number][0]
                mine = (batch["segment_ids"][number] > 0) & is_first
                own_targets = (targets >= 0) & is_first
            yield entry | {
                "input_ids": inputs[mine].tolist(),
                "targets": targets[own_targets].tolist(),
            }
