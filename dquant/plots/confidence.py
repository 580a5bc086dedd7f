"""Which fractions a sample allows: of one class, or of two together."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from dquant.events.schema import COMPONENT
from dquant.events.tally import Tally
from dquant.mixture import Quantifier
from dquant.plots import style
from dquant.plots.residuals import Fit
from dquant.plots.selection import place_of, with_variables
from dquant.uncertainty.intervals import normal_quantile

MOST_REGIONS = 30


def profile(
    quantifier: Quantifier,
    tally: Tally,
    component: Any = None,
    *,
    group: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The chi-square of each fraction of one class, by default the rarest.

    This is the statistic that intervals come from, so it crosses the line of `level` at the
    result's `lower` and `upper`. `group` is as in `mixture`.
    """
    fit, z = Fit(quantifier, tally, group, level), normal_quantile(level)
    classes = quantifier.classes_
    k = fit.fractions.argmin() if component is None else place_of(component, classes, "component")
    heights = np.union1d(np.linspace(1e-9, z + 1.2, 60), z)
    lower, upper = np.array([fit.interval(height) for height in heights])[:, :, k].T
    # A side ends where it meets zero or one.
    left, right = np.append(True, lower[:-1] > 0), np.append(True, upper[:-1] < 1)
    ax, colour = style.axes(ax), style.palette(len(classes))[k]
    [curve] = ax.plot(
        np.append(lower[left][::-1], upper[right]),
        np.append(heights[left][::-1], heights[right]) ** 2,
        color=colour,
    )
    low, high = (fit.result[name].values[k] for name in ("lower", "upper"))
    entries = [
        (curve, "profile"),
        (ax.axvline(fit.fractions[k], color="k", lw=1), f"estimate: {fit.fractions[k]:.3g}"),
        (ax.axvspan(low, high, color=colour, alpha=0.15, lw=0), f"{low:.3g} to {high:.3g}"),
        (ax.axhline(z**2, color=style.MUTED, ls="--", lw=1), f"{100 * level:g}% level"),
    ]
    ax.set(xlabel=f"fraction of {style.text(classes[k])}", ylabel="χ²", ylim=(0, heights[-1] ** 2))
    _tidy_ticks(ax)
    style.legend(ax, entries)
    style.title(ax, fit.name + ": poor fit" * fit.poor, alarm=fit.poor)
    return ax


def region(
    result: xr.Dataset, first: Any, second: Any, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The joint confidence ellipse of two classes' fractions, for each group and method.

    It follows from the result's covariance. Fractions that cannot be are shaded.
    """
    normal_quantile(level)
    result = with_variables(result, ["fraction", "covariance", "status"], "estimate")
    classes = result[COMPONENT].values
    pair = [place_of(first, classes, "first"), place_of(second, classes, "second")]
    if pair[0] == pair[1] or result.sizes[f"{COMPONENT}_other"] < 3:
        raise ValueError(
            "A region needs two different classes out of three or more; of two classes, one "
            "fraction fixes the other. Use profile."
        )
    result = result.sel(dict.fromkeys([COMPONENT, f"{COMPONENT}_other"], classes[pair]))
    dims = result["status"].dims
    centres = result["fraction"].transpose(*dims, COMPONENT).values
    covariances = result["covariance"].transpose(*dims, ...).values
    known = np.argwhere(np.isfinite(covariances).all(axis=(-2, -1)))
    if not len(known):
        raise ValueError(
            "The result has no covariance for these classes. Check its status, and use an "
            "adjusting method."
        )
    if len(known) > MOST_REGIONS:
        raise ValueError(
            f"{len(known):,} regions would hide each other. Choose up to {MOST_REGIONS} groups "
            "with result.sel or result.isel."
        )
    angles = np.linspace(0, 2 * np.pi, 181)
    circle = np.sqrt(-2 * np.log1p(-level)) * np.column_stack([np.cos(angles), np.sin(angles)])
    ax, entries = style.axes(ax), []
    for place, colour in zip(map(tuple, known), style.palette(len(known)), strict=True):
        variances, directions = np.linalg.eigh(covariances[place])
        outline = centres[place] + circle * np.sqrt(variances.clip(0)) @ directions.T
        poor = result["status"].values[place] == "poor_fit"
        [patch] = ax.fill(*outline.T, fc=(*colour, 0.15), ec=colour, ls="--" if poor else "-")
        ax.plot(*centres[place], "+", color=colour)
        keys = tuple(result[dim].values[i] for dim, i in zip(dims, place, strict=True))
        entries.append((patch, (style.text(keys) or "estimate") + " (poor fit)" * bool(poor)))
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    # A square around the simplex, with the simplex cut out of it.
    outside = [(-9, -9), (9, -9), (9, 9), (-9, 9), (-9, -9), (0, 0), (0, 1), (1, 0), (0, 0)]
    ax.add_artist(Polygon(outside, color="0.85", alpha=0.7, linewidth=0, zorder=1.5))
    ax.set(xlabel=f"fraction of {style.text(first)}", ylabel=f"fraction of {style.text(second)}")
    _tidy_ticks(ax)
    style.legend(ax, entries, style.text(dims) or None)
    style.title(ax, f"{100 * level:g}% confidence region")
    return ax


def _tidy_ticks(ax: Axes) -> None:
    """Fractions near 1e-4 make long labels."""
    ax.locator_params(axis="x", nbins=5)
    ax.ticklabel_format(useOffset=False)
