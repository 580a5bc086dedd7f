"""A readable face for each representation's sums.

Every view is linear in the sums, so the view of a mixture is the mixture of the classes' views.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.sparse import csr_array, eye_array
from scipy.special import logsumexp

from dquant.checks import check_integer
from dquant.events.schema import POSTERIORS
from dquant.matching.losses import Floats
from dquant.mixture.auto import ScoreRepresentation
from dquant.plots.selection import place_of
from dquant.plots.style import name_ticks, text
from dquant.representations import (
    DistanceRepresentation,
    HistogramRepresentation,
    KDERepresentation,
    KernelMeanRepresentation,
    PredictionRepresentation,
)
from dquant.representations.base import one_hot
from dquant.representations.likelihood import LikelihoodRepresentation, RatioLikelihood
from dquant.representations.smooth import simplex_nodes

BINS = 24
ENTRIES = 40
_PREDICTIONS = {
    "soft": "mean posterior of class",
    "hard": "predicted class",
    "prior": "class whose posterior reaches its prior",
}


@dataclass(frozen=True)
class View:
    """`matrix` takes sums to entries, which lie between `edges`, or else under `names`.

    `shares` are parts of the events, as a histogram's are; other entries are means.
    """

    matrix: Any
    edges: Floats
    label: str
    names: Any = None
    shares: bool = True
    log: bool = False

    @classmethod
    def named(cls, matrix: Any, names: Any, label: str, *, shares: bool) -> "View":
        return cls(matrix, np.arange(-0.5, len(names), dtype=float), label, names, shares)

    @property
    def centres(self) -> Floats:
        low, high = self.edges[:-1], self.edges[1:]
        return np.sqrt(low * high) if self.log else low / 2 + high / 2

    def of(self, tally: Any) -> Floats:
        return tally["total"] / tally["weight"][:, None] @ self.matrix

    def label_axis(self, ax: Axes) -> None:
        ax.set(xscale="log" if self.log else "linear", xlabel=self.label, xlim=self.edges[[0, -1]])
        if self.names is not None:
            name_ticks(ax.xaxis, self.names)


def view_of(fitted: Any, column: Any, bins: int | None, focus: int = -1) -> View:
    """`focus` is the place of the class whose posterior serves if no `column` is given."""
    if bins is not None:
        check_integer("bins", bins, 1)
    if isinstance(fitted, HistogramRepresentation):
        return _histogram(fitted, column, bins)
    if isinstance(fitted, LikelihoodRepresentation | KDERepresentation):
        return _binned_points(fitted, column, bins, focus if fitted.variable_ == POSTERIORS else -1)
    if bins is not None:
        raise ValueError(f"A {type(fitted).__name__} has no bins to choose. Leave `bins` out.")
    if isinstance(fitted, ScoreRepresentation):
        return _soft_bins(fitted, column, focus)
    if column is not None:
        raise ValueError(f"A {type(fitted).__name__} is shown whole. Leave `column` out.")
    return _entries(fitted)


def _columns(fitted: Any) -> list[Any]:
    known = fitted.columns_
    return list(range(fitted.n_features_in_)) if known is None else known.tolist()


def _column_label(fitted: Any, name: Any) -> str:
    if fitted.variable_ == POSTERIORS:
        return f"posterior of {text(name)}"
    return text(name) if isinstance(name, str) else f"feature {name}"


def _histogram(fitted: Any, column: Any, bins: int | None) -> View:
    counts = np.ravel(fitted.bins)
    which = np.abs(counts - BINS).argmin() if bins is None else place_of(bins, counts, "bins")
    entries = fitted._views[which].entries.reshape(len(fitted.selected_), -1)
    if getattr(fitted, "_by_class", False):
        return _class_bins(fitted, fitted._linear[entries[0]].T, fitted.edges_[0][which], column)
    names = [_columns(fitted)[place] for place in fitted.selected_]
    if column is None:  # The one in which the classes differ most.
        place = int(np.ptp(fitted.templates_[:, entries], axis=0).sum(axis=1).argmax())
    else:
        place = place_of(column, names, "column")
    edges = fitted.edges_[place][which].astype(float)
    return View(fitted._linear[entries[place]].T, edges, _column_label(fitted, names[place]))


def _class_bins(fitted: Any, matrix: Any, edges: Floats, column: Any) -> View:
    """The scale of confidence is arbitrary, so each class's bins share its slot evenly."""
    owner, classes = edges[:-1].astype(int), fitted.classes_
    if column is not None:
        own = np.flatnonzero(owner == place_of(column, classes, "column"))
        label = f"bin of confidence, where {text(column)} is the most probable class"
        return View.named(matrix[:, own], range(len(own)), label, shares=True)
    if len(owner) > 2 * ENTRIES:
        whole = matrix @ one_hot(owner[:, None], len(classes))
        return View.named(whole, classes, "most probable class", shares=True)
    edges = np.append(0, np.cumsum(1 / np.bincount(owner)[owner])) - 0.5
    return View(matrix, edges, "most probable class, then confidence in it", classes)


