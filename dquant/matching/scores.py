"""Generalised least squares on mixture scores.

The efficient statistic at fractions p is the mean of posterior / (p . posterior), but p is unknown
when the events are read. So the descriptor holds the mean of u_l * posterior for several frozen
u_l, and a combination of those stands in for 1 / (p . posterior). The combination is chosen
without labels, and the class means are measured, so poor calibration costs precision alone.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.matching.losses import LEAST_SQUARES, Floats, Loss, Solution
from dquant.matching.solve import coarse_points, shared_points

ROUNDS = 3
TYPICAL_SAMPLE = 3000
REMEMBERED_POINTS = 4096


@dataclass(frozen=True, eq=False)
class ScoreMatching(Loss):
    """`posteriors` and `factors` (the u_l) are of reference events; `mass` balances the classes."""

    posteriors: Floats
    factors: Floats
    mass: Floats
    sizes: Floats  # Of the reference's classes.
    _known: dict[bytes, tuple[Floats, Floats]] = field(default_factory=dict, repr=False)

    constant_directions = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        n = len(templates)
        fractions, converged = np.full((len(targets), n), 1 / n), np.zeros(len(targets), bool)
        floor = min(10 / self.sizes.sum(), 0.02 / n)
        for _ in range(ROUNDS + 1):  # Each round is consistent; later ones are more precise.
            for point, rows in shared_points(coarse_points(fractions, floor)):
                combination, whitening = self._at(point)
                known, wanted = (
                    combination @ each.reshape(len(each), -1, n) @ whitening
                    for each in (templates, targets[rows])
                )
                fractions[rows], converged[rows] = LEAST_SQUARES.minimise(
                    known, wanted, np.array([0, n])
                )
        return fractions, converged

    def directions(self, templates: Floats, fractions: Floats) -> NDArray[Any]:
        return np.kron(self._at(fractions)[0], np.eye(len(fractions)) - 1 / len(fractions))

    def _at(self, point: Floats) -> tuple[Floats, Floats]:
        """The combination of the factors, and the whitening of the scores that it gives."""
        if (found := self._known.get(point.tobytes())) is not None:
            return found
        # A class adds noise through the sample, and through its template by its fraction squared.
        # The sample's real size would do better, but then weights would not equal repeated rows.
        noise = point * (1 + point * TYPICAL_SAMPLE / self.sizes)
        density = self.posteriors @ (noise / noise.sum())
        mass = self.mass * density
        normal = (self.factors.T * mass) @ self.factors
        normal.flat[:: len(normal) + 1] *= 1 + 1e-7
        combination = np.linalg.solve(normal, self.mass @ self.factors)
        centring = np.eye(len(point)) - 1 / len(point)
        scores = (self.factors @ combination)[:, None] * self.posteriors @ centring
        strengths, directions = np.linalg.eigh(np.cov(scores.T, aweights=mass, ddof=0))
        strengths[strengths <= 1e-12 * max(strengths[-1], 1e-12)] = np.inf
        if len(self._known) >= REMEMBERED_POINTS:
            self._known.clear()
        whitening = centring @ directions / np.sqrt(strengths)
        self._known[point.tobytes()] = combination, whitening
        return combination, whitening
