"""Mean embeddings in the Hilbert space of a kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import check_choice, check_integer, check_positive
from dquant.kernels import pairs
from dquant.representations.pairwise import EXACT_EVENTS, Centres, Compiled, Tiled
from dquant.representations.smooth import SmoothRepresentation, simplex_grid
from dquant.representations.survey import Survey

_MEASURES = {"rbf": pairs.SQUARES, "laplacian": pairs.ABSOLUTES}
RANK_TOLERANCE = 1e-11


class KernelMeanRepresentation(SmoothRepresentation):
    """The mean embedding of a sample: dot products of descriptors are mean kernel values.

    The linear kernel gives the mean event. For the others, the descriptor holds coordinates in an
    orthonormal basis of the span of a few hundred anchors (the Nyström method). When exact, that
    span includes each class's own embedding, so products with the classes are exact.

    Parameters
    ----------
    kernel
        "rbf": exp(-gamma |x - y|^2). "laplacian": exp(-gamma |x - y|_1). "polynomial" (or "poly"):
        (gamma x.y + coef0)^degree. "linear": x.y.
    gamma
        By default, one over the median of what it multiplies among reference events; for the
        polynomial, of x.x. It is kept as `gamma_`.
    exact
        Sum over the whole reference even above 2,000 events.
    nan_policy
        "raise", or "omit" to skip events that hold NaN or infinity.
    """

    def __init__(
        self,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        exact: bool = False,
        nan_policy: str = "raise",
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.exact = exact
        self.nan_policy = nan_policy

    def prepare(self, reference: Survey) -> None:
        if self._family == "linear":
            self._choose("exact", 1)
            return
        centres = Centres.of(reference)
        self.gamma_ = self._gamma(centres)
        self._kernel: Compiled | Tiled
        if self._family in _MEASURES:
            self._kernel = Compiled(_MEASURES[self._family], pairs.DECAY, self.gamma_)
        else:
            degree = check_integer("degree", self.degree, 1)
            coef0 = check_positive("coef0", self.coef0) if self.coef0 else 0.0
            self._kernel = Tiled(Polynomial(self.gamma_, coef0, degree))
        n_classes, width = len(reference.classes), centres.values.shape[1]
        self._centres = centres if self._is_small(reference, centres) else None
        if self._centres is not None:
            self.anchors_ = centres.anchors(256)
            self._choose("exact", len(centres))
        else:
            self.anchors_ = centres.anchors(int(np.clip(32 * n_classes + 8 * width, 256, 1024)))
            smooth = self._family == "rbf"
            grid = simplex_grid(reference, (2 * self.gamma_) ** -0.5) if smooth else None
            self._choose("anchors", len(self.anchors_), grid)

    @property
    def _family(self) -> str:
        check_choice("kernel", self.kernel, ("linear", "rbf", "laplacian", "polynomial", "poly"))
        return self.kernel

    def _gamma(self, centres: Centres) -> float:
        if self.gamma is not None:
            return check_positive("gamma", self.gamma)
        from scipy.spatial.distance import pdist

        events = centres.few(EXACT_EVENTS)
        if self._family in _MEASURES:
            sizes = pdist(events, "sqeuclidean" if self._family == "rbf" else "cityblock")
        else:
            sizes = (events**2).sum(axis=1)
        return 1 / float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0

    def _contributions(self, values: NDArray[Any]) -> NDArray[np.float64]:
        if self._family == "linear":
            return values
        products = self._kernel.matrix(values, self.anchors_)
        if self._centres is None:
            return products
        return np.hstack([products, self._centres.class_means(self._kernel, values)])

    def _settle(self, class_means: NDArray[np.float64]) -> None:
        if self._family == "linear":
            return
        gram = self._contributions(self.anchors_)
        if self._centres is not None:
            gram = np.vstack([gram, class_means])
        norms = np.sqrt(np.abs(np.diag(gram)))
        norms[norms == 0] = 1
        strengths, directions = np.linalg.eigh(gram / norms / norms[:, None])
        kept = np.flatnonzero(strengths > RANK_TOLERANCE * strengths[-1])[::-1]
        basis = directions[:, kept] / np.sqrt(strengths[kept]) / norms[:, None]
        self._linear = (basis * np.where(class_means.sum(axis=0) @ basis < 0, -1, 1)).T


@dataclass(frozen=True)
class Polynomial:
    gamma: float
    coef0: float
    degree: int

    def __call__(self, values: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.float64]:
        base = (self.gamma * values) @ centres.T + self.coef0
        power = base.copy()
        for _ in range(self.degree - 1):  # Much faster than NumPy's general power.
            power *= base
        return power
