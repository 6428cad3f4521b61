"""The public names. A line of surface.txt may gain optional arguments, and must lose nothing."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import typer

import tokenloom as tl
from tokenloom import compat, frameworks
from tokenloom.cli import app_for

HERE = Path(__file__).parent
COMMANDS = typer.main.get_command(app_for([])).commands
MODULES = ["tokenloom", "tokenloom.formats.tfrecord"] + [
    f"{package.__name__}.{module.name}"
    for package in (frameworks, compat)
    for module in pkgutil.iter_modules(package.__path__)
    if not module.name.startswith("_")
]


def public():
    modules = map(importlib.import_module, MODULES)
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}


def arguments(function):
    made_by_us = function is tl.Dataset
    if made_by_us or (isinstance(function, type) and issubclass(function, Exception)):
        return ""
    each = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in each]))


def surface():
    for name, value in public().items():
        yield name + arguments(value)
        owners = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("tokenloom")]
        for member in sorted({n for owner in owners for n in vars(owner) if n[0] != "_"}):
            if inspect.isfunction(found := inspect.getattr_static(value, member)):
                yield f"{name}.{member}{arguments(found)}"
            elif isinstance(found, property):
                yield f"{name}.{member}"
    for name, command in COMMANDS.items():
        flags = [flag for option in command.params for flag in option.opts + option.secondary_opts]
        yield " ".join(["tokenloom", name, *flags])


def in_any_order(line):
    """Callers depend on the order of positional arguments, but not on that of keywords or flags."""
    if line.startswith("tokenloom "):
        words = line.split()
        return [word for word in words if word[0] != "-"], sorted(words)
    positional, _, keywords = line.removesuffix(")").partition("*, ")
    return positional, sorted(keywords.split(", "))


def test_the_surface_is_the_pinned_one():
    pinned = (HERE / "surface.txt").read_text().splitlines()
    assert list(map(in_any_order, surface())) == list(map(in_any_order, pinned))


def test_one_page_lists_every_name_and_command():
    page = (HERE.parent / "docs/api.md").read_text()
    rows = re.findall(r"(?m)^\| `(tokenloom[\w.]*)` \| (.*?) \|", page)
    listed = {f"{module}.{name}" for module, names in rows for name in re.findall(r"\w+", names)}
    assert listed == set(public()) and all(f"`{name}`" in page for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_option(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        typer.main.get_command(app_for([name])).main([name, "--help"], "tokenloom")
    told = capsys.readouterr().out
    for option in COMMANDS[name].params:
        assert option.help and option.help.split()[0] in told, option.name
