"""A loader's state: the step, and enough about the steps before it to refuse a wrong resume."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from tokenloom.core.errors import UsageError, quoted
from tokenloom.loading import order
from tokenloom.loading.mix import DEFAULT_NAME
from tokenloom.loading.options import SETTINGS
from tokenloom.loading.setting import LoaderSetting
from tokenloom.loading.stream import BatchStream
from tokenloom.store.manifest import Count

T = TypeVar("T")
_TEXT = "tokenloom"


class SourceState(Struct):
    """`path` and `opened_with` only help to find the data again, since data may move."""

    fingerprint: str
    path: str
    split: str
    overflow: str | None = None
    opened_with: dict[str, Any] = {}


class State(Struct):
    order_version: int
    step: Count
    rows: Count
    """The number of rows that decided the steps so far. `epochs` can cut it short."""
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
    """This and `drop_last` serve only for tracing. `rows` decides whether a state loads."""
    drop_last: bool = False


def capture(stream: BatchStream, step: int, remembered: Mapping[str, SourceState]) -> State:
    """Make the state at `step`. `remembered` has the sources that have since left the mix."""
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
    settings: dict[str, Any] = {name: _saved(getattr(stream.options, name)) for name in SETTINGS}
    return State(
        order_version=order.VERSION,
        step=step,
        rows=stream.order.horizon(step),
        seq_len=stream.seq_len,
        seed=stream.options.seed,
        epochs=stream.options.epochs,
        drop_last=stream.options.drop_last,
        pad_id=stream.pad_id,
        global_batch_size=stream.schedule.sizes,
        weights=stream.schedule.weights,
        sources=dict(sorted({**remembered, **sources}.items())),
        **settings,
    )


def to_dict(state: State) -> dict[str, Any]:
    """Convert to JSON's own types, so that the dict equals itself after a round trip."""
    plain: dict[str, Any] = msgspec.to_builtins(state)
    for key in ("global_batch_size", "weights"):
        plain[key] = [list(stage) for stage in plain[key]]
    return plain


def as_text(state: dict[str, Any]) -> dict[str, str]:
    """Wrap a state in one string, for checkpoints that flatten dicts and need fixed keys."""
    return {_TEXT: json.dumps(state)}


def from_dict(saved: object) -> State:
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

    def require_same(name: str) -> None:
        was, now = getattr(saved, name), getattr(ours, name)
        if isinstance(was, dict) and isinstance(now, dict) and was.get("name") == now["name"]:
            was = getattr(stream.options, name)._restored(was)._saved()  # fills in new fields
        if was != now:
            raise refuse(
                f"the state has {name}={_shown(was)}, but this loader has {name}={_shown(now)}",
                f"Pass {name}={_shown(was)}; to change it, start a new loader without the state",
            )

    for name in ("seq_len", "seed", *SETTINGS):
        require_same(name)
    weights, our_weights = _before(saved.weights, step), _before(ours.weights, step)
    for name in sorted({name for _, stage in weights for name in stage}):
        theirs, now = saved.sources.get(name), ours.sources.get(name)
        if theirs and now and theirs.fingerprint != now.fingerprint:
            remedy = "Use the same data"
            split = "" if theirs.split == "train" else f', split="{theirs.split}"'
            if version := stream.corpus.present[name].version_with(theirs.fingerprint):
                remedy = f'Open that version: tl.open("{now.path}"{split}, version="{version}")'
            elif isinstance(view := theirs.opened_with.get("view"), dict) and view.get("version"):
                opening = f'tl.open("{theirs.path}"{split}, version="{view["version"]}")'
                remedy = f"Make the same view of {opening}"
            raise refuse(
                f'the source "{name}" was the data at {theirs.path} ({theirs.split}, fingerprint '
                f"{theirs.fingerprint[:8]}), but {now.path} ({now.split}, fingerprint "
                f"{now.fingerprint[:8]}) has other tokens",
                f"{remedy}. To go on with new data, give it a new name in a tl.Mix, with "
                f"weights={_extended(weights, step, {'new': 1})}",
            )
        if theirs and now and theirs.overflow != now.overflow:
            raise refuse(
                f'"{name}" had overflow="{theirs.overflow}", but now has "{now.overflow}"',
                f'Give the packing overflow="{theirs.overflow}"',
            )
    if weights != our_weights:
        wanted = _before(ours.weights, step + 1)[-1][1]
        lone = DEFAULT_NAME in saved.sources
        hint = f' (a lone dataset has the name "{DEFAULT_NAME}")' if lone else ""
        raise refuse(
            f"the earlier steps had weights={dict(weights)}, but now have {dict(our_weights)}",
            f"Keep the names{hint}, and make the change a later stage of the tl.Mix: "
            f"weights={_extended(weights, step, wanted)}",
        )
    require_same("pad_id")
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


def restore_settings(state: State) -> dict[str, Any]:
    """Rebuild the state's packing, objective and other settings, as arguments for `Loader`."""
    overflows = {source.overflow for source in state.sources.values()} - {None}
    unsaved = {"packing": {"overflow": overflows.pop()}} if len(overflows) == 1 else {}
    settings = {name: getattr(state, name) for name in SETTINGS}
    for name, saved in settings.items():
        if isinstance(saved, dict):
            try:
                kind = SETTINGS[name][saved["name"]]
                settings[name] = kind._restored(saved, **unsaved.get(name, {}))
            except (KeyError, TypeError):
                raise UsageError(f"The state has the unknown setting {quoted([saved])}.") from None
    return settings


def _saved(value: object) -> object:
    return value._saved() if isinstance(value, LoaderSetting) else value


def _shown(value: object) -> str:
    """Write a saved value as the argument that gives it."""
    if not isinstance(value, dict):
        return quoted([value]) if isinstance(value, str) else str(value)
    options = ", ".join(f"{key}={item!r}" for key, item in value.items() if key != "name")
    name = str(value.get("name"))
    if name in SETTINGS["packing"] and not options:
        return f'"{name}"'
    return f"tl.{name.title().replace('_', '')}({options})"


def _before(stages: list[tuple[int, T]], step: int) -> list[tuple[int, T]]:
    return [stage for stage in stages if stage[0] < step]


def _extended(stages: list[tuple[int, T]], step: int, value: T) -> dict[int, T]:
    return dict(stages if stages[-1][1] == value else [*stages, (step, value)])
