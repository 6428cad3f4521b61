"""The commands that take a recipe."""

import sys
from typing import Annotated

from typer import Argument

from tokenloom.cli.options import AsJson, print_json, resumable, with_flags
from tokenloom.core.errors import printable
from tokenloom.core.progress import notify
from tokenloom.recipe.file import read_recipe
from tokenloom.recipe.loading import RecipeLoading
from tokenloom.recipe.planning import make_plan, raise_refusal
from tokenloom.recipe.running import RecipeRunOptions, run_recipe

RecipePath = Annotated[str, Argument(metavar="RECIPE.toml", help="The recipe, a TOML file.")]


@with_flags
def run(recipe: RecipePath, options: RecipeRunOptions, as_json: AsJson = False) -> None:
    """Make a recipe's datasets, and record their versions in a lock file beside it.

    It builds, curates and selects only what is missing or out of date.
    Run it again after an interruption, or after the recipe or its files have changed.
    """
    with resumable():
        summary = run_recipe(read_recipe(recipe), options, notify)
    if as_json:
        print_json(summary.as_json())
    elif not options.quiet:
        print(printable(str(summary)))


def plan(recipe: RecipePath, as_json: AsJson = False) -> None:
    """Print a recipe's tokens, shares and epochs for each source and stage.

    Use `tokenloom run` first, since this needs the datasets.
    It also makes the packing plans, so that the ranks need not wait for them.
    """
    result = make_plan(RecipeLoading(read_recipe(recipe)))
    print_json(result) if as_json else print(result)
    sys.stdout.flush()  # so that the error comes last where both streams go to one file
    raise_refusal(result)
