"""Generate the reference from the code, and fail if it lacks a name or has a broken link.

    python docs/reference.py build/docs

pdoc writes the pages of the Python modules, Typer the page of the commands, and recipe_keys.py the
page of recipe keys.
"""

import re
import shutil
import sys
import warnings
from html import escape, unescape
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from inspect import isfunction
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

import pdoc
import typer
from markdown_it import MarkdownIt
from recipe_keys import recipe_keys
from typer.cli import get_docs_for_click

from tokenloom import __version__
from tokenloom.cli import app_for

FRAMEWORKS = {"jax", "lightning", "pytorch_lightning", "tensorflow", "torch"}
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 1rem/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 1rem }}
code {{ background: #f3f3f3 }}
pre {{ overflow-x: auto }}
</style>
{body}
</html>
"""


class Placeholder(type):
    """A name from a framework. It can be subclassed, subscripted and used in an annotation."""

    def __getattr__(cls, name):
        if name.startswith("_") or "tokenloom" in cls.__module__:
            raise AttributeError(name)
        return Placeholder(name, (), {"__module__": f"{cls.__module__}.{cls.__name__}"})

    def __repr__(cls):
        return f"{cls.__module__}.{cls.__name__}"

    def __getitem__(cls, item):
        return cls


class WithoutFrameworks(MetaPathFinder, Loader):
    """Let the adapters be imported without their frameworks, which are large and slow to load."""

    def find_spec(self, name, path, target=None):
        is_framework = name.partition(".")[0] in FRAMEWORKS
        return ModuleSpec(name, self, is_package=True) if is_framework else None

    def exec_module(self, module: ModuleType):
        def placeholder(name):
            if name.startswith("_"):
                raise AttributeError(name)
            return Placeholder(name, (), {"__module__": module.__name__})

        module.__getattr__ = placeholder


def public_modules():
    """Read the modules from api.md, which tests/test_surface.py keeps complete."""
    table = Path(__file__).with_name("api.md").read_text()
    return list(dict.fromkeys(re.findall(r"(?m)^\| `(tokenloom[\w.]*)` \|", table)))


def load(name):
    """Import a module's public names, some of which are imported only on their first use."""
    module = import_module(name)
    for value in [getattr(module, member) for member in module.__all__]:
        if isfunction(value) and hasattr(value, "__signature__"):
            del value.__wrapped__  # or pdoc would show one options object in place of the keywords


def show_inherited(module):
    """pdoc hides what a class inherits from an internal one, but users call those members too."""
    for owner in module.members.values():
        if isinstance(owner, pdoc.doc.Class):
            owner.own_members = [
                member
                for member in owner.members.values()
                if member.taken_from[0].startswith("tokenloom")
            ]
            owner.inherited_members = {}


def missing_names(out):
    """Yield each name or argument in tests/surface.txt that the reference lacks."""
    surface = (Path(__file__).parents[1] / "tests/surface.txt").read_text()
    for name, arguments in re.findall(r"(?m)^(tokenloom\.[\w.]+)(.*)", surface):
        module = max((one for one in public_modules() if name.startswith(f"{one}.")), key=len)
        page = (out / page_of(module)).read_text(encoding="utf-8")
        if f'id="{name[len(module) + 1 :]}"' not in page:
            yield f"{name} is not in the reference"
        for argument in re.findall(r"(\w+)=", arguments):
            if f">{argument}</span>" not in page:
                yield f"The argument {argument} of {name} is not in the reference"


def page_of(module):
    return f"{module.replace('.', '/')}.html"


def write_modules(out, names):
    pdoc.render.configure(
        docformat="google", show_source=False, search=False, footer_text=f"tokenloom {__version__}"
    )
    for name in names:
        load(name)
    with warnings.catch_warnings():
        # pdoc says this of each field of a dataclass, and documents the field all the same.
        warnings.filterwarnings("ignore", "Cannot determine where")
        modules = {name: pdoc.doc.Module.from_name(name) for name in names}
        for name, module in modules.items():
            show_inherited(module)
            path = out / page_of(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(pdoc.render.html_module(module, modules), encoding="utf-8")


def write_page(path, title, markdown):
    body = MarkdownIt("commonmark", {"html": False}).render(markdown)
    body = re.sub(r"<h2><code>(?:tokenloom )?([\w-]+)<", r'<h2 id="\1"><code>\1<', body)
    path.write_text(PAGE.format(title=escape(title), body=body), encoding="utf-8")


def commands():
    program = typer.main.get_command(app_for([]))
    for command in program.commands.values():
        command.short_help = command.help.partition("\n\n")[0].replace("\n", " ")
    markdown = get_docs_for_click(obj=program, ctx=typer.Context(program), name="tokenloom")
    for name in program.commands:
        markdown = markdown.replace(f"* `{name}`:", f"* [`{name}`](#{name}):", 1)
    return markdown


def broken_links(folder):
    """Yield each link to a file or an anchor that the folder lacks."""
    pages = {path.resolve(): path.read_text(encoding="utf-8") for path in folder.rglob("*.html")}
    for path, page in pages.items():
        for link in set(re.findall(r'<a\s[^>]*href="([^"]*)"', page)):
            url = urlsplit(unescape(link))
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            anchor = f'id="{unquote(url.fragment)}"' if url.fragment else ""
            if not url.scheme and (target not in pages or anchor not in pages[target]):
                yield f"{path}: broken link to {link}"


def main(out):
    sys.meta_path.insert(0, WithoutFrameworks())
    shutil.rmtree(out / "tokenloom", ignore_errors=True)
    modules = public_modules()
    write_modules(out, modules)
    write_page(out / "commands.html", "tokenloom's commands", commands())
    write_page(out / "recipes.html", "tokenloom's recipe keys", recipe_keys())
    title = f"The reference of tokenloom {__version__}"
    index = [f"# {title}", "* [Commands](commands.html)", "* [Recipe keys](recipes.html)"]
    index += [f"* [`{name}`]({page_of(name)})" for name in modules]
    write_page(out / "index.html", title, "\n".join(index))
    if faults := [*sorted(broken_links(out)), *missing_names(out)]:
        sys.exit("\n".join(faults))
    print(f"The reference is in {out / 'index.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
