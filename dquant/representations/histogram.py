"""Histograms of features or scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dquant.checks import check_choice, check_integer, listing
from dquant.events.groups import Groups
from dquant.events.tally import Tally
from dquant.kernels.histogram import Binner
from dquant.kernels.rows import require_finite
from dquant.matching.solve import View
from dquant.representations.base import BaseRepresentation, one_hot
from dquant.representations.survey import Survey

MAX_BINS = 10**7
SMOOTHING = 1e-3  # Fixed, not one event's worth: results must not depend on the scale of weights.


class HistogramRepresentation(BaseRepresentation):
    """One normalised histogram for each column and bin count, joined column by column.

    A value on an edge falls where `numpy.histogram` puts it, and one beyond the range counts in
    the nearest outer bin. A quantifier matches each bin count alone and takes the median.

    Parameters
    ----------
    bins
        One bin count or several.
    range
        The span of "fixed" edges.
    mode
        "histogram" or "onehot". The mean of one-hot rows is the histogram, so they agree.
    features
        The columns to use, by position or by label. The default is all.
    bin_edges
        "fixed": equal widths over `range`. "auto": equal widths over the reference's range.
        "quantile": equal shares of the reference, which suits heavy tails.
    laplace_smoothing
        Spread a thousandth of each histogram's mass evenly, so that no bin is empty.
    nan_policy
        "raise", or "omit" to skip events that hold NaN or infinity.

    Attributes
    ----------
    edges_
        `edges_[column][i]` are the edges for `bins[i]`, in the reference's precision.
    """

    _sums_contributions = False

    def __init__(
        self,
        bins: Any = (10,),
        range: tuple[float, float] = (0.0, 1.0),
        mode: str = "histogram",
        features: Any = None,
        bin_edges: str = "fixed",
        laplace_smoothing: bool = False,
        nan_policy: str = "raise",
    ) -> None:
        self.bins = bins
        self.range = range
        self.mode = mode
        self.features = features
        self.bin_edges = bin_edges
        self.laplace_smoothing = laplace_smoothing
        self.nan_policy = nan_policy

    def prepare(self, reference: Survey) -> None:
        check_choice("mode", self.mode, ("histogram", "onehot"))
        check_choice("bin_edges", self.bin_edges, ("fixed", "auto", "quantile"))
        counts = [check_integer("A bin count", n, 1) for n in np.ravel(self.bins).tolist() or [()]]
        self.selected_ = self._select(reference)
        if sum(counts) * len(self.selected_) > MAX_BINS:
            raise ValueError(f"The limit is {MAX_BINS:,} bins in all. Use fewer bins or features.")
        self.edges_ = [self._edges(reference, column, counts) for column in self.selected_]
        # Events are counted once, in cells between all the edges. The outer two cells hold what
        # is out of range, and the top edge itself is in range.
        self._cell_edges = [
            np.unique(np.concatenate([e[:-1] for e in edges] + [[_just_above(edges[0][-1])]]))
            for edges in self.edges_
        ]
        self._firsts = np.cumsum([0, *(len(edges) + 1 for edges in self._cell_edges)])
        self._binners: dict[Any, Binner] = {}
        self._linear = _coarsening(self._cell_edges, self.edges_)
        widths = np.array([[len(e) - 1 for e in edges] for edges in self.edges_])
        self._floor = (
            np.repeat(SMOOTHING / widths, widths.ravel()) if self.laplace_smoothing else None
        )
        starts = np.arange(len(self.selected_))[:, None] * widths[0].sum()
        self._view_list = [
            View((starts + first + np.arange(n)).ravel(), n * np.arange(len(starts) + 1))
            for first, n in zip(np.cumsum([0, *widths[0]]), widths[0], strict=False)
        ]

    def embed(self, X: NDArray[np.float64]) -> NDArray[Any]:
        rows = np.hstack(
            [
                np.searchsorted(e[1:-1], X[:, [column]], side="right") == np.arange(len(e) - 1)
                for column, edges in zip(self.selected_, self.edges_, strict=True)
                for e in edges
            ]
        )
        return self._smoothed(rows.astype(float))

    def __getstate__(self) -> dict[str, Any]:
        return {name: {} if name == "_binners" else value for name, value in vars(self).items()}

    def _count_sums(self, reference: Survey) -> int:
        return self._linear.shape[1]

    def _sums(
        self, values: NDArray[Any], weights: NDArray[Any] | None, groups: Groups
    ) -> NDArray[Any]:
        if self.selected_.tolist() != list(range(values.shape[1])):
            if not self._checked:
                require_finite(values)
            values = values[:, self.selected_]
        if values.dtype not in self._binners:
            self._binners[values.dtype] = Binner(self._cell_edges, values.dtype)
        return self._binners[values.dtype].count(values, weights, groups.codes, len(groups))

    def _describe(self, means: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._smoothed(super()._describe(means))

    def _entry_variances(self, reference: Survey) -> NDArray[np.float64]:
        return np.abs(self.templates_ * (1 - self.templates_))

    def _bin_variances(self, tally: Tally) -> NDArray[np.float64]:
        return super()._describe(tally["total_squared"] / tally["weight"][:, None] ** 2.0)

    def _design(self, values: NDArray[Any]) -> csr_array:
        cells = [
            first + np.searchsorted(edges, values[:, column], side="right")
            for first, edges, column in zip(
                self._firsts, self._cell_edges, self.selected_, strict=False
            )
        ]
        return one_hot(np.column_stack(cells), self.n_sums_)

    def _probes(self, class_means: NDArray[np.float64]) -> tuple[Any, int]:
        """Neighbouring cells, joined into parts of about equal mass."""
        most = max(48, 3 * len(class_means))
        n_parts = int(np.clip(most // len(self.selected_), 4, max(16, 3 * len(class_means))))
        parts: list[NDArray[Any]] = []
        for mass in np.split(np.abs(class_means).sum(axis=0), self._firsts[1:-1]):
            filled = np.flatnonzero(mass)
            middles = (np.cumsum(mass) - mass / 2)[filled] / mass.sum()
            places = np.arange(len(filled)) if len(filled) <= n_parts else middles * n_parts
            # An empty cell goes with the next one that is not.
            following = np.searchsorted(filled, np.arange(len(mass))).clip(max=len(filled) - 1)
            parts.append(len(parts) * n_parts + places[following].astype(int).clip(max=n_parts - 1))
        return one_hot(np.concatenate(parts)[:, None], len(parts) * n_parts), most

    def _strays(self, means: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """In the column that has the most, since one event may stray in several."""
        unseen = ~self.class_tally_["total_squared"].any(axis=0)
        outside = np.isin(np.arange(self.n_sums_), [self._firsts[:-1], self._firsts[1:] - 1])
        coarsest = self._linear[min(self._views, key=lambda view: len(view.entries)).entries]
        in_empty_bin = coarsest.T @ (coarsest @ ~unseen == 0) > 0
        cells = {"n_out_of_range": outside, "n_unsupported": in_empty_bin | (outside & unseen)}
        return {
            name: np.add.reduceat(means * marked, self._firsts[:-1], axis=1).max(axis=1)
            for name, marked in cells.items()
        }

    @property
    def _views(self) -> list[View]:
        return self._view_list

    def _smoothed(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        return shares if self._floor is None else (1 - SMOOTHING) * shares + self._floor

    def _select(self, reference: Survey) -> NDArray[np.intp]:
        positions = np.arange(reference.values.shape[1])
        if self.features is None or isinstance(self.features, slice):
            return positions[self.features or slice(None)]
        wanted = np.atleast_1d(self.features)
        labels = [] if reference.columns is None else reference.columns.tolist()
        try:
            if wanted.dtype.kind in "UO":
                return np.array([labels.index(name) for name in wanted])
            if positions[wanted].size:
                return positions[wanted]
        except (IndexError, ValueError):
            pass
        raise ValueError(
            f"features must choose among the {len(positions)} columns, by position"
            f"{f' or from {listing(labels)}' if labels else ''}; received {self.features!r}."
        )

    def _edges(self, reference: Survey, column: int, counts: list[int]) -> list[NDArray[Any]]:
        low, high, dtype = reference.low[column], reference.high[column], reference.values.dtype
        if self.bin_edges == "fixed":
            if np.shape(self.range) != (2,) or not -np.inf < self.range[0] < self.range[1] < np.inf:
                raise ValueError(
                    f"range must be (low, high), both finite; received {self.range!r}."
                )
            low, high = self.range
        elif low == high:
            low, high = low - 0.5, high + 0.5
        elif self.bin_edges == "quantile":
            sample = reference.values[:, column]
            return [_quantile_edges(sample, reference.mass, n, low, high) for n in counts]
        if float(high) - float(low) > float(np.finfo(dtype).max):
            return [2 * np.linspace(low / 2, high / 2, n + 1, dtype=dtype) for n in counts]
        return [np.linspace(low, high, n + 1, dtype=dtype) for n in counts]


class PosteriorHistogram(HistogramRepresentation):
    """Histograms of posteriors. Of two, the first only mirrors the second and is left out."""

    def _select(self, reference: Survey) -> NDArray[np.intp]:
        columns = super()._select(reference)
        return columns[1:] if len(columns) == 2 else columns


def _just_above(edge: Any) -> np.float64:
    with np.errstate(over="ignore"):
        return np.nextafter(np.float64(edge), np.inf)


def _quantile_edges(
    values: NDArray[Any], mass: NDArray[Any], n_bins: int, low: Any, high: Any
) -> NDArray[Any]:
    # The nudge keeps a level that falls exactly between two events from depending on rounding.
    levels = np.arange(1, n_bins) / n_bins + 1e-10
    inner = np.quantile(values, levels, weights=mass, method="inverted_cdf")
    edges = np.concatenate([[low], inner, [high]]).astype(values.dtype)
    # A value that repeats often would take several edges and then share a bin with all above it.
    repeated = np.flatnonzero(np.diff(edges) == 0) + 1
    edges[repeated] = np.nextafter(edges[repeated], high)
    return edges


def _coarsening(cell_edges: list[NDArray[Any]], edges: list[list[NDArray[Any]]]) -> csr_array:
    """The 0/1 matrix (bin, cell) that sums cells into the bins that hold them."""
    bins, cells, n_bins, n_cells = [], [], 0, 0
    for lower, column in zip(cell_edges, edges, strict=True):
        for e in column:
            bins.append(n_bins + np.searchsorted(e[1:-1], np.append(-np.inf, lower), side="right"))
            cells.append(n_cells + np.arange(len(lower) + 1))
            n_bins += len(e) - 1
        n_cells += len(lower) + 1
    entries = np.concatenate(bins), np.concatenate(cells)
    return csr_array((np.ones(len(entries[0])), entries), shape=(n_bins, n_cells))
