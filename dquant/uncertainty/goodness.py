"""Whether a sample is a mixture of the reference classes at all.

The test is a chi-square on a few dozen smooth summaries of the descriptor, the probes. It uses
their full covariance, with the noise of both samples.
"""

from typing import Any

import numpy as np
from scipy.special import fdtrc

from dquant.checks import is_sparse
from dquant.matching.losses import Floats
from dquant.uncertainty.rows import Rows

POOR_FIT = 1e-3  # The p-value below which a sample is no mixture of the reference classes.
PROBE_ROWS = 2000
FAINT = 2e-3
SECOND_LOOK = 0.05
SUPPORT = 30  # Events that a probe's variance must rest on.
PSEUDO_EVENTS = 1  # Added for each probe, so that a few events in an empty corner are no alarm.


class Probes:
    """`matrix` maps mean sums to probes, whose covariance over equal classes is the identity."""

    def __init__(self, rows: Rows) -> None:
        self.rows, n = rows, rows.n_classes
        matrix, values, means = self._candidates()
        whitening, self.one_event = _reliable_directions(values, rows)
        self.matrix, self.values, self.means = (a @ whitening for a in (matrix, values, means))
        deviations = self.values - self.means[rows.codes]
        self.scatter = rows.moments(deviations, rows.mass)
        self.noise = rows.moments(deviations, rows.leverage)
        contrasts, strengths, _ = np.linalg.svd((self.means - self.means.mean(axis=0)).T)
        self.contrasts = contrasts[:, : min(np.count_nonzero(strengths > 1e-9), n - 1)]
        self.freedom = whitening.shape[1] - self.contrasts.shape[1]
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
        self,
        fractions: Floats,
        vague: Floats,
        observed: Floats,
        sizes: Floats,
        masses: dict[int, Floats],
    ) -> tuple[Floats, Floats]:
        """The p-value, and the effect size: the root of the excess chi-square of an event.

        `vague` is how much there may be of classes whose own scatter is hardly known.
        """
        if self.freedom < 1:
            return np.full(len(sizes), np.nan), np.full(len(sizes), np.nan)
        rows = self.rows
        scatter = self.covariance(fractions)
        for group, mass in masses.items():
            centred = self.values - fractions[group] @ self.means
            scatter[group] = (centred.T * mass) @ centred
        covariance = scatter / sizes[:, None, None] + np.tensordot(fractions**2, self.noise, 1)
        # The last term is for a corner of the sample's variance that the reference rows miss.
        unseen = (
            sizes**-2.0 + fractions**2 @ rows.sizes**-2.0 + fractions @ (1 / rows.sizes) / sizes
        )
        covariance += self.one_event * (PSEUDO_EVENTS * unseen + 1e-18)[:, None, None]
        covariance += self.one_event * (vague**2 @ (1 / rows.sizes))[:, None, None]
        residual = observed - fractions @ self.means
        # Hotelling's correction needs the number of events that the covariance rests on.
        events = 1 / (fractions**2 @ (1 / rows.counts))
        chi2 = self._unexplained(residual, covariance)
        per_event = 1 / sizes + fractions**2 @ (1 / rows.sizes)
        misfit = np.sqrt(np.maximum(chi2 - self.freedom, 0) * per_event)
        # A reference that fell short in some region also understates its variance there. Before
        # raising an alarm, allow for as many events in each region as the sample has.
        deviations = self.values - self.means[rows.codes]
        for group in np.flatnonzero(self._p_value(chi2, events) < SECOND_LOOK).tolist():
            share = fractions[group, rows.codes]
            spread = scatter[group] + self.one_event / rows.counts.sum()
            excess = (self.values - fractions[group] @ self.means) @ np.linalg.solve(
                spread, residual[group]
            )
            parts = (
                np.maximum(excess, 0) * share * (rows.mass / sizes[group] + share * rows.leverage)
            )
            widened = covariance[group] + (deviations.T * parts) @ deviations
            chi2[group] = self._unexplained(residual[[group]], widened[None])[0]
        return self._p_value(chi2, events), misfit

    def _unexplained(self, residual: Floats, covariance: Floats) -> Floats:
        """The chi-square that is left at the best fractions."""
        contrasts = np.broadcast_to(self.contrasts, (len(residual), *self.contrasts.shape))
        both = np.concatenate([contrasts, residual[..., None]], axis=2)
        gram = both.swapaxes(1, 2) @ np.linalg.solve(covariance, both)
        fitted = np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])
        return np.maximum(gram[:, -1, -1] - (gram[:, -1:, :-1] @ fitted)[:, 0, 0], 0)

    def _p_value(self, chi2: Floats, events: Floats) -> Floats:
        spare = np.maximum(events - self.freedom, events / 2)
        return fdtrc(self.freedom, spare, chi2 * spare / (self.freedom * events))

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
            *_, axes = randomized_svd(values - values.mean(axis=0), most, n_iter=1, random_state=0)
            matrix = matrix @ axes.T
        matrix = _dense(matrix)
        return matrix, rows.project([matrix] * len(rows.fold_sums)), class_means @ matrix


def _reliable_directions(values: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """A whitening of the candidates, and what one event adds along each of its directions.

    A direction whose variance rests on a few events is left out: its tail is unknown.
    """
    mass = rows.mass / rows.n_classes
    centred = values - mass @ values
    strengths, directions = np.linalg.eigh((centred.T * mass) @ centred)
    kept = strengths > 1e-8 * strengths[-1] + 1e-24 * (values**2).mean()
    # Faint directions of smooth features are high-order curves that explode beyond the reference.
    kept[: -rows.n_classes] &= strengths[: -rows.n_classes] > FAINT * strengths[-1]
    whitening = directions[:, kept] / np.sqrt(strengths[kept])
    while True:
        white = centred @ whitening
        one_event = (white.T * (mass * (white**2).sum(axis=1))) @ white
        kurtoses, directions = np.linalg.eigh(one_event)
        most = max(1 / (mass @ mass) / SUPPORT, 1.5 * (len(kurtoses) + 2))
        n_kept = max(int((kurtoses <= most).sum()), rows.n_classes)
        if n_kept >= len(kurtoses):
            return whitening, one_event
        whitening = whitening @ directions[:, : max(n_kept, len(kurtoses) * 3 // 4)]


def overruled(p_value: Floats, other: Floats) -> Floats:
    """Another test's p-value replaces the chi-square's only where it is decisive."""
    return np.where(other < POOR_FIT / 100, np.fmin(p_value, other), p_value)


def mixture_covariance(fractions: Floats, means: Floats, scatter: Floats) -> Floats:
    """Within classes plus between them, for each row of `fractions`."""
    centred = means - (fractions @ means)[:, None]
    between = (centred.swapaxes(1, 2) * fractions[:, None]) @ centred
    return np.tensordot(fractions, scatter, 1) + between


def _dense(matrix: Any) -> Floats:
    return matrix.toarray() if is_sparse(matrix) else matrix
