"""A loader's state: the step, and enough about the steps before it to refuse a wrong resume."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from tokenloom.core.errors import UsageError, quoted
from tokenloom.loading import order
from tokenloom.loading.stream import DEFAULT_NAME, BatchStream
from tokenloom.store.manifest import Count

T = TypeVar("T")
_TEXT = "tokenloom"


class SourceState(Struct):
    fingerprint: str
    path: str
    """Only a hint: data may move."""
    split: str
    overflow: str | None = None
    opened_with: dict[str, Any] = {}
    """Also a hint."""


class State(Struct):
    order_version: int
    step: Count
    rows: Count
    """How many rows of the stream decided the steps so far. `epochs` can cut that short."""
    seq_len: int
    seed: int
    shuffle: str | dict[str, Any]
    packing: dict[str, Any]
    objective: dict[str, Any]
    pad_id: int
    global_batch_size: list[tuple[int, int]]
    weights: list[tuple[int, dict[str, int]]]
    sources: dict[str, SourceState]
    features: dict[str, Any] | bool = True
    epochs: int | None = None
    """With `drop_last` only a hint, for tracing: `rows` decides whether a state loads."""
    drop_last: bool = False


def capture(stream: BatchStream, step: int, remembered: Mapping[str, SourceState]) -> State:
    """`remembered` describes sources that were left out of the mix after their last stage."""
    sources = {
        name: SourceState(
            storage.fingerprint,
            storage.location,
            storage.split,
            stream.packing._overflow(storage),
            storage.opened_with,
        )
        for name, storage in stream.corpus.present.items()
    }
    return State(
        order_version=order.VERSION,
        step=step,
        rows=stream.order.horizon(step),
        seq_len=stream.seq_len,
        seed=stream.seed,
        shuffle=stream.shuffle if isinstance(stream.shuffle, str) else _options(stream.shuffle),
        packing=_options(stream.packing),
        objective=_options(stream.objective),
        features=stream.features
        if isinstance(stream.features, bool)
        else _options(stream.features),
        epochs=stream.epochs,
        drop_last=stream.drop_last,
        pad_id=stream.pad_id,
        global_batch_size=stream.schedule.sizes,
        weights=stream.schedule.weights,
        sources=dict(sorted({**remembered, **sources}.items())),
    )


def to_dict(state: State) -> dict[str, Any]:
    """Only what JSON has, so that the dict equals itself after a round trip."""
    plain: dict[str, Any] = msgspec.to_builtins(state)
    for key in ("global_batch_size", "weights"):
        plain[key] = [list(stage) for stage in plain[key]]
    return plain


def as_text(state: dict[str, Any]) -> dict[str, str]:
    """For checkpoint formats that flatten dicts, and then expect the same keys when they load."""
    return {_TEXT: json.dumps(state)}


def from_dict(saved: Any) -> State:
    if isinstance(saved, Mapping) and isinstance(saved.get(_TEXT), str):
        with suppress(ValueError):
            saved = json.loads(saved[_TEXT])
    version = saved.get("order_version") if isinstance(saved, Mapping) else None
    if isinstance(version, int) and version > order.VERSION:
        raise UsageError(
            f"The state has order version {version}, but this tokenloom knows up to "
            f"{order.VERSION}. Upgrade tokenloom."
        )
    try:
        state = msgspec.convert(saved, State)
    except (msgspec.ValidationError, TypeError) as error:
        problem = str(error)
    else:
        if all(stages and stages[0][0] == 0 for stages in (state.weights, state.global_batch_size)):
            return state
        problem = "a schedule does not start at step 0"
    raise UsageError(f"This is not a loader's state ({problem}). Pass what state_dict() returned.")


def refuse_changes(saved: State, stream: BatchStream) -> None:
    """Raise unless `stream` has the same batches before `saved.step` as the saved loader had."""
    step = saved.step
    if step == 0:
        return

    def refuse(problem: str, remedy: str) -> UsageError:
        return UsageError(f"Cannot resume at step {step:,}: {problem}. {remedy}.")

    ours = capture(stream, step, {})
    for name in ("seq_len", "seed", "packing", "shuffle", "objective", "features"):
        _same(name, saved, ours, refuse)
    weights, our_weights = _before(saved.weights, step), _before(ours.weights, step)
    for name in sorted({name for _, stage in weights for name in stage}):
        theirs, now = saved.sources.get(name), ours.sources.get(name)
        if theirs and now and theirs.fingerprint != now.fingerprint:
            raise refuse(
                f'the source "{name}" was the data at {theirs.path} ({theirs.split}, fingerprint '
                f"{theirs.fingerprint[:8]}), but {now.path} ({now.split}, fingerprint "
                f"{now.fingerprint[:8]}) has other tokens",
                "Use the same data. To go on with new data, give it a new name in a tl.Mix, with "
                f"weights={_extended(weights, step, {'new': 1})}",
            )
        if theirs and now and theirs.overflow != now.overflow:
            raise refuse(
                f'"{name}" had overflow="{theirs.overflow}", but now has "{now.overflow}"',
                f'Give the packing overflow="{theirs.overflow}"',
            )
    if weights != our_weights:
        wanted = _before(ours.weights, step + 1)[-1][1]
        hint = f' (a lone dataset has the name "{DEFAULT_NAME}")' * (DEFAULT_NAME in saved.sources)
        raise refuse(
            f"the earlier steps had weights={dict(weights)}, but now have {dict(our_weights)}",
            f"Keep the names{hint}, and make the change a later stage of the tl.Mix: "
            f"weights={_extended(weights, step, wanted)}",
        )
    _same("pad_id", saved, ours, refuse)
    sizes = _before(saved.global_batch_size, step)
    if sizes != _before(ours.global_batch_size, step):
        raise refuse(
            f"the earlier steps had global_batch_size={dict(sizes)}, but now have "
            f"{dict(_before(ours.global_batch_size, step))}",
            "Make the change a later stage: "
            f"global_batch_size={_extended(sizes, step, stream.schedule.at(step).size)}",
        )
    if stream.length is not None and step > stream.length:
        raise refuse(f"this loader ends at step {stream.length:,}", "Raise epochs or steps")
    if saved.rows != ours.rows:
        raise refuse(
            f"the earlier steps were made from {saved.rows:,} rows, but with these epochs and "
            f"drop_last they would be made from {ours.rows:,}",
            f"Keep both as they were, or accept that and call loader.seek({step}) instead",
        )


def _same(name: str, saved: State, ours: State, refuse: Any) -> None:
    was, now = getattr(saved, name), getattr(ours, name)
    if was != now:
        raise refuse(
            f"the state has {name}={_shown(was)}, but this loader has {name}={_shown(now)}",
            f"Pass {name}={_shown(was)}; to change it, start a new loader without the state",
        )


def _options(choice: Any) -> dict[str, Any]:
    """`overflow` stands with each source, since its default depends on the kind of data."""
    options = json.loads(json.dumps(dataclasses.asdict(choice)))
    return {"name": choice._name, **{k: v for k, v in options.items() if k != "overflow"}}


def _shown(value: Any) -> str:
    if not isinstance(value, dict):
        return quoted([value]) if isinstance(value, str) else str(value)
    options = ", ".join(f"{key}={item!r}" for key, item in value.items() if key != "name")
    name = str(value.get("name"))
    return (
        f"tl.{name.title().replace('_', '')}({options})"
        if options or name == "causal"
        else f'"{name}"'
    )


def _before(stages: list[tuple[int, T]], step: int) -> list[tuple[int, T]]:
    return [stage for stage in stages if stage[0] < step]


def _extended(stages: list[tuple[int, T]], step: int, value: T) -> dict[int, T]:
    return dict(stages if stages[-1][1] == value else [*stages, (step, value)])
