"""What all the pictures share: axes, colours, labels and legends."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

SIZE = 8.0, 4.8
ALARM, MUTED = "#c1121f", "0.45"
MARKERS = "osD^P<>*"  # No "v" or "x": those mark upper limits and missing answers.
LEGEND_ROWS, LEGEND_MOST = 16, 32
LABEL_CHARACTERS = 28
ALL_TICKS = 40
LINES = 8  # More lines than this are a tangle.
RARE = 0.01


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Only here, so that a caller's own figure leaves no trace.

    return pyplot.subplots(figsize=SIZE, layout="constrained")[1]


def spelled(label: Any) -> str:
    """A class or a group key in full; a midnight is just its date."""
    if isinstance(label, tuple):
        return ", ".join(map(spelled, label))
    if isinstance(label, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    shown = str(pd.Timedelta(label) if isinstance(label, np.timedelta64) else label)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown)


def text(label: Any) -> str:
    """The same for matplotlib: short, and never a formula."""
    if isinstance(label, tuple):
        return ", ".join(map(text, label))
    shown, half = spelled(label), LABEL_CHARACTERS // 2
    if len(shown) > LABEL_CHARACTERS:
        shown = f"{shown[: half - 1]}…{shown[-half:]}"
    return shown.replace("$", r"\$")


@cache
def palette(n: int) -> list[tuple[float, ...]]:
    """Matplotlib's first colours, then each as far from all before it as can be."""
    usual = np.array(colormaps["tab10"](np.arange(10)))[[0, 1, 2, 4, 9, 5, 6, 8], :3]  # Red warns.
    cube = np.stack(np.meshgrid(*[np.linspace(0.08, 0.92, 14)] * 3), axis=-1).reshape(-1, 3)
    colours = np.vstack([usual, cube])
    red, green, blue = colours.T
    light = 0.3 * red + 0.59 * green + 0.11 * blue
    seen = np.column_stack([1.5 * light, 0.8 * (red - green), 0.5 * ((red + green) / 2 - blue)])
    room = np.where((light > 0.2) & (light < 0.82) & (np.ptp(colours, axis=1) < 0.7), np.inf, 0)
    chosen = []
    for place in range(n):
        chosen.append(place if place < len(usual) else int(room.argmax()))
        room = np.minimum(room, np.linalg.norm(seen - seen[chosen[-1]], axis=1))
    return [tuple(colour) for colour in colours[chosen].tolist()]


def key(color: Any, marker: str = "o", **style: Any) -> Line2D:
    """A marker for a legend."""
    return Line2D([], [], color=color, marker=marker, linestyle="", **style)


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], title: str | None = None) -> None:
    """Beside the axes, where it covers nothing."""
    if not entries:
        return
    if (extra := len(entries) - LEGEND_MOST) > 0:
        entries = [*entries[: LEGEND_MOST - 1], (key("none"), f"and {extra + 1} more")]
    box = ax.legend(
        [handle for handle, _ in entries],
        ["."] * len(entries),
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        ncols=-(-len(entries) // LEGEND_ROWS),
        frameon=False,
        fontsize="small" if len(entries) <= 10 else "x-small",
        title_fontsize="small",
        alignment="left",
        borderaxespad=0,
        columnspacing=1,
        handlelength=1.3,
        labelspacing=0.35,
    )
    for shown, (_, label) in zip(box.get_texts(), entries, strict=True):
        shown.set_text(label)  # Given at the start, a leading underscore would hide the entry.


def name_ticks(axis: Any, labels: Any) -> None:
    """Put `labels` at 0, 1, 2 and so on; of too many, some."""
    if len(labels) <= ALL_TICKS:
        axis.set_ticks(range(len(labels)))
    else:
        axis.set_major_locator(MaxNLocator(20, integer=True))
    axis.set_major_formatter(
        FuncFormatter(lambda at, _: text(labels[round(at)]) if 0 <= round(at) < len(labels) else "")
    )
    if len(labels) > 12:
        axis.set_tick_params(labelsize="x-small")
    longest = max((len(text(label)) for label in labels[:ALL_TICKS]), default=0)
    if axis.axis_name == "x" and (longest + 1) * len(labels) > 60:
        axis.set_tick_params(labelrotation=90)


def title(ax: Axes, words: str, *, alarm: bool = False) -> None:
    ax.set_title(
        words, loc="left", fontsize="medium", color=ALARM if alarm else rcParams["text.color"]
    )


def needs_log(sizes: NDArray[Any]) -> bool:
    """Whether some of these would vanish beside the largest on a linear scale."""
    positive = sizes[sizes > 0]
    return bool(len(positive) and positive.min() < RARE * positive.max())


def heat_map(ax: Axes, edges: Any, values: Any, classes: Any, label: str, **style: Any) -> None:
    """A row for each class, for when a line for each would be a tangle."""
    mesh = ax.pcolormesh(edges, np.arange(len(classes) + 1) - 0.5, values, **style)
    ax.figure.colorbar(mesh, ax=ax, label=label)
    name_ticks(ax.yaxis, classes)
    ax.set(ylim=(len(classes) - 0.5, -0.5), ylabel="class")
