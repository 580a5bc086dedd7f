"""What the classes look like to a method, and how their mixture fits a sample."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from sklearn.utils.validation import check_is_fitted

from dquant.events.tally import Tally
from dquant.matching.losses import Floats
from dquant.mixture import Quantifier
from dquant.mixture import quantifier as quantifiers
from dquant.plots import style
from dquant.plots.residuals import Fit
from dquant.plots.views import View, view_of
from dquant.representations import BaseRepresentation

PULL_HEIGHT = 0.24


def descriptors(
    fitted: Quantifier | BaseRepresentation,
    *,
    column: Any = None,
    bins: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each reference class as a fitted quantifier or representation describes it.

    `column` is the feature, or the class whose posterior, runs along the axis, and `bins` chooses
    among bin counts. More than eight classes make a heat map.
    """
    if not isinstance(fitted, Quantifier | BaseRepresentation):
        raise TypeError(
            f"Expected a fitted quantifier or representation; received {type(fitted).__name__}."
        )
    check_is_fitted(fitted)
    own = fitted.representation_ if isinstance(fitted, Quantifier) else fitted
    classes = own.classes_
    if own._mergeable:
        view = view_of(own, column, bins)
        values = view.of(own.class_tally_)
    elif isinstance(fitted, Quantifier) and column is None and bins is None:
        rows = quantifiers.fitted(fitted).matcher.error_model.rows
        view = View.named(None, classes, "mean share of the density, of class", shares=True)
        values = rows.class_means(rows.reference.values)
    else:
        raise ValueError(
            "A likelihood without a grid has no descriptor. Pass its quantifier, without `column` "
            "or `bins`, to see each class's mean densities."
        )
    ax, label = style.axes(ax), "share of the class" if view.shares else "mean over the class"
    if len(classes) > style.LINES:
        norm = PowerNorm(0.5, 0) if view.shares else None
        cmap = "Blues" if view.shares else "viridis"
        style.heat_map(ax, view.edges, values, classes, label, cmap=cmap, norm=norm)
    else:
        lines = _class_lines(ax, view, values)
        style.legend(ax, list(zip(lines, map(style.text, classes), strict=True)), "class")
        ax.set_ylabel(label)
    view.label_axis(ax)
    style.title(ax, f"{type(fitted).__name__}: the reference classes")
    return ax


def mixture(
    quantifier: Quantifier,
    tally: Tally,
    *,
    group: Any = None,
    column: Any = None,
    bins: int | None = None,
    log: bool | None = None,
    pulls: bool | Axes = True,
    ax: Axes | None = None,
) -> Axes:
    """A sample over the mixture that was fitted to it, with pulls beneath.

    `group` is a key of a grouped tally; without it, all groups count as one sample. `column` and
    `bins` are as in `descriptors`. `log` chooses the vertical scale, which by default follows the
    rarest class. The pulls take the lower part of `ax`, unless `pulls` is other axes or False.
    """
    fit = Fit(quantifier, tally, group)
    view = view_of(quantifier.representation_, column, bins, int(fit.fractions.argmin()))
    templates = view.of(quantifier.representation_.class_tally_)
    errors, pull = fit.errors_and_pulls(view)
    scale = fit.tally["weight"][0] if view.shares else 1
    data, parts = scale * view.of(fit.tally)[0], scale * fit.fractions[:, None] * templates
    ax = style.axes(ax)
    if view.shares:
        handles = _stack(ax, view, parts, np.argsort(fit.fractions))
        ax.set_ylabel("weighted events" if "weight" in fit.tally.sums else "events")
        if (style.needs_log(fit.fractions) if log is None else log) and data.max() > 0:
            peaks = parts.max(axis=1)
            least = min(peaks[peaks > 0].min() / 30, data[data > 0].min() / 2)
            ax.set(yscale="log", ylim=(max(least, data.max() * 1e-8), 3 * data.max()))
    else:
        handles = _class_lines(ax, view, templates, alpha=0.6, markersize=3, linewidth=0.5)
        ax.set_ylabel("mean over events")
    total = ax.stairs(parts.sum(axis=0), view.edges, baseline=None, color="0.2", label="mixture")
    points = ax.errorbar(
        view.centres, data, scale * errors, fmt="o", color="k", markersize=3, lw=1, label="data"
    )
    names = [
        f"{style.text(name)}: {fraction:.{6 if fraction > 0.99 else 3}g}"
        for name, fraction in zip(quantifier.classes_, fit.fractions, strict=True)
    ]
    style.legend(ax, [(points, "data"), (total, "mixture"), *zip(handles, names, strict=True)])
    p_value = fit.result["p_value"].item()
    verdict = ["poor fit"] * fit.poor + [f"p = {p_value:.2g}"] * bool(np.isfinite(p_value))
    style.title(ax, ": ".join(filter(None, [fit.name, ", ".join(verdict)])), alarm=fit.poor)
    view.label_axis(ax)
    if pulls is not False:
        _draw_pulls(_split(ax) if pulls is True else pulls, view, pull)
    return ax


def _class_lines(ax: Axes, view: View, values: Floats, **look: Any) -> list[Any]:
    pairs = zip(values, style.palette(len(values)), strict=True)
    if view.names is not None and len(view.names) == values.shape[1]:
        return [ax.plot(view.centres, row, "o:", color=colour, **look)[0] for row, colour in pairs]
    return [ax.stairs(row, view.edges, color=colour, linewidth=1.6) for row, colour in pairs]


def _stack(ax: Axes, view: View, parts: Floats, order: Any) -> list[Any]:
    """The rarest class goes at the bottom, where a log scale can show it."""
    below, colours, patches = np.zeros(parts.shape[1]), style.palette(len(parts)), {}
    for k in order:
        patches[k] = ax.stairs(
            below + parts[k], view.edges, baseline=below, fill=True, color=colours[k], alpha=0.8
        )
        below = below + parts[k]
    return [patches[k] for k in range(len(parts))]


def _split(ax: Axes) -> Axes:
    """New axes in the lower part of the place that `ax` had."""
    if (place := ax.get_subplotspec()) is not None:
        grid = place.subgridspec(2, 1, height_ratios=[1 - PULL_HEIGHT, PULL_HEIGHT], hspace=0.04)
        ax.set_subplotspec(grid[0])
        lower = ax.figure.add_subplot(grid[1], sharex=ax)
    else:
        x, y, width, height = ax.get_position().bounds
        ax.set_position((x, y + PULL_HEIGHT * height, width, (1 - PULL_HEIGHT) * height))
        lower = ax.figure.add_axes((x, y, width, 0.9 * PULL_HEIGHT * height), sharex=ax)
    ax.tick_params(labelbottom=False)
    ax.set_xlabel("")
    return lower


def _draw_pulls(ax: Axes, view: View, pull: Floats) -> None:
    ax.axhspan(-2, 2, color="0.92", linewidth=0)
    ax.axhline(0, color=style.MUTED, linewidth=0.6)
    colours = [style.ALARM if abs(each) > 3 else style.MUTED for each in pull]
    widths = np.diff(view.edges)
    ax.bar(view.edges[:-1], pull, widths, align="edge", color=colours, ec="w", lw=0.3, label="pull")
    if np.isnan(pull).all():
        words = "no pulls: the fit leaves no freedom"
        ax.text(0.5, 0.6, words, transform=ax.transAxes, ha="center", fontsize="small")
    reach = max(3.5, 1.15 * np.nan_to_num(np.abs(pull)).max())
    ax.set(ylabel="pull", ylim=(-reach, reach))
    view.label_axis(ax)
