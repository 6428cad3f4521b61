"""A loader's state: the step, and enough about the steps before it to refuse a wrong resume."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType, structs

from tokenloom.core.errors import UsageError, quoted
from tokenloom.loading import order
from tokenloom.loading.bans import Ban
from tokenloom.loading.options import SETTINGS
from tokenloom.loading.order.lengths import Cutting
from tokenloom.loading.row_start import start_id
from tokenloom.loading.setting import LoaderSetting
from tokenloom.loading.stream import BatchStream, History
from tokenloom.store.manifest import Count

Length = Annotated[int, Meta(ge=1, lt=1 << 62)]
_MOST_LISTED = 1000
_TEXT = "tokenloom"


class SourceState(Struct):
    """`path` and `opened_with` only help to find the data again, since data may move."""

    fingerprint: str
    path: str
    split: str
    overflow: str | None = None
    opened_with: dict[str, Any] = {}
    packing: dict[str, Any] | UnsetType = UNSET
    """This and `objective` are there only if they differ from those of the state."""
    objective: dict[str, Any] | UnsetType = UNSET


class BanState(Struct):
    step: Count
    source: str
    count: Count
    fingerprint: str
    documents: list[int] | None
    """Only a short list is kept. It serves for tracing, and for the advice in errors."""


class State(Struct):
    order_version: int
    step: Count
    rows: Count
    """The number of rows that decided the steps so far. `epochs` can cut it short."""
    seq_len: Length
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
    lengths: list[tuple[Count, Length]] | UnsetType = UNSET
    """The later changes of `seq_len`. This field and those after it came with order version 2."""
    cuttings: list[tuple[Count, Length, Length]] | UnsetType = UNSET
    skip: list[tuple[Count, Count]] | UnsetType = UNSET
    ban: list[BanState] | UnsetType = UNSET
    bos: int | UnsetType = UNSET
    bucketing_version: Literal[1] | UnsetType = UNSET
    """Set if a bucketed mix began in order version 1."""

    @property
    def all_lengths(self) -> list[tuple[int, int]]:
        return [(0, self.seq_len), *(self.lengths or ())]

    @property
    def bos_argument(self) -> bool | int:
        return False if self.bos is UNSET else self.bos

    @property
    def buckets_a_mix(self) -> bool:
        return self.packing.get("name") == "bucketed" and any(len(w) > 1 for _, w in self.weights)

    @property
    def history(self) -> History:
        cuttings = self.cuttings or [(0, self.seq_len, self.seq_len)]
        is_old = self.buckets_a_mix and 1 in (self.order_version, self.bucketing_version)
        return History([Cutting(*own) for own in cuttings], 1 if is_old else order.VERSION)

    def whole_source(self, name: str) -> SourceState:
        """Return a source with its own packing and objective, even if they are the state's."""
        own = {setting: self.setting_of(name, setting) for setting in ("packing", "objective")}
        return structs.replace(self.sources[name], **own)

    def setting_of(self, source: str, setting: str) -> dict[str, Any]:
        """Return a source's packing or objective."""
        found: dict[str, Any] = getattr(self.sources[source], setting) or getattr(self, setting)
        return found


