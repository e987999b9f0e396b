"""The look that all pictures share."""

from collections.abc import Callable
from typing import Any, TypeVar

import matplotlib as mpl
from matplotlib.figure import Figure

from crimecheck.reporting.privacy import make_shareable

F = TypeVar("F", bound=Callable[..., Any])

# Okabe and Ito's colours, which colour-blind readers can tell apart.
NATURE, BELIEF, TWIN, GOOD, MUTED = "#0072b2", "#d55e00", "#cc79a7", "#009e73", "#999999"

_SCREEN_DPI, _PRINT_DPI = 120, 300

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={[NATURE, BELIEF, GOOD, TWIN, '#e69f00', '#56b4e9', 'k']})",
    "axes.formatter.use_mathtext": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType: many journals refuse Type 3
    "svg.hashsalt": "crimecheck",  # the same figure gives the same file
    "text.parse_math": False,  # users' names stay text; so do not label with $…$
    "text.usetex": False,
}


def styled(function: F) -> F:
    """Decorates whatever draws a picture."""
    return mpl.rc_context(_STYLE)(function)


@styled
def save_figure(figure: Figure, target: Any, kind: str) -> None:
    """Save as "png", "svg" or "pdf", with no path, user name or date in it."""
    metadata = {"png": {"Software": None}, "svg": {"Date": None}}.get(kind)
    # In a vector format this is the resolution of the parts that are pixels, such as a mesh.
    dpi = _SCREEN_DPI if kind == "png" else _PRINT_DPI
    make_shareable(figure).savefig(target, format=kind, dpi=dpi, metadata=metadata)


def panels(count: int, *, columns: int = 3, height: float = 2.8) -> tuple[Figure, list[Any]]:
    """A figure as wide as the page, with `count` axes. It never opens a window."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(9 if columns > 1 else 6.5, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
