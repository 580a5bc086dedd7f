"""Checks against a known truth: the closure of ratios, and an evaluation's estimates."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from dquant.events.schema import COMPONENT
from dquant.plots import style
from dquant.plots.selection import places_of, with_variables
from dquant.ratios import RatioClosureReport

SUSPECT = 3  # Standard errors.


def closure(report: RatioClosureReport | xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each class's mean ratio from `ratio_closure_report`, or pulls from the binned report."""
    if isinstance(report, RatioClosureReport):
        return _normalizers(report, style.axes(ax))
    source = "ratio_closure_report or binned_closure_report"
    report = with_variables(report, ["pull", "low"], source)
    pull, classes = report["pull"].transpose(COMPONENT, "bin").values, report[COMPONENT].values
    ax, edges = style.axes(ax), np.arange(pull.shape[1] + 1)
    label = "pull: (predicted - observed) / error"
    reach = max(5, 1.1 * np.nan_to_num(np.abs(pull)).max())
    if len(classes) > style.LINES:
        style.heat_map(ax, edges, pull, classes, label, cmap="RdBu_r", vmin=-reach, vmax=reach)
        ax.set_facecolor("0.8")  # An empty bin must not pass for a pull of zero.
    else:
        ax.axhspan(-2, 2, color="0.92", linewidth=0)
        lines = [
            ax.plot(edges[1:] - 0.5, row, "o-", color=colour, linewidth=0.8)[0]
            for row, colour in zip(pull, style.palette(len(classes)), strict=True)
        ]
        style.legend(ax, list(zip(lines, map(style.text, classes), strict=True)), "class")
        ax.set(ylabel=label, ylim=(-reach, reach))
    bounds = np.append(report["low"], report["high"][-1])
    every = slice(None, None, len(edges) // 16 + 1)
    ax.set_xticks(edges[every], [f"{bound:.3g}".replace("inf", "∞") for bound in bounds[every]])
    ax.set(xlabel="the class's density ratio", xlim=edges[[0, -1]])
    style.title(ax, "Closure in bins")
    return ax


def _normalizers(report: RatioClosureReport, ax: Axes) -> Axes:
    plain = report.to_dict()
    means, places = np.array(plain["normalizers"]), np.arange(len(plain["normalizers"]))
    errors = np.array(plain.get("standard_errors", np.nan * means))
    far = np.abs(means - 1) > SUSPECT * errors + 1e-6  # Rounding is no failure.
    entries: list[Any] = [(ax.axvline(1, color=style.MUTED, linewidth=1), "exact ratios")]
    for rows, colour, name in (
        (~far, style.palette(1)[0], "mean ± standard error"),
        (far, style.ALARM, f"off by over {SUSPECT} errors"),
    ):
        if rows.any():
            bars = ax.errorbar(means[rows], places[rows], xerr=errors[rows], fmt="o", color=colour)
            entries.append((bars, name))
    style.name_ticks(ax.yaxis, plain.get("components", places))
    ax.set(xlabel="mean density ratio", ylabel="class", ylim=(len(means) - 0.5, -0.5))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=6)
    style.legend(ax, entries)
    style.title(ax, "Closure")
    return ax


def evaluation(
    evaluation: xr.Dataset,
    *,
    components: Any = None,
    log: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each sample's estimate against its truth, coloured by method, or else by class.

    The legend gives each mean absolute error. `log` scales turn linear near zero, to keep zeros.
    """
    given = with_variables(evaluation, ["true", "fraction"], "evaluate")
    classes = given[COMPONENT].values
    chosen = places_of(components, classes)
    given = given.isel({COMPONENT: chosen})
    by = "method" if "method" in given.dims else COMPONENT
    found = given["fraction"].transpose(by, ...)
    true = given["true"].broadcast_like(found).transpose(*found.dims)
    colours = style.palette(max(len(found), len(classes)))
    ax, entries = style.axes(ax), []
    size = float(np.clip(100 / np.sqrt(found.size), 1.5, 4))
    for place, name in enumerate(given[by].values):
        x, y = true.values[place].ravel(), found.values[place].ravel()
        colour = colours[chosen[place] if by == COMPONENT else place]
        ax.plot(x, y, "o", color=colour, ms=size, mew=0, alpha=0.7, rasterized=found.size > 5000)
        errors = np.abs(y - x)[np.isfinite(y)]
        error = f"{errors.mean():.2g}" if len(errors) else "no answer"
        entries.append((style.key(colour), f"{style.text(name)}: {error}"))
    top = float(np.fmax(true, found).max())
    ax.plot([0, top], [0, top], color="k", linewidth=0.7)
    if style.needs_log(given["true"].mean("sample").values) if log is None else log:
        least = 10 ** np.floor(np.log10(float(true.where(true > 0, 1).min())))
        for set_scale in (ax.set_xscale, ax.set_yscale):
            set_scale("symlog", linthresh=least, linscale=0.5)
        ax.set(xlim=(-least / 5, 1.5 * top), ylim=(-least / 5, 1.5 * top))
    what = f"fraction of {style.text(classes[chosen[0]])}" if len(chosen) == 1 else "fraction"
    ax.set(xlabel=f"true {what}", ylabel=f"estimated {what}")
    style.legend(ax, entries, "mean absolute error")
    if missing := int(found.isnull().any(COMPONENT).sum()):
        style.title(ax, f"{missing:,} estimates are missing: their samples had no answer")
    return ax
