"""Kernel density estimates: their kernels, their bandwidths, and the density of one class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp, roots_legendre

from dquant.checks import check_choice, check_positive
from dquant.engine import Effort, map_blocks
from dquant.events.batch import nonfinite_rows, reject
from dquant.events.inputs import as_events
from dquant.kernels import pairs
from dquant.representations.pairwise import Centres, Compiled

PROFILES = {
    "gaussian": pairs.DECAY,
    "exponential": pairs.RADIAL_DECAY,
    "tophat": pairs.TOPHAT,
    "epanechnikov": pairs.PARABOLA,
    "linear": pairs.CONE,
    "cosine": pairs.COSINE,
}
UNDERFLOW = 1e-280


@dataclass(frozen=True)
class Smoother:
    """A radial kernel of a given bandwidth, in a given number of dimensions."""

    kernel: str
    bandwidth: float
    dimensions: int

    @classmethod
    def of(cls, kernel: str, bandwidth: Any, centres: Centres) -> "Smoother":
        check_choice("kernel", kernel, PROFILES)
        d = centres.values.shape[1]
        if not isinstance(bandwidth, str):
            return cls(kernel, check_positive("bandwidth", bandwidth), d)
        check_choice("bandwidth, if not a number,", bandwidth, ("scott", "silverman"))
        mass = np.abs(centres.weights)
        variances = [
            np.cov(centres.values[k].T, aweights=mass[k], ddof=0).reshape(d, d).trace() / d
            for k in centres.classes
        ]
        spread = np.sqrt(np.mean(variances)) or centres.values.std() or 1.0
        n = len(centres) / len(variances) * (1 if bandwidth == "scott" else (d + 2) / 4)
        return cls(kernel, float(spread * n ** (-1 / (d + 4))), d)

    @property
    def function(self) -> Compiled:
        """The kernel, scaled to one at its centre."""
        scale = (0.5 if self.kernel == "gaussian" else 1) / self.bandwidth**2
        return Compiled(pairs.SQUARES, PROFILES[self.kernel], scale)

    @property
    def log_peak(self) -> float:
        """The log of the normalised kernel at its centre."""
        d = self.dimensions
        _, log_mass = self._shells()
        log_sphere = np.log(2) + d / 2 * np.log(np.pi) - gammaln(d / 2)
        return -(log_sphere + logsumexp(log_mass))

    def noise(self, n: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """Draws from the kernel."""
        radii, log_mass = self._shells()
        directions = rng.standard_normal((n, self.dimensions))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return directions * rng.choice(radii, (n, 1), p=np.exp(log_mass - logsumexp(log_mass)))

    def _shells(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Gauss-Legendre radii, and the log of each one's part of the radial integral."""
        d = self.dimensions
        reach = {"gaussian": np.sqrt(d) + 9, "exponential": d + 9 * np.sqrt(d) + 30}
        half = self.bandwidth * reach.get(self.kernel, 1) / 2
        roots, weights = roots_legendre(128)
        radii = half * (roots + 1)
        with np.errstate(divide="ignore"):
            heights = np.log(self.function.matrix(radii[:, None], np.zeros((1, 1)))[:, 0])
        return radii, np.log(half * weights) + (d - 1) * np.log(radii) + heights

    def log_sums(
        self, values: NDArray[Any], centres: NDArray[Any], weights: NDArray[Any]
    ) -> NDArray[np.float64]:
        """The log of `function.sums`, which stays finite far from every centre."""
        sums = self.function.sums(values, centres, weights)
        with np.errstate(divide="ignore"):
            logs = np.log(np.maximum(sums, 0))
        if self.kernel in ("gaussian", "exponential"):
            far = np.flatnonzero(np.abs(sums) < UNDERFLOW)
            for rows in np.array_split(far, len(far) * len(centres) // 2**18 + 1):
                squares = Compiled(pairs.SQUARES, pairs.PLAIN).matrix(values[rows], centres)
                squares *= self.function.scale
                exponents = -(squares if self.kernel == "gaussian" else np.sqrt(squares))
                size, sign = logsumexp(exponents, axis=1, b=weights, return_sign=True)
                logs[rows] = np.where(sign > 0, size, -np.inf)
        return logs


@dataclass(frozen=True)
class ClassDensity:
    """The kernel density estimate of one reference class."""

    smoother: Smoother
    centres: NDArray[np.float64]
    weights: NDArray[np.float64]

    def score_samples(self, X: Any) -> Any:
        """The log density at each row of `X`; lazy if `X` is."""
        values = as_events(X, None).values
        if values.shape[1] != self.smoother.dimensions:
            raise ValueError(
                f"X has {values.shape[1]} columns, but {self.smoother.dimensions} are expected."
            )
        effort = Effort(worthwhile=2048)
        logs = map_blocks(self._fill, values, width=1, dtype=float, label="kde", effort=effort)
        return logs[:, 0] + self.smoother.log_peak

    def _fill(self, rows: NDArray[Any], start: int, out: NDArray[np.float64]) -> None:
        reject(nonfinite_rows(rows), start, "X", "is NaN or infinite", "Remove such events.")
        out[:, 0] = self.smoother.log_sums(rows, self.centres, self.weights)
