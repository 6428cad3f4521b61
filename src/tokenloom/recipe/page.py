"""A recipe's report: the mix over the steps, and each source's funnel."""

from typing import TYPE_CHECKING

import numpy as np

from tokenloom.core.options import PathLike
from tokenloom.io.files import atomic_write
from tokenloom.recipe import planning
from tokenloom.recipe.file import read_recipe
from tokenloom.recipe.funnels import funnel
from tokenloom.recipe.keys import Table
from tokenloom.recipe.loading import RecipeLoading
from tokenloom.reporting.page import fill, page_path, require_matplotlib, svg

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def write_report(recipe: PathLike, out: PathLike | None) -> Table:
    """Return the plan with each source's funnel, and write them as a page to `out`.

    If the run goes past `max_epochs`, both say so.
    """
    path = None if out is None else page_path(out)
    plan = planning.make_plan(loading := RecipeLoading(read_recipe(recipe)))
    numbers = plan | {"funnels": {n: funnel(loading, n, own) for n, own in plan["sources"].items()}}
    if path is not None:
        with atomic_write(path) as file:
            file.write(_render(numbers).encode())
    return numbers


def _render(numbers: Table) -> str:
    tables = {planning.stage_title(own): own["sources"] for own in numbers["stages"]}
    if numbers["stages"][1:] and numbers["steps"] is not None:
        tables["The whole run"] = numbers["sources"]
    return fill(
        __package__,
        numbers,
        headline=planning.headline(numbers),
        chart=svg(_mix, numbers, (10.4, 3.0)) if numbers["stages"] else "",
        colors=_colors(numbers),
        tables={title: planning.source_rows(own) for title, own in tables.items()},
        left_out=list(planning.left_out(numbers)),
    )


def _colors(numbers: Table) -> dict[str, str]:
    matplotlib = require_matplotlib()
    palette = matplotlib.colormaps["tab20"].colors
    palette = [*palette[::2], *palette[1::2]]
    return {
        name: matplotlib.colors.to_hex(palette[number % len(palette)])
        for number, name in enumerate(numbers["sources"])
    }


def _mix(axes: "Axes", numbers: Table) -> None:
    stages = numbers["stages"]
    edges = [stage["first_step"] for stage in stages]
    edges.append(numbers["steps"] or max(edges[-1] * 1.25, edges[-1] + 1))
    low = np.zeros(len(stages))
    for name, color in _colors(numbers).items():
        high = low + [100 * stage["sources"].get(name, {"share": 0})["share"] for stage in stages]
        axes.stairs(high, edges, baseline=low, fill=True, color=color)
        low = high
    for edge in edges[1:-1]:
        axes.axvline(edge, color="white", linewidth=1)
    label = "step" if numbers["steps"] else "step (the last stage has no end)"
    axes.set(xlim=(0, edges[-1]), ylim=(0, 100), xlabel=label, ylabel="% of tokens")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")
