"""A binned Poisson likelihood whose templates are finite and may be weighted.

Dembinski and Abdelmotteleb, doi:10.1140/epjc/s10052-022-11019-z: each bin's prediction has one
nuisance factor, which is profiled out in closed form. Weighted counts follow a scaled Poisson law.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import kl_div

from dquant.kernels.simplex import ZERO
from dquant.matching.losses import Divergence, Floats, Loss, Solution

MAX_STEPS = 1000
PATIENT_STEPS = 200


@dataclass(frozen=True, eq=False)
class TemplateLikelihood(Divergence):
    """The yields are free, and the fractions are their shares."""

    template_variances: Any = None
    target_variances: Any = None

    needs_variances = True

    def given(self, template_variances: Floats, target_variances: Floats) -> Loss:
        return replace(
            self, template_variances=template_variances, target_variances=target_variances
        )

    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        used = self.template_variances.any(axis=0)
        bins = _Bins(
            templates[:, used],
            self.template_variances[:, used],
            targets[:, used],
            self.target_variances[:, used],
            self.target_variances.sum(axis=1) / (len(blocks) - 1),
        )
        yields = 0.9 * super().minimise(templates, targets, blocks)[0] + 0.1 / len(templates)
        converged = np.zeros(len(targets), bool)
        for count in range(MAX_STEPS):
            if not len(open_ := np.flatnonzero(~converged)):
                break
            yields[open_], converged[open_] = bins.step(yields[open_], open_, count > PATIENT_STEPS)
        yields[yields < ZERO] = 0
        totals = yields.sum(axis=1, keepdims=True)
        return yields / np.where(totals > 0, totals, np.nan), converged & (totals[:, 0] > 0)


class _Bins:
    def __init__(
        self, templates: Floats, noise: Floats, targets: Floats, variances: Floats, typical: Floats
    ) -> None:
        self.templates, self.noise = templates, noise
        # Signed weights can leave a bin at or below zero. Raising it on both sides by a few
        # standard deviations keeps an exact mixture exact, and the likelihood defined.
        empty = np.where(
            noise > 0, np.maximum(2 * np.sqrt(noise) - 2 * templates, 0) * (templates <= 0), 0
        )
        self.lift = np.maximum(
            empty.max(axis=0), (2 * np.sqrt(variances) - 2 * targets) * (targets <= 0)
        )
        self.targets = targets + self.lift
        # Events for a unit of the descriptor; an empty bin takes the sample's typical weight.
        self.scale = np.where(variances > 0, self.targets, 1) / np.where(
            variances > 0, variances, typical[:, None]
        )

    def evaluate(self, yields: Floats, groups: Any) -> tuple[Floats, Floats, Floats]:
        """Half the deviance, its gradient, and the expected Hessian."""
        lift, q, t = self.lift[groups], self.targets[groups], self.scale[groups]
        templates = self.templates + lift[:, None]
        mean = np.maximum(np.einsum("gk,gkd->gd", yields, templates), 1e-100)
        variance = np.maximum(yields**2 @ self.noise, 1e-200)
        k = mean**2 / variance
        beta = (t * q + k) / (t * mean + k)
        penalty = kl_div(1, beta)
        loss = (t * kl_div(q, beta * mean) + k * penalty).sum(axis=1)
        slope = t * (beta - q / mean) + 2 * penalty * k / mean
        gradient = np.einsum("gd,gkd->gk", slope, templates)
        gradient -= 2 * yields * ((penalty * k / variance) @ self.noise.T)
        weight = 1 / (np.maximum(mean, 1e-3 / t) / t + variance)
        return loss, gradient, (templates * weight[:, None]) @ templates.swapaxes(1, 2)

    def step(self, yields: Floats, groups: NDArray[np.intp], crawling: bool) -> Solution:
        from scipy.optimize import nnls

        loss, gradient, hessian = self.evaluate(yields, groups)
        hessian += np.eye(yields.shape[1]) * hessian * 1e-12
        goal = yields - np.linalg.solve(hessian, gradient[..., None])[..., 0]
        for g in np.flatnonzero((goal < 0).any(axis=1)):
            root = np.linalg.cholesky(hessian[g]).T
            goal[g] = nnls(root, root @ goal[g])[0]
        step = goal - yields
        decrease, length = -(gradient * step).sum(axis=1), np.ones(len(groups))
        for _ in range(30):
            reached = self.evaluate(yields + length[:, None] * step, groups)[0]
            short = ~(
                reached <= loss - length * decrease / 4 + 1e-15 * self.scale[groups].max(axis=1)
            )
            if not short.any():
                break
            length[short] /= 2
        # Within 1e-4 of a standard error, a search that crawls or is stopped by rounding is done.
        done = (np.abs(step).max(axis=1) < 1e-11) | (((length < 1) | crawling) & (decrease < 1e-8))
        return yields + length[:, None] * step, done
