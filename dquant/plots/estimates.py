"""Fractions with their intervals: by class, by group or over time."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dquant.events.schema import COMPONENT
from dquant.matching.losses import Floats
from dquant.plots import style
from dquant.plots.selection import places_of, with_variables

CROWDED = 100
FEW_DATES = 4
MOST_BARS = 2000  # More would share pixels.
_FLAGS: dict[str, dict[str, Any]] = {
    "poor fit": {"color": style.ALARM, "marker": "o", "markersize": 11, "fillstyle": "none"},
    "upper limit": {"color": style.MUTED, "marker": "v", "fillstyle": "none"},
    "no answer": {"color": style.MUTED, "marker": "x"},
}


def fractions(
    result: xr.Dataset | xr.DataArray,
    *,
    components: Any = None,
    log: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The result of `estimate`, or of a labelled `predict`, for some `components` or all.

    Dates run along the axis, or else the longest group key. Other keys and methods become series.
    A fraction of zero is drawn as its upper limit, and poor fits and missing answers are marked.
    `log` chooses the scale, which by default follows the rarest class.
    """
    given = result.to_dataset(name="fraction") if isinstance(result, xr.DataArray) else result
    given = with_variables(given, ["fraction"], "estimate")
    classes = given[COMPONENT].values
    chosen = places_of(components, classes)
    along, across = _layout(given["fraction"])
    values, lower, upper, poor = _arrays(given.isel({COMPONENT: chosen}), along, across)
    if not values.size:
        raise ValueError("The result has no groups, so there is nothing to draw. Check the cut.")
    variants = _keys(given, across)
    ax, sideways = style.axes(ax), not along
    if sideways:  # The classes take the place of groups.
        values, lower, upper, poor = (a.swapaxes(0, 2) for a in (values, lower, upper, poor))
        style.name_ticks(ax.yaxis, classes[chosen])
        ax.set(ylabel="class", ylim=(len(chosen) - 0.5, -0.5))
        places, ordered = np.arange(len(chosen), dtype=float), False
    else:
        places, ordered = _group_axis(ax, _keys(given, along))
    shown = np.where((values == 0) & (upper > 0), upper, values)
    typical = np.ma.median(np.ma.masked_invalid(shown), axis=1 if sideways else 2).filled(0)
    log = (style.needs_log(typical) if log is None else log) and bool((shown > 0).any())
    # An estimate far below its own upper bound must not stretch the axis.
    floor = np.fmax(shown, upper / 100)[shown > 0].min() / 3 if log else 0.0
    step = np.diff(np.sort(places)).min() if len(places) > 1 else 1
    # Series stand side by side, or their bars would hide each other.
    slots = np.arange(len(values) * len(variants)).reshape(values.shape[:2])
    shifts = (slots - slots.mean()) * step * min(0.15, 0.7 / slots.size)
    by_class = len(values) > 1 or len(variants) == 1
    colours = style.palette(len(classes) if by_class else len(variants))
    if along and len(places) == 1:
        ax.set_xlim(places[0] - 0.5, places[0] + 0.5)
    ordered &= slots.size <= style.LINES
    painter = _Painter(ax, sideways, ordered, floor, crowded=len(places) > CROWDED)
    for k, v in np.ndindex(values.shape[:2]):
        look = colours[chosen[k] if by_class else v], _marker(v)
        painter.series(
            places + shifts[k, v], values[k, v], lower[k, v], upper[k, v], poor[k, v], *look
        )

    entries = [(style.key(**_FLAGS[name]), name) for name in _FLAGS if name in painter.flags]
    for v, variant in enumerate(variants if across else []):
        name = style.text(variant)
        if across != ["method"]:
            name = f"{style.text(tuple(across))} = {name}"
        entries.append((style.key(style.MUTED if by_class else colours[v], _marker(v)), name))
    if len(values) > 1:
        entries += [(style.key(colours[k]), style.text(classes[k])) for k in chosen]
    style.legend(ax, entries)
    single = len(chosen) == 1 and not sideways
    label = f"fraction of {style.text(classes[chosen[0]])}" if single else "fraction"
    axis = "x" if sideways else "y"
    ax.set(**{f"{axis}label": label})
    if log:
        ax.set(**{f"{axis}scale": "log"})
        ax.set(**{f"{axis}lim": (floor, 2 * np.nanmax(np.fmax(shown, upper)))})
    ax.grid(axis="both" if sideways else "y", color="0.92")
    ax.set_axisbelow(True)
    return ax


def _marker(variant: int) -> str:
    return style.MARKERS[variant % len(style.MARKERS)]