def capture(stream: BatchStream, step: int, loaded: State | None = None) -> State:
    """Make the state at `step`. The one that was `loaded` knows the sources that have left."""
    options, settings, schedule = stream.options, stream.settings, stream.schedule
    packing, objective = _saved(settings.packing), _saved(settings.objective)
    sources = {name: _source_state(stream, name) for name in stream.corpus.present}
    bans = list(map(_ban_state, stream.bans.all))
    if loaded:
        gone = (loaded.sources.keys() & stream.corpus.names) - sources.keys()
        sources |= {name: loaded.whole_source(name) for name in gone}
        bans += [ban for ban in loaded.ban or () if ban.source in gone]
    for source in sources.values():
        source.packing = UNSET if source.packing == packing else source.packing
        source.objective = UNSET if source.objective == objective else source.objective
    seq_len, cuttings = stream.lengths[0][1], stream.history.cuttings
    bos = start_id(options.bos, stream.corpus)
    state = State(
        order_version=1,
        step=step,
        rows=stream.rows_before(step),
        seq_len=seq_len,
        seed=options.seed,
        shuffle=settings.shuffle._saved(),
        packing=packing,
        objective=objective,
        pad_id=stream.pad_id,
        global_batch_size=schedule.sizes,
        weights=schedule.weights,
        sources=dict(sorted(sources.items())),
        features=_saved(options.features),
        epochs=options.epochs,
        drop_last=options.drop_last,
        lengths=list(stream.lengths[1:]) or UNSET,
        cuttings=UNSET if cuttings == [Cutting(0, seq_len, seq_len)] else [*cuttings],
        skip=list(options.skip) or UNSET,
        ban=sorted(bans, key=lambda ban: (ban.step, ban.source)) or UNSET,
        bos=UNSET if bos is None else bos,
    )
    is_old_order = stream.history.order_version == 1
    has_new_objective = any(own._order_version > 1 for own in settings.objectives.values())
    if _has_new_fields(state) or has_new_objective or (state.buckets_a_mix and not is_old_order):
        state.order_version, state.bucketing_version = 2, 1 if is_old_order else UNSET
    return state


def _has_new_fields(state: State) -> bool:
    """Tell whether a state says anything that a reader of order version 1 would overlook."""
    fields: list[object] = [state.lengths, state.cuttings, state.skip, state.ban, state.bos]
    for source in state.sources.values():
        fields += [source.packing, source.objective]
    return any(field is not UNSET for field in fields)


def _source_state(stream: BatchStream, name: str) -> SourceState:
    storage, settings = stream.corpus.present[name], stream.settings
    number = stream.corpus.names.index(name)
    return SourceState(
        storage.fingerprint,
        storage.location,
        storage.split,
        settings.overflows[number],
        storage.opened_with,
        _saved(settings.packings[number]),
        _saved(settings.objectives[number]),
    )


def _ban_state(ban: Ban) -> BanState:
    own = ban.documents
    listed = own.tolist() if isinstance(own, np.ndarray) and len(own) <= _MOST_LISTED else None
    return BanState(ban.step, ban.name, ban.count, ban.fingerprint, listed)


def to_dict(state: State) -> dict[str, Any]:
    """Convert to JSON's own types, so that the dict equals itself after a round trip."""
    plain: dict[str, Any] = msgspec.to_builtins(state)
    for key in plain.keys() & {"global_batch_size", "weights", "lengths", "cuttings", "skip"}:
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
        schedules: Any = state.weights, state.global_batch_size, state.history.cuttings
        if all(stages and stages[0][0] == 0 for stages in schedules):
            return state
        problem = "a schedule does not start at step 0"
    raise UsageError(f"This is not a loader's state ({problem}). Pass what state_dict() returned.")


def restore_options(state: State) -> dict[str, Any]:
    """Rebuild the arguments of `Loader` that decide the state's batches, apart from the mix.

    A ban that is too large for a state to list is left out.
    """
    options = {name: _restored(name, getattr(state, name)) for name in ("shuffle", "features")}
    for setting in ("packing", "objective"):
        options[setting] = {
            name: _restored(setting, state.setting_of(name, setting), source.overflow)
            for name, source in state.sources.items()
        }
    bans: dict[int, dict[str, list[int]]] = {}
    for ban in state.ban or ():
        bans.setdefault(ban.step, {})[ban.source] = ban.documents or []
    return options | {
        "seq_len": dict(state.all_lengths),
        "global_batch_size": dict(state.global_batch_size),
        "skip": dict(state.skip or ()),
        "ban": bans,
        "bos": state.bos_argument,
        **{name: getattr(state, name) for name in ("seed", "epochs", "drop_last", "pad_id")},
    }


def _restored(setting: str, saved: Any, overflow: str | None = None) -> Any:
    if not isinstance(saved, dict):
        return saved
    unsaved = {"overflow": overflow} if setting == "packing" and overflow else {}
    try:
        return SETTINGS[setting][saved["name"]]._restored(saved, **unsaved)
    except (KeyError, TypeError):
        raise UsageError(f"The state has the unknown setting {quoted([saved])}.") from None


def _saved(value: Any) -> Any:
    return value._saved() if isinstance(value, LoaderSetting) else value
