"""What to write in a recipe so that a run goes on after one of its sources was rebuilt."""

from collections.abc import Mapping

from tokenloom.loading.growing import tokens_taken
from tokenloom.loading.order.schedule import between
from tokenloom.loading.state import State
from tokenloom.loading.stream import BatchStream
from tokenloom.recipe.file import Recipe, RecipeSource
from tokenloom.recipe.keys import as_toml, dotted
from tokenloom.recipe.places import Locked, final_place


def holding(source: RecipeSource, version: str) -> str:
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
    hold = f"To go on with the old version, {holding(source, version)} in {recipe.name}"
    again = f"run `tokenloom run {recipe.name}`"
    before = final_place(recipe, source, lock).at(version).open().num_tokens
    planned: Mapping[int, Mapping[str, float]] = stream.mix._stages or dict(saved.weights)
    weights = dict(between(list(planned.items()), saved.step, saved.step + 1)[saved.step])
    if source.parent or now.num_tokens <= before or not weights.get(name):
        return f"{hold}, and {again}"
    # With these weights, both parts finish their epochs at about the same step.
    added, whole = f"{name}_{now.version}", weights[name]
    parts = {name: before - tokens_taken(saved, name) % before, added: now.num_tokens - before}
    weights |= {n: float(f"{whole * own / sum(parts.values()):.6g}") for n, own in parts.items()}
    first = f"[[stages]]\nstep = 0\nweights = {as_toml(dict(saved.weights[0][1]))}\n\n"
    return (
        f"{hold}, and {again}. To let the new documents join without repeats, first add this too, "
        "and give the new source the old one's packing and objective, and a weight in any later "
        f'stage:\n\n[{dotted("sources", added)}]\nfrom = "{name}"\nsince = "{version}"\n\n'
        f"{'' if stream.mix._stages else first}"
        f"[[stages]]\nstep = {saved.step}\nweights = {as_toml(weights)}"
    )