def _layout(fraction: xr.DataArray) -> tuple[list[Any], list[Any]]:
    """The dimensions that run along the axis, and those that make series."""
    keys = [dim for dim in fraction.dims if dim not in (COMPONENT, "method")]
    methods = [dim for dim in fraction.dims if dim == "method"]
    if not keys:
        return [], methods
    main = max(keys, key=lambda dim: (fraction[dim].dtype.kind == "M", fraction.sizes[dim]))
    others = [*methods, *(dim for dim in keys if dim != main)]
    if np.prod([fraction.sizes[dim] for dim in others]) <= len(style.MARKERS):
        return [main], others
    return keys, methods


def _keys(result: xr.Dataset, dims: list[Any]) -> pd.Index:
    if len(dims) == 1:
        return pd.Index(result[dims[0]].values, name=dims[0])
    levels = [result[dim].values for dim in dims]
    return pd.MultiIndex.from_product(levels, names=dims) if dims else pd.RangeIndex(1)


def _arrays(result: xr.Dataset, along: list[Any], across: list[Any]) -> list[Any]:
    """The fraction, its bounds and whether it fits poorly, each as (class, series, group)."""
    like = result["fraction"].transpose(COMPONENT, *across, *along)
    shape = len(like), len(_keys(result, across)), len(_keys(result, along))
    missing = xr.DataArray(np.nan)
    poor = result.get("status", xr.DataArray("")) == "poor_fit"
    arrays = like, result.get("lower", missing), result.get("upper", missing), poor
    return [a.broadcast_like(like).transpose(*like.dims).values.reshape(shape) for a in arrays]


def _group_axis(ax: Axes, keys: pd.Index) -> tuple[Floats, bool]:
    """Each group's place, and whether the keys have an order that a line may follow."""
    ax.set_xlabel(style.text(tuple(keys.names)))
    if keys.dtype.kind == "M":
        ax.xaxis_date()
        places = dates.date2num(keys)
        if len(keys) <= FEW_DATES:  # Ticks between so few days would be hours.
            ax.set_xticks(
                places, [style.text(key).replace(" ", "\n") for key in keys], size="small"
            )
            return places, True
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return places, True
    # Floats cannot keep huge identifiers apart.
    if keys.dtype.kind in "iuf" and np.abs(keys.to_numpy(float)).max() < 1e12:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=keys.dtype.kind != "f", min_n_ticks=1))
        ax.ticklabel_format(axis="x", useOffset=False, scilimits=(-4, 9))
        return keys.to_numpy(float), True
    style.name_ticks(ax.xaxis, keys)
    ax.set_xlim(-0.5, len(keys) - 0.5)
    return np.arange(len(keys), dtype=float), False


class _Painter:
    """Draws series either way up, and notes which flags the legend must explain."""

    def __init__(self, ax: Axes, sideways: bool, ordered: bool, floor: float, *, crowded: bool):
        self.ax, self.sideways, self.floor, self.crowded = ax, sideways, floor, crowded
        self.line = "-" if ordered and not crowded else ""
        self.flags: set[str] = set()

    def series(
        self,
        at: Floats,
        value: Floats,
        low: Floats,
        high: Floats,
        poor: Any,
        colour: Any,
        mark: str,
    ) -> None:
        limit, size = (value == 0) & (high > 0), 1.5 if self.crowded else 4.5
        # Where bars would share a pixel, one spans them all.
        runs = np.arange(0, len(at), -(-len(at) // MOST_BARS))
        ends = np.fmin.reduceat(low, runs).clip(self.floor), np.fmax.reduceat(high, runs)
        bars = self.ax.hlines if self.sideways else self.ax.vlines
        bars(at[runs], *ends, color=colour, linewidth=1.2, alpha=min(0.9, CROWDED / len(runs)))
        points = np.where(limit, np.nan, np.maximum(value, self.floor))
        look = {"color": colour, "markersize": size, "rasterized": len(at) > MOST_BARS}
        self._plot(at, points, marker=mark, linestyle=self.line, lw=0.5, label="_fraction", **look)
        arrow = {"marker": "<" if self.sideways else "v", "markersize": size + 2}
        self._flag("upper limit", at[limit], high[limit], **look | arrow)
        rings = {"markersize": 7} if self.crowded else {}
        self._flag("poor fit", at[poor], np.where(limit, high, points)[poor], zorder=3, **rings)
        edge = self.ax.get_yaxis_transform() if self.sideways else self.ax.get_xaxis_transform()
        absent = at[np.isnan(value)]
        self._flag("no answer", absent, np.full(len(absent), 0.02), transform=edge, ms=size + 1)

    def _flag(self, name: str, at: Floats, value: Floats, **look: Any) -> None:
        if len(at):
            self.flags.add(name)
            self._plot(at, value, linestyle="", label=f"_{name}", **_FLAGS[name] | look)

    def _plot(self, at: Floats, value: Floats, **look: Any) -> None:
        self.ax.plot(*((value, at) if self.sideways else (at, value)), **look)
