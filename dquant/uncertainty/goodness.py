"""Whether a sample is a mixture of the reference classes at all.

The test is a chi-square on a few dozen smooth summaries of the descriptor, the probes. It uses
their full covariance, with the noise of both samples.
"""

from typing import Any

import numpy as np
from scipy.special import fdtrc

from dquant.matching.losses import Floats
from dquant.uncertainty.rows import Rows

PROBE_ROWS = 2000
PSEUDO_EVENTS = 0.5  # Added for each probe, so that a few events in an empty corner are no alarm.


class Probes:
    """`matrix` maps mean sums to probes, whose covariance over equal classes is the identity."""

    def __init__(self, rows: Rows) -> None:
        self.rows, n = rows, rows.n_classes
        matrix, values, means = self._candidates()
        pooled = np.atleast_2d(np.cov(values.T, aweights=rows.mass, ddof=0))
        strengths, directions = np.linalg.eigh(pooled)
        kept = strengths > 1e-8 * strengths[-1] + 1e-24 * (values**2).mean()
        whitening = directions[:, kept] / np.sqrt(strengths[kept])
        self.matrix, self.values, self.means = (a @ whitening for a in (matrix, values, means))
        deviations = self.values - self.means[rows.codes]
        self.scatter = rows.moments(deviations, rows.mass)
        self.noise = rows.moments(deviations, rows.leverage)
        contrasts, strengths, _ = np.linalg.svd((self.means - self.means.mean(axis=0)).T)
        self.contrasts = contrasts[:, : min(np.count_nonzero(strengths > 1e-9), n - 1)]
        self.freedom = int(kept.sum()) - self.contrasts.shape[1]
        self.mass_means = np.array([rows.mass[k] @ self.values[k] for k in rows.classes])

    def covariance(self, fractions: Floats) -> Floats:
        """Of one event's probes, in each mixture."""
        return mixture_covariance(fractions, self.means, self.scatter)

    def reweighted(self, fractions: Floats, observed: Floats, sizes: Floats) -> dict[int, Floats]:
        """Masses of the rows that reproduce the `observed` probes, for groups that need them.

        The variance of a weighted mean is taken under the squared weights. Where weights depend
        on the events, that distribution is no longer the mixture's.
        """
        n_probes = self.values.shape[1]
        centres = fractions @ self.mass_means
        spreads = self.covariance(fractions) + np.eye(n_probes) * (1e-9 + 1 / sizes[:, None, None])
        slopes = np.linalg.solve(spreads, (observed - centres)[..., None])[..., 0]
        evidence = sizes * np.einsum("gr,gr->g", slopes, observed - centres)
        chance = n_probes + 2 * np.sqrt(2 * n_probes)
        masses = {}
        for group in np.flatnonzero(evidence > chance):
            slope = slopes[group] * (1 - n_probes / evidence[group])  # James-Stein shrinkage.
            factor = np.maximum(1 + self.values @ slope - centres[group] @ slope, 0.05)
            mass = fractions[group, self.rows.codes] * self.rows.mass * factor
            masses[int(group)] = mass / mass.sum()
        return masses

    def test(
        self, fractions: Floats, observed: Floats, sizes: Floats, masses: dict[int, Floats]
    ) -> tuple[Floats, Floats]:
        """The p-value, and the effect size: the root of the excess chi-square of an event."""
        if self.freedom < 1:
            return np.full(len(sizes), np.nan), np.full(len(sizes), np.nan)
        rows, n_probes = self.rows, self.values.shape[1]
        scatter = self.covariance(fractions)
        for group, mass in masses.items():
            centred = self.values - fractions[group] @ self.means
            scatter[group] = (centred.T * mass) @ centred
        covariance = scatter / sizes[:, None, None] + np.tensordot(fractions**2, self.noise, 1)
        # Unseen corners matter less where the data's own noise rests on many reference rows.
        unseen = (
            sizes**-2.0 + fractions**2 @ rows.sizes**-2.0 + fractions @ (1 / rows.sizes) / sizes
        )
        covariance += np.eye(n_probes) * (PSEUDO_EVENTS * n_probes * unseen + 1e-18)[:, None, None]
        residual = observed - fractions @ self.means
        contrasts = np.broadcast_to(self.contrasts, (len(sizes), *self.contrasts.shape))
        both = np.concatenate([contrasts, residual[..., None]], axis=2)
        # The last pivot of this Gram matrix is what the best fractions leave unexplained.
        gram = both.swapaxes(1, 2) @ np.linalg.solve(covariance, both)
        fitted = np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])
        chi2 = np.maximum(gram[:, -1, -1] - (gram[:, -1:, :-1] @ fitted)[:, 0, 0], 0)
        # Hotelling's correction, since the covariance is itself an estimate.
        events = 1 / (fractions**2 @ (1 / rows.counts))
        spare = np.maximum(events - self.freedom, events / 2)
        p_value = fdtrc(self.freedom, spare, chi2 * spare / (self.freedom * events))
        per_event = 1 / sizes + fractions**2 @ (1 / rows.sizes)
        return p_value, np.sqrt(np.maximum(chi2 - self.freedom, 0) * per_event)

    def _candidates(self) -> tuple[Any, Floats, Floats]:
        """A matrix from sums to candidate probes, with the rows' values and the class means."""
        rows, representation = self.rows, self.rows.representation
        n = rows.n_classes
        if rows.reference.folds is None:
            scores = representation._scores(rows.reference.values, np.full(n, 1 / n))
            return np.eye(scores.shape[1])[:, n:], scores[:, n:], rows.class_means(scores[:, n:])
        class_means = rows.fold_sums.sum(axis=0)
        matrix, most = representation._probes(class_means)
        if matrix.shape[1] > most:
            from sklearn.utils.extmath import randomized_svd

            few = np.concatenate(
                [np.arange(k.start, k.stop)[: PROBE_ROWS // n + 2] for k in rows.classes]
            )
            values = _dense(representation._design(rows.reference.values[few]) @ matrix)
            matrix = (
                matrix @ randomized_svd(values - values.mean(axis=0), most, random_state=0)[2].T
            )
        matrix = _dense(matrix)
        return matrix, rows.project([matrix] * len(rows.fold_sums)), class_means @ matrix


def mixture_covariance(fractions: Floats, means: Floats, scatter: Floats) -> Floats:
    """Within classes plus between them, for each row of `fractions`."""
    centred = means - (fractions @ means)[:, None]
    between = (centred.swapaxes(1, 2) * fractions[:, None]) @ centred
    return np.tensordot(fractions, scatter, 1) + between


def _dense(matrix: Any) -> Floats:
    return matrix.toarray() if hasattr(matrix, "nnz") else matrix
