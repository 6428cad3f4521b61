"""The report as one HTML page, which loads nothing and runs nothing."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from tokenloom.core.errors import UsageError, printable
from tokenloom.core.spelling import option
from tokenloom.io.paths import local_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE, _ORANGE = "#2f6fb0", "#d9822b"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tokenloom",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_METADATA = ("Date", "Creator", "Format", "Type")
Numbers = dict[str, Any]
Draw = Callable[["Axes", Numbers], None]


def require_matplotlib() -> Any:
    try:
        import matplotlib.figure
        import matplotlib.ticker
    except ImportError:
        raise UsageError("The page needs matplotlib: pip install matplotlib") from None
    return matplotlib


def page_path(out: object) -> Path:
    """Check that a page can be made, and that `out` is a name for one."""
    require_matplotlib()
    if (path := local_path(out, option("out"))).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{option('out')} is a page, so its name ends in .html, unlike {path}.")
    return path


def render(numbers: Numbers) -> str:
    charts = {name: svg(draw, numbers, size) for name, draw, size in _charts(numbers)}
    return fill(__package__, numbers, charts=charts)


def fill(package: str, numbers: Numbers, **more: object) -> str:
    """Fill in the page.html of a package. It may include head.html, which all pages share."""
    source = resources.files(package).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": "{:,}".format, "share": "{:.1%}".format, "seen": printable}
    return environment.from_string(source).render(numbers, **more)


def _charts(numbers: Numbers) -> Iterator[tuple[str, Draw, tuple[float, float]]]:
    usual = 5.2, 2.7
    yield from (("lengths", _lengths, usual), ("cumulative", _cumulative, usual))
    yield "frequencies", _frequencies, usual
    if nonzero := _nonzero_features(numbers):
        yield "features", _features, (10.4, 0.8 + 0.22 * len(nonzero))
    for name, attribute in numbers["attributes"].items():
        if "histogram" in attribute:
            yield f"attribute {name}", partial(_histogram, attribute["histogram"]), (3.6, 2.0)
    if numbers["hiding"]:
        yield from (("holes", _holes, usual), ("positions", _positions, usual))


def svg(draw: Draw, numbers: Numbers, size: tuple[float, float]) -> str:
    with (matplotlib := require_matplotlib()).rc_context(_STYLE):
        figure = matplotlib.figure.Figure(size, layout="constrained")
        draw(axes := figure.add_subplot(), numbers)
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() != "linear":
                axis.set_major_formatter("{x:,.0f}")
                axis.set_minor_formatter("")
        figure.savefig(out := io.StringIO(), format="svg", metadata=dict.fromkeys(_METADATA))
    return "<svg" + out.getvalue().partition("<svg")[2]


def _sequence_noun(numbers: Numbers) -> str:
    """Name what the lengths are of. Each side of a pair must fit in a row by itself."""
    return "side" if "pairs" in (numbers["preferences"] or ()) else "document"


def _length_axis(axes: "Axes", numbers: Numbers) -> Any:
    axes.set_xscale("log", base=2)
    axes.set_xlabel(f"tokens in a {_sequence_noun(numbers)}")
    return np.maximum(numbers["lengths"]["edges"], 0.7)


def _lengths(axes: "Axes", numbers: Numbers) -> None:
    axes.stairs(
        numbers["lengths"]["documents"], _length_axis(axes, numbers), fill=True, color=_BLUE
    )
    axes.set_ylabel(f"{_sequence_noun(numbers)}s")


def _cumulative(axes: "Axes", numbers: Numbers) -> None:
    edges = _length_axis(axes, numbers)
    plural = f"{_sequence_noun(numbers)}s"
    for name, label, color in (("documents", plural, _BLUE), ("tokens", "tokens", _ORANGE)):
        totals = np.cumsum([0, *numbers["lengths"][name]])
        axes.plot(edges, 100 * totals / totals[-1], color=color, label=label)
    axes.axvline(numbers["seq_len"], color="gray", linestyle=":", label="seq_len")
    axes.set_ylabel(f"% in shorter {plural}")
    axes.legend(frameon=False)


def _frequencies(axes: "Axes", numbers: Numbers) -> None:
    axes.loglog(numbers["vocabulary"]["ranks"], numbers["vocabulary"]["counts"], color=_BLUE)
    axes.set(xlabel="rank of a token", ylabel="uses")


def _nonzero_features(numbers: Numbers) -> dict[str, list[float]]:
    found = {name: feature["quantiles"] for name, feature in numbers["features"].items()}
    return dict([(name, q) for name, q in found.items() if q[0] or q[-1]][:200])


def _features(axes: "Axes", numbers: Numbers) -> None:
    boxes = [
        dict(zip(("whislo", "q1", "med", "q3", "whishi"), q[1:-1], strict=True))
        | {"fliers": [q[0], q[-1]], "label": printable(name)}
        for name, q in reversed(_nonzero_features(numbers).items())
    ]
    axes.bxp(boxes, orientation="horizontal", flierprops={"markersize": 3})
    axes.set_xscale("symlog", linthresh=1)


def _histogram(histogram: Numbers, axes: "Axes", _: Numbers) -> None:
    axes.stairs(histogram["documents"], histogram["edges"], fill=True, color=_BLUE)
    axes.set_ylabel("documents")


def _holes(axes: "Axes", numbers: Numbers) -> None:
    counts = numbers["hiding"]["lengths"]
    axes.stairs(counts, np.arange(len(counts) + 1) - 0.5, fill=True, color=_BLUE)
    axes.set(xlabel="tokens hidden in one place", ylabel="places")


def _positions(axes: "Axes", numbers: Numbers) -> None:
    axes.stairs(numbers["hiding"]["positions"], np.linspace(0, 100, 21), fill=True, color=_BLUE)
    axes.set(xlabel="% of the way through the row", ylabel="places")
