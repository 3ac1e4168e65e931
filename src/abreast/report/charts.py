"""Charts as SVG to put in a page."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

Series = Mapping[str, Sequence[Any]]  # by name, x and y
# Names stay text, which the browser draws with its own fonts, and $ in them isn't mathematics.
STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "0"}
MOST_IN_LEGEND, LONGEST_NAME = 12, 30


def chart(
    series: Series, x_label: str, y_label: str, points: bool = False, diagonal: bool = False
) -> str:
    import matplotlib as mpl  # takes half a second, and only the end of a run needs it
    from matplotlib.figure import Figure

    with mpl.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # of missing glyphs
        figure, content = Figure((4.8, 3.4), layout="constrained"), io.StringIO()
        axes = figure.subplots()
        dots: Any = {"linestyle": "none", "marker": ".", "markersize": 4, "alpha": 0.6}
        lines = [
            axes.plot(x, y, **dots if points or len(x) == 1 else {"linewidth": 1.4})[0]
            for x, y in series.values()
        ]
        if diagonal:
            low = max(axes.get_xlim()[0], axes.get_ylim()[0])
            axes.axline((low, low), slope=1, color="grey", linewidth=0.8, linestyle="--")
        if x_label in ("Step", "Epoch"):
            axes.locator_params("x", integer=True, min_n_ticks=1)
        if x_label == "Recall":
            axes.set_ylim(-0.03, 1.03)
        if 1 < len(lines) <= MOST_IN_LEGEND:
            axes.legend(lines, [f" {name[:LONGEST_NAME]}" for name in series], frameon=False)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        figure.savefig(
            content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return "<svg" + content.getvalue().partition("<svg")[2]
