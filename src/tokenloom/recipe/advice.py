"""What it means for a run that a source was rebuilt, and what to write so that it goes on."""

from collections.abc import Mapping

from tokenloom.core.errors import quoted, warn
from tokenloom.loading.growing import has_grown, shared_out, tokens_taken
from tokenloom.loading.order.schedule import between
from tokenloom.loading.state import State
from tokenloom.loading.stream import BatchStream
from tokenloom.recipe.file import Recipe, RecipeSource
from tokenloom.recipe.keys import as_toml, dotted
from tokenloom.recipe.places import Locked, final_place
from tokenloom.recipe.schedule import bans_of
from tokenloom.store.dataset import storage_of
from tokenloom.store.views.storage import base_of


def warn_of_changes(recipe: Recipe, before: Locked, now: Locked) -> None:
    listed = {name: place for _, name, place, ban in bans_of(recipe) if isinstance(ban, list)}
    changed = {
        name: {key for key, _ in before[name].keys.items() ^ entry.keys.items()}
        for name, entry in now.items()
        if name in before
    }
    newly_held = {n for n, keys in changed.items() if "version" in keys & now[n].keys.keys()}
    for name, keys in changed.items():
        source, old, entry = recipe.sources[name], before[name], now[name]
        if "version" in source.table:
            if (keys := keys - {"version"}) and old.fingerprints == entry.fingerprints:
                warn(
                    f"{recipe.name}: {source.place} is held at a version, so the change of "
                    f"{quoted(sorted(keys))} does not affect it. Remove version to apply it."
                )
        elif old.fingerprints.get("train") != entry.fingerprints["train"]:
            message = f"{recipe.name}: {source.place} has other tokens now"
            if held := sorted(newly_held & {own.name for own in recipe.in_order([name])}):
                warn(f"{message}, since it follows {quoted(held)} to the version that is held.")
                continue
            message += ", so a state that has read the old ones does not resume."
            if old.version and not source.table.get("prune"):
                message += (
                    " Running jobs are not disturbed. To resume one, "
                    f"{_holding(source, old.version)}, and run this again."
                )
            if name in listed:
                message += (
                    f" The indices in {listed[name]} may mean other documents now. For a new run, "
                    "find them again, or ban by a condition."
                )
            warn(message)


def _holding(source: RecipeSource, version: str) -> str:
    return f'add version = "{version}" under [{source.place}]'


def after_rebuild(
    recipe: Recipe, lock: Locked, saved: State, name: str, stream: BatchStream
) -> str:
    """Write the remedy for a state that was saved with another version of a source."""
    source, now = recipe.sources[name], stream.corpus.present[name]
    if not (version := now.version_with(saved.sources[name].fingerprint)):
        return (
            f"Restore the data and the lock that the run had. Or rename the source in "
            f"{recipe.name}, and start a new run"
        )
    hold = f"To go on with the old version, {_holding(source, version)} in {recipe.name}"
    again = f"run `tokenloom run {recipe.name}`"
    before = storage_of(final_place(recipe, source, lock).at(version).open())
    planned: Mapping[int, Mapping[str, float]] = stream.mix._stages or dict(saved.weights)
    weights = dict(between(list(planned.items()), saved.step, saved.step + 1)[saved.step])
    # A source that only took the new documents of another is followed by one more of its kind.
    is_newcomer = source.table.keys() == {"from", "since"}
    if (source.parent and not is_newcomer) or not weights.get(name) or not has_grown(before, now):
        return f"{hold}, and {again}"
    parent = source.parent or name
    added, since = f"{parent}_{now.version}", base_of(before).version if is_newcomer else version
    # With these weights, both parts finish their epochs at about the same step.
    old = before.num_tokens
    parts = {name: old - tokens_taken(saved, name) % old, added: now.num_tokens - old}
    weights |= shared_out(weights[name], parts)
    ban, on_bans = _bans_for(recipe, name, added, saved.step)
    first = f"[[stages]]\nstep = 0\nweights = {as_toml(dict(saved.weights[0][1]))}\n\n"
    return (
        f"{hold}, and {again}. To let the new documents join without repeats, first add this too, "
        "and give the new source the old one's packing and objective, and a weight in any later "
        f"stage{on_bans}:\n\n"
        f'[{dotted("sources", added)}]\nfrom = "{parent}"\nsince = "{since}"\n\n'
        f"{'' if stream.mix._stages else first}"
        f"[[stages]]\nstep = {saved.step}\nweights = {as_toml(weights)}{ban}"
    )


def _bans_for(recipe: Recipe, name: str, added: str, step: int) -> tuple[str, str]:
    """Return a line that carries a source's conditions over, and a remark on its other bans."""
    bans = [(first, ban) for first, own, _, ban in bans_of(recipe) if own == name]
    conditions = [ban for first, ban in bans if isinstance(ban, str) and first <= step]
    either = " or ".join(f"({own})" if conditions[1:] else own for own in conditions)
    are_left = sum(not isinstance(ban, list) for _, ban in bans) > len(conditions)
    return (
        f"\nban = {as_toml({added: either})}" if conditions else "",
        f'. Some bans on "{name}" will not reach it, so repeat them for it' if are_left else "",
    )