def _binned_points(fitted: Any, column: Any, bins: int | None, focus: int) -> View:
    """The sums belong to grid nodes or to frozen points, which are gathered along one column."""
    names = _columns(fitted)
    place = focus % len(names) if column is None else place_of(column, names, "column")
    label, scale = _column_label(fitted, names[place]), np.ones(fitted.n_sums_)
    if isinstance(fitted, RatioLikelihood):
        assert fitted.grid_ is not None
        logs = np.column_stack([fitted.grid_.nodes(), np.zeros(fitted.n_sums_)])
        along = logs[:, place] - logsumexp(np.delete(logs, place, axis=1), axis=1)
        label = f"log odds of {text(names[place])}"
    elif isinstance(fitted, LikelihoodRepresentation):
        assert fitted.grid_ is not None
        along = simplex_nodes(fitted.grid_)[:, place]
    else:
        along, scale = fitted.points_[:, place], fitted._linear.diagonal()
        label += ", smoothed"
    tally = fitted.class_tally_
    mass = (np.abs(tally["total"]) / tally["weight"][:, None]).sum(axis=0) * scale
    low, high = np.quantile(along, [1e-3, 1 - 1e-3], weights=mass, method="inverted_cdf")
    # Edges fall midway between nodes, and bins hold equally many, or they would show as a comb.
    distinct = np.unique(along.round(9))
    spacing = np.diff(distinct).min() if len(distinct) > 1 else 1.0
    if isinstance(fitted, RatioLikelihood):
        spacing = np.ptp(fitted.grid_.nodes(np.arange(2))[:, -1])  # type: ignore[union-attr]
    width = spacing * max(np.ceil((high - low) / spacing / (bins or BINS)), 1)
    edges = low - spacing / 2 + width * np.arange((high - low + spacing / 2) // width + 2)
    members = one_hot(np.searchsorted(edges[1:-1], along)[:, None], len(edges) - 1)
    return View(csr_array(members * scale[:, None]), edges, label)


def _soft_bins(fitted: Any, column: Any, focus: int) -> View:
    """A score at fractions that single out one class is a logistic step in that class's odds.

    Differences of neighbouring steps are bins with soft edges, which share out each event.
    """
    classes, points = fitted.classes_, fitted.points_
    n = len(classes)
    if column is None and n > 3:
        label = "mean calibrated posterior of class"
        return View.named(eye_array(points.size, n, format="csr"), classes, label, shares=True)
    place = focus % n if column is None else place_of(column, classes, "column")
    others = np.delete(points, place, axis=1)
    rows = np.flatnonzero(np.ptp(others, axis=1) == 0)
    odds, firsts = np.unique(others[rows, 0] / points[rows, place], return_index=True)
    above = np.zeros((points.size, len(odds) + 2))
    above[:n, 0] = 1  # The first sums are the posteriors, which add up to one.
    above[rows[firsts] * n + place, np.arange(len(odds)) + 1] = points[rows[firsts], place]
    step = odds[-1] / odds[-2] if len(odds) > 1 else 10
    edges = np.concatenate([[odds[0] / step], odds, [odds[-1] * step]])
    label = f"calibrated odds of {text(classes[place])}, in soft bins"
    return View(-np.diff(above, axis=1), edges, label, log=True)


def _entries(fitted: Any) -> View:
    length = fitted.templates_.shape[1]
    matrix = eye_array(length, format="csr") if fitted._linear is None else fitted._linear.T
    if isinstance(fitted, PredictionRepresentation):
        labels = fitted.classes_ if length == len(fitted.classes_) else np.arange(length)
        return View.named(matrix, labels, _PREDICTIONS[fitted.method], shares=True)
    if isinstance(fitted, DistanceRepresentation):
        return View.named(matrix, fitted.classes_, "distance to class", shares=False)
    names, label, most = list(range(length)), "descriptor entry", ENTRIES
    if isinstance(fitted, KernelMeanRepresentation):
        if fitted.kernel == "linear":
            names, label = _columns(fitted), "feature"
        else:  # They come strongest first, and faint ones rest on a few events.
            label, most = "kernel coordinate", min(len(fitted.classes_) + 10, ENTRIES)
    if length > most:
        label += f" (the first {most} of {length:,})"
    return View.named(matrix[:, :most], names[:most], label, shares=False)
