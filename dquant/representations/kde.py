"""Kernel density estimates, as each of three losses needs them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import diags_array

from dquant.matching.losses import Loss
from dquant.matching.registry import LOSSES
from dquant.representations.base import BaseRepresentation
from dquant.representations.density import UNDERFLOW, ClassDensity, Smoother
from dquant.representations.kernel_mean import KernelMeanRepresentation
from dquant.representations.likelihood import LikelihoodRepresentation, normalised
from dquant.representations.pairwise import Centres
from dquant.representations.reference import Reference
from dquant.representations.smooth import SmoothRepresentation, simplex_grid, simplex_nodes
from dquant.representations.survey import Survey

LIKELIHOOD_CENTRES = 50_000  # Where no grid serves, the cost of an event grows with these.


class KDERepresentation(SmoothRepresentation):
    """A kernel density estimate of each class.

    A sample's descriptor is its own density at `points_`, which are drawn from the class
    densities in `fit`, divided by the density that they were drawn from. It sums to about one.

    Parameters
    ----------
    bandwidth
        A number, or "scott" or "silverman". A rule scales with the spread within classes, and
        gives all classes one bandwidth, `bandwidth_`.
    kernel
        "gaussian", "exponential", "tophat", "epanechnikov", "linear" or "cosine".
    exact
        Use no grid, and keep every reference event.
    nan_policy
        "raise", or "omit" to skip events that hold NaN or infinity.

    Attributes
    ----------
    class_representations_
        One density for each class; its `score_samples(X)` gives log densities.
    """

    def __init__(
        self,
        bandwidth: Any = 0.1,
        kernel: str = "gaussian",
        exact: bool = False,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.exact = exact
        self.nan_policy = nan_policy

    def prepare(self, reference: Survey) -> None:
        self._learn_densities(reference)
        centres, rng = self._densities, np.random.default_rng(0)
        each = int(np.clip(400 * len(centres.classes), 1000, 5000)) // len(centres.classes)
        levels = (np.arange(each) + rng.random()) / each
        sources = []
        for k in centres.classes:
            mass = np.cumsum(np.abs(centres.weights[k]))
            sources.append(centres.values[k][np.searchsorted(mass, levels * mass[-1])])
        self.points_ = np.vstack(sources)
        self.points_ += self._smoother.noise(len(self.points_), rng)
        self._choose("exact", len(self.points_), self._grid(reference))

    @property
    def class_representations_(self) -> list[ClassDensity]:
        values, weights = self._densities.values, self._densities.weights
        return [
            ClassDensity(self._smoother, values[k], weights[k]) for k in self._densities.classes
        ]

    def _for_loss(self, loss: Loss) -> BaseRepresentation:
        variants = {LOSSES["likelihood"]: KDELikelihood, LOSSES["cauchy_schwarz"]: KDEOverlap}
        return variants[loss](**self.get_params()) if loss in variants else self

    def _learn_densities(self, reference: Survey) -> None:
        self._densities = Centres.of(reference)
        self._smoother = Smoother.of(self.kernel, self.bandwidth, self._densities)
        self.bandwidth_ = self._smoother.bandwidth

    def _grid(self, reference: Survey) -> Any:
        smooth = self.kernel == "gaussian" and not self.exact
        return simplex_grid(reference, self.bandwidth_) if smooth else None

    def _contributions(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return self._smoother.function.matrix(values, self.points_)

    def _settle(self, class_means: NDArray[np.float64]) -> None:
        drawn_from = np.abs(class_means).mean(axis=0) * len(self.points_)
        self._linear = diags_array(np.divide(1, drawn_from, 0 * drawn_from, where=drawn_from > 0))


class KDEOverlap(KernelMeanRepresentation):
    """Dot products are integrals of products of Gaussian KDEs, up to one constant."""

    bandwidth: Any
    __init__ = KDERepresentation.__init__  # type: ignore[assignment]

    @property
    def _family(self) -> str:
        if self.kernel != "gaussian":
            raise ValueError(
                'The Cauchy-Schwarz loss has a closed form for kernel="gaussian" only.'
            )
        return "rbf"

    def _gamma(self, centres: Centres) -> float:
        self.bandwidth_ = Smoother.of(self.kernel, self.bandwidth, centres).bandwidth
        return 1 / (4 * self.bandwidth_**2)  # Two Gaussians convolve to one of twice the variance.


class KDELikelihood(LikelihoodRepresentation, KDERepresentation):
    """Each event's density under each class's KDE."""

    def prepare(self, reference: Survey) -> None:
        self._learn_densities(reference)
        grid = self._grid(reference)
        if grid is None:
            self._sample = reference if self.exact else reference.thinned(LIKELIHOOD_CENTRES)
            self._densities = Centres.of(self._sample)
        self._choose("exact", len(self._densities), grid)

    def densities(self, values: NDArray[Any]) -> NDArray[np.float64]:
        centres = self._densities
        densities = np.maximum(centres.class_means(self._smoother.function, values), 0)
        far = np.flatnonzero(densities.max(axis=1) < UNDERFLOW)
        if len(far):  # Only the ratios within a row matter.
            logs = np.column_stack(
                [
                    self._smoother.log_sums(values[far], centres.values[k], centres.weights[k])
                    for k in centres.classes
                ]
            )
            densities[far] = np.exp(logs - logs.max(axis=1, keepdims=True, initial=-1e300))
        return densities

    def _held_out(self, reference: Reference) -> Reference:
        """A reference event must not count toward its own density."""
        if self._mergeable:
            return reference
        sample, share = self._sample, self._sample.shares
        densities = self._densities.class_means(self._smoother.function, sample.values)
        own = np.arange(len(share)), sample.codes
        densities[own] = (densities[own] - share * (1 + 1e-12)) / np.maximum(1 - share, 0.1)
        return Reference.of_sample(sample, normalised(np.maximum(densities, 0)))

    def _node_densities(self, class_means: NDArray[np.float64]) -> NDArray[np.float64]:
        assert self.grid_ is not None
        nodes, kernel = simplex_nodes(self.grid_), self._smoother.function
        reachable = np.flatnonzero(nodes[:, -1] > -4 / self.grid_.steps)
        densities = np.zeros_like(class_means)
        for out, weights in zip(densities, class_means, strict=True):
            used = np.flatnonzero(weights)
            out[reachable] = kernel.sums(nodes[reachable], nodes[used], weights[used])
        return np.maximum(densities, 0)
