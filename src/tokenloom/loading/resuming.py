"""Resuming: refuse a state whose earlier steps this loader would not give, and say what to do."""

from collections.abc import Sequence
from typing import Any, TypeVar

from tokenloom.core.errors import UsageError, quoted, warn
from tokenloom.core.wording import count
from tokenloom.loading import growing
from tokenloom.loading.mix import DEFAULT_NAME
from tokenloom.loading.options import SETTINGS
from tokenloom.loading.order.lengths import cuttings_for
from tokenloom.loading.state import BanState, State, capture
from tokenloom.loading.stream import BatchStream, History

T = TypeVar("T")
_CALLER = 5
"""The frames from a warning in this file up to the caller of `load_state_dict`."""
_OLD_BUCKETS = (
    "This bucketed mix resumes in the order of version 1, in which it was saved. That order often "
    "puts a document into one batch twice, once a source is past its first epoch. A new run "
    "does not."
)


class _Refusal(Exception):
    """Its arguments are the problem and the remedy."""


def resume(saved: State, stream: BatchStream) -> BatchStream:
    """Return the stream as it goes on from a state. Raise if earlier steps would differ."""
    step = saved.step
    if step == 0:
        return _from_the_start(saved, stream)
    try:
        ours = capture(stream, step)
        _compare_lengths(saved, ours)
        _compare_settings(saved, ours, stream)
        _compare_sources(saved, ours, stream)
        cuttings = cuttings_for(stream.lengths, saved.history.cuttings, step)
        resumed = stream.with_history(saved.history._replace(cuttings=cuttings))
        if resumed.length is not None and step > resumed.length:
            _compare_schedules(saved, capture(resumed, resumed.length))
            raise _Refusal(f"this loader ends at step {resumed.length:,}", "Raise epochs or steps")
        _compare_schedules(saved, ours := capture(resumed, step))
        if saved.rows != ours.rows:
            raise _Refusal(
                f"the earlier steps were made from {saved.rows:,} rows, but with these epochs and "
                f"drop_last they would be made from {ours.rows:,}",
                f"Keep both as they were, or accept that and call loader.seek({step}) instead",
            )
    except _Refusal as refusal:
        problem, remedy = refusal.args
        end = "" if "\n" in remedy else "."
        raise UsageError(f"Cannot resume at step {step:,}: {problem}. {remedy}{end}") from None
    if resumed is not stream:
        _warn_of_history(resumed, step)
    return resumed


def _from_the_start(saved: State, stream: BatchStream) -> BatchStream:
    """No steps came before, so any options will do. A bucketed mix still keeps its order."""
    history = History(cuttings_for(stream.lengths))
    if saved.history.order_version == 1 and capture(stream, 0).buckets_a_mix:
        warn(_OLD_BUCKETS, stacklevel=_CALLER)
        history = history._replace(order_version=1)
    return stream.with_history(history)


def _warn_of_history(stream: BatchStream, step: int) -> None:
    if stream.history.order_version == 1:
        warn(_OLD_BUCKETS, stacklevel=_CALLER)
    for phase in stream.phases:
        if phase.first >= step and (repeated := phase.sampler.repeated):
            source = max(repeated, key=repeated.__getitem__)
            warn(
                f"seq_len={phase.seq_len} was not planned when this run began, so the rest of the "
                f"epoch is shuffled anew from step {phase.first:,}. {repeated[source]:.1%} of the "
                f"targets from {quoted([stream.corpus.names[source]])} will be repeats. "
                "loader.summary() has this for each source.",
                stacklevel=_CALLER,
            )


def _compare_lengths(saved: State, ours: State) -> None:
    was, now = (_before(state.all_lengths, saved.step) for state in (saved, ours))
    if was != now:
        shown = [dict(own) if own[1:] else own[0][1] for own in (was, now)]
        wanted = _before(ours.all_lengths, saved.step + 1)[-1][1]
        raise _Refusal(
            f"the state has seq_len={shown[0]}, but this loader has seq_len={shown[1]}",
            f"Pass seq_len={shown[0]}, or make the change a later stage: "
            f"seq_len={_extended(was, saved.step, wanted)}",
        )


def _require_same(name: str, was: Any, now: Any, own: Any = None, source: str = "") -> None:
    """`own` is the object that `now` describes."""
    if isinstance(was, dict) and isinstance(now, dict) and was.get("name") == now["name"]:
        was = own._completed(was)
    if was != now or type(was) is not type(now):  # bos=0 is not bos=False
        where = f" for {quoted([source])}" if source else ""
        raise _Refusal(
            f"the state has {name}={_shown(was)}{where}, but this loader has {name}={_shown(now)}",
            f"Pass {name}={_shown(was)}{where}; to change it, start a new loader without the state",
        )


