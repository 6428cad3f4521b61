"""The reference's page of recipe keys, made from the tables that recipes are checked against."""

import inspect
import re

from tokenloom.building.options import BuildOptions
from tokenloom.core.options import option_infos
from tokenloom.curation.options import CurateOptions
from tokenloom.formats.options import TokenOptions
from tokenloom.loading.loader import Loader
from tokenloom.loading.objectives.custom import CustomObjective
from tokenloom.loading.options import SETTINGS
from tokenloom.recipe import file, keys, schedule, sources

# The meanings of the keys that are not a function's options, or that differ in a recipe.
TOP = {
    "tokenizer": "The tokenizer of every source that names none.",
    "out": "The folder for the datasets. Default: `data`.",
    "sources": "A table for each source, under its name.",
    "loader": "The options that hold for the whole run.",
    "stages": "The changes to the run, each with its first step.",
}
SOURCE = {
    "files": "Files, folders, globs or URLs to build.",
    "data": "A dataset that exists, or another tool's tokens.",
    "from": "The source to select documents from.",
    "curate": "The options of `curate`, which are listed below.",
    "version": "Use this version of the dataset.",
    "since": "Select the documents that this earlier version lacked.",
    "where": "Select the documents whose attributes meet these conditions.",
    "tokens": "Select random documents, just enough to reach this many tokens.",
    "documents": "Select this many random documents.",
    "seed": "Decides which random documents are selected.",
}
LOADER = {
    "seq_len": "The positions in a row, until a stage changes it.",
    "global_batch_size": "The rows in a step over all ranks, until a stage changes it.",
    "max_epochs": "Refuse a run that takes more epochs of a source than this.",
    "packing": "How documents become rows: a choice below, or one for each source.",
    "objective": "What to predict: a choice below or `module:Class`, or one for each source.",
    "shuffle": '"full", "none", "block", or a table of the block shuffle\'s options.',
    "features": "Whether to deliver the data's features, or the choice below that makes them ids.",
}
STAGE = {
    "step": "The stage's first step.",
    "weights": "Each source's share of the rows.",
    "seq_len": "The positions in a row from this step on.",
    "global_batch_size": "The rows in a step from this step on.",
    "skip": "Pass over this many steps' rows.",
    "ban": "For each source, the documents that become padding from this step on.",
}


def helps(options):
    def form(info):
        return f" Written as `{info.metavar}`." if re.search("[|=:]", info.metavar or "") else ""

    return {name: info.help + form(info) for name, info in option_infos(options).items()}


def documented_arguments(function):
    section = inspect.getdoc(function).partition("Args:\n")[2].replace("\n" + " " * 8, " ")
    entries = re.findall(r"(?m)^    ([\w, ]+): (.*)", section)
    return {name: meaning for names, meaning in entries for name in names.split(", ")}


def section(title, hints, meanings):
    """List a table's keys. One without a meaning raises, so that none goes undocumented."""
    lines = [f"* `{key}` ({keys._describe(hints[key])}): {meanings[key]}" for key in hints]
    return "\n".join([f"## {title}", *lines])


def choices():
    yield "## Choices in `[loader]`"
    yield 'Give a name, or a table such as `{ name = "best_fit", overflow = "drop" }`.\n'
    for key, kinds in SETTINGS.items():
        for name, kind in kinds.items():
            if kind is not CustomObjective:
                link = f"[`tl.{kind.__name__}`](tokenloom.html#{kind.__name__})"
                fields = ", ".join(f"`{field}`" for field in keys.hints_of(kind)) or "no options"
                yield f'* `{key} = "{name}"` is {link}, and takes {fields}.'


def recipe_keys():
    own = {"files": helps(BuildOptions), "data": helps(TokenOptions), "from": {}}
    parts = ["# Recipe keys", "Paths are relative to the recipe's file."]
    parts.append(section("At the top", file._TOP, TOP))
    for origin, hints in sources.KEYS.items():
        parts.append(section(f"A source with `{origin}`", hints, SOURCE | own[origin]))
    parts += [
        section("A source's `curate` table", sources.CURATING, helps(CurateOptions)),
        section("In `[loader]`", schedule.LOADER_KEYS, documented_arguments(Loader) | LOADER),
        "\n".join(choices()),
        section("In `[[stages]]`", schedule.STAGE_KEYS, STAGE),
    ]
    return "\n\n".join(parts)