def _compare_settings(saved: State, ours: State, stream: BatchStream) -> None:
    _require_same("seed", saved.seed, ours.seed)
    _require_same("shuffle", saved.shuffle, ours.shuffle, stream.settings.shuffle)
    _require_same("features", saved.features, ours.features, stream.options.features)
    _require_same("bos", saved.bos_argument, ours.bos_argument)
    sources = [*saved.sources.values(), *ours.sources.values()]
    is_uniform = not any(source.packing or source.objective for source in sources)
    settings = stream.settings
    for setting, own in (("packing", settings.packings), ("objective", settings.objectives)):
        if is_uniform:
            first = getattr(settings, setting)
            _require_same(setting, getattr(saved, setting), getattr(ours, setting), first)
        for name in [] if is_uniform else _sources_so_far(saved, ours):
            was, now = (state.setting_of(name, setting) for state in (saved, ours))
            _require_same(setting, was, now, own[stream.corpus.names.index(name)], name)


def _sources_so_far(saved: State, ours: State) -> list[str]:
    """Name the sources that earlier steps drew on, and that both states know."""
    names = {name for _, stage in _before(saved.weights, saved.step) for name in stage}
    return sorted(names & saved.sources.keys() & ours.sources.keys())


def _compare_sources(saved: State, ours: State, stream: BatchStream) -> None:
    for name in _sources_so_far(saved, ours):
        theirs, now = saved.sources[name], ours.sources[name]
        if theirs.fingerprint != now.fingerprint:
            raise _Refusal(
                f'the source "{name}" was the data at {theirs.path} ({theirs.split}, fingerprint '
                f"{theirs.fingerprint[:8]}), but {now.path} ({now.split}, fingerprint "
                f"{now.fingerprint[:8]}) has other tokens",
                growing.remedy(saved, name, stream),
            )
        if theirs.overflow != now.overflow:
            raise _Refusal(
                f'"{name}" had overflow="{theirs.overflow}", but now has "{now.overflow}"',
                f'Give the packing overflow="{theirs.overflow}"',
            )


def _compare_schedules(saved: State, ours: State) -> None:
    step = saved.step
    weights, our_weights = _before(saved.weights, step), _before(ours.weights, step)
    if weights != our_weights:
        wanted = _before(ours.weights, step + 1)[-1][1]
        lone = DEFAULT_NAME in saved.sources
        hint = f' (a lone dataset has the name "{DEFAULT_NAME}")' if lone else ""
        raise _Refusal(
            f"the earlier steps had weights={dict(weights)}, but now have {dict(our_weights)}",
            f"Keep the names{hint}, and make the change a later stage of the tl.Mix: "
            f"weights={_extended(weights, step, wanted)}",
        )
    _require_same("pad_id", saved.pad_id, ours.pad_id)
    sizes, our_sizes = (_before(state.global_batch_size, step) for state in (saved, ours))
    if sizes != our_sizes:
        wanted_size = _before(ours.global_batch_size, step + 1)[-1][1]
        raise _Refusal(
            f"the earlier steps had global_batch_size={dict(sizes)}, but now have "
            f"{dict(our_sizes)}",
            "Make the change a later stage: "
            f"global_batch_size={_extended(sizes, step, wanted_size)}",
        )
    skips, our_skips = (dict(_before(state.skip or [], step)) for state in (saved, ours))
    if skips != our_skips:
        raise _Refusal(
            f"the earlier steps had skip={skips}, but now have skip={our_skips}",
            f"Keep skip={skips}. A new skip can be added from step {step:,} on, and one at an "
            "earlier step needs a state from before it",
        )
    _compare_bans(saved, ours)


def _compare_bans(saved: State, ours: State) -> None:
    def earlier(state: State) -> dict[tuple[int, str], BanState]:
        own = (ban for ban in state.ban or () if ban.source in ours.sources)
        return {(ban.step, ban.source): ban for ban in own if ban.step < saved.step}

    def described(ban: BanState | None) -> str:
        if ban and ban.documents and len(ban.documents) <= 10:
            return f"the documents {ban.documents}"
        return (
            f"{count(ban.count, 'document')} (fingerprint {ban.fingerprint[:8]})" if ban else "none"
        )

    was, now = earlier(saved), earlier(ours)
    for step, name in sorted(was | now):
        if (theirs := was.get((step, name))) != (own := now.get((step, name))):
            raise _Refusal(
                f"at step {step:,}, the run banned {described(theirs)} of {quoted([name])}, but "
                f"this loader bans {described(own)}",
                f"Keep the earlier bans as they were, and add new ones from step {saved.step:,} on",
            )


def _shown(value: object) -> str:
    """Write a saved value as the argument that gives it."""
    if not isinstance(value, dict):
        return quoted([value]) if isinstance(value, str) else str(value)
    if isinstance(fields := value.get("fields"), dict):  # a user's own objective
        return f"{value.get('kind')}({', '.join(f'{k}={v!r}' for k, v in fields.items())})"
    options = ", ".join(f"{key}={item!r}" for key, item in value.items() if key != "name")
    name = str(value.get("name"))
    if name in SETTINGS["packing"] and not options:
        return f'"{name}"'
    kind = next((own[name] for own in SETTINGS.values() if name in own), None)
    return f"tl.{kind.__name__}({options})" if kind else f"{name}({options})"


def _before(stages: Sequence[tuple[int, T]], step: int) -> list[tuple[int, T]]:
    return [stage for stage in stages if stage[0] < step]


def _extended(stages: list[tuple[int, T]], step: int, value: T) -> dict[int, T]:
    return dict(stages if stages[-1][1] == value else [*stages, (step, value)])
