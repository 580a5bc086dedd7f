"""The errors of a fitted quantifier's estimates."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, ndtr

from dquant.events.tally import Tally
from dquant.matching.losses import Floats, Loss
from dquant.representations.base import BaseRepresentation
from dquant.representations.reference import Reference
from dquant.uncertainty.goodness import Probes, mixture_covariance, overruled
from dquant.uncertainty.influence import Influence, Influences
from dquant.uncertainty.intervals import score_interval
from dquant.uncertainty.rows import Rows

TRUSTED_SIZE = 100
BATCH_VALUES = 2**21
UNSEEN_STRAYS = 10
EXTREME_EVENTS = 5
FEW_EVENTS = 30
BEYOND_DOUBT = 1e-12
UNSEEN_ERRORS = 3  # A reference that shows no confusion of two classes may hide this many.

# The sums that errors are taken from. Only a likelihood without a tally depends on the points.
SumsAt = Callable[[Floats], Tally]


class ErrorModel:
    """Nothing is computed until an error is asked for, so `fit` and `predict` do not pay."""

    def __init__(self, representation: BaseRepresentation, loss: Loss, reference: Reference):
        self._parts = representation, loss, reference

    def __getstate__(self) -> dict[str, Any]:
        return {"_parts": self._parts}

    @cached_property
    def rows(self) -> Rows:
        representation, _, reference = self._parts
        return Rows(representation, representation._held_out(reference))

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.rows)

    @cached_property
    def influences(self) -> Influences:
        return Influences(self.rows, self._parts[1])

    def errors(
        self, counts: Tally, fractions: Floats, sums_at: SumsAt, z: float
    ) -> dict[str, Floats]:
        """Covariance, interval and goodness of fit of each group; NaN where `fractions` are."""
        n_groups, n = fractions.shape
        shapes = {"covariance": (n, n), "lower": (n,), "upper": (n,), "p_value": (), "misfit": ()}
        out = {name: np.full((n_groups, *shape), np.nan) for name, shape in shapes.items()}
        solved = np.flatnonzero(np.isfinite(fractions).all(axis=1))
        if not self._parts[1].adjusts or not len(solved):
            return out
        points = np.full_like(fractions, 1 / n)
        points[solved] = self.influences.points(fractions[solved], counts.effective_sizes[solved])
        tally = sums_at(points)
        per_group = max(
            tally["total"].shape[1], self.probes.values.shape[1] ** 2, len(self.rows.codes) // 8
        )
        for members, influence in self.influences.at(points[solved]):
            n_batches = min(-(-len(members) * per_group // BATCH_VALUES), len(members))
            for groups in np.array_split(solved[members], n_batches):
                sample = Sample(self, influence, tally.select(groups), fractions[groups])
                for name, values in sample.errors(z).items():
                    out[name][groups] = values
        return out

    def surprise(self, counts: Tally, n_unsupported: Floats, upper: Floats) -> Floats:
        """The chance of so many events where the reference has none.

        Such regions may hold some events' worth of each class, at its `upper` fraction: a negative
        binomial.
        """
        sizes = counts.effective_sizes
        strays = n_unsupported * sizes / np.maximum(counts["n_events"], 1)
        rarest = np.minimum(upper @ (1 / self.rows.sizes), 1 / self.rows.sizes.min())
        chance = betainc(np.maximum(strays, 1), UNSEEN_STRAYS, 1 - 1 / (1 + sizes * rarest))
        return np.where(strays >= 1, chance, np.nan)

    def difference(
        self, counts: Tally, fractions: Floats, sums_at: SumsAt, pair: list[int], z: float
    ) -> dict[str, Floats]:
        """The first group's fractions less the second's. Most of the reference's noise cancels."""
        sizes = counts.effective_sizes[pair]
        point = self.influences.points(
            fractions[pair].mean(axis=0, keepdims=True), sizes.min(keepdims=True)
        )
        [(_, influence)] = self.influences.at(point)
        tally = sums_at(np.repeat(point, len(fractions), axis=0))
        sample = Sample(self, influence, tally.select(pair), fractions[pair])
        difference, unbiased = -np.diff([sample.fractions, sample.unbiased], axis=1)[:, 0]
        shared = np.einsum("k,kii->i", unbiased**2, influence.noise)
        # Newcombe's method: each group adds its own interval's reach on the side that matters.
        lower, upper = sample.interval(z, with_reference=False)
        down, up = (sample.centre - lower) ** 2, (upper - sample.centre) ** 2
        low = unbiased - np.sqrt(down[0] + up[1] + z**2 * shared)
        high = unbiased + np.sqrt(up[0] + down[1] + z**2 * shared)
        variance = (
            np.einsum("gii->i", sample.data_covariance) + shared + (difference - unbiased) ** 2
        )
        return {
            "difference": difference,
            "stderr": np.sqrt(variance),
            "lower": np.clip(low, -1, difference),
            "upper": np.clip(high, difference, 1),
        }


class Sample:
    """Groups that share one influence."""

    def __init__(
        self, model: ErrorModel, influence: Influence, tally: Tally, fractions: Floats
    ) -> None:
        self.model, self.influence, self.fractions = model, influence, fractions
        rows, probes = model.rows, model.probes
        self.sizes = tally.effective_sizes
        means = tally["total"] / tally["weight"][:, None]
        self.probes = means @ probes.matrix
        self.unbiased = means @ influence.matrix + influence.offset
        self.centre = self.unbiased.clip(0, 1)
        # The least biased mixture on the simplex, at which variances are taken.
        self.mixture = self.centre / self.centre.sum(axis=1, keepdims=True)
        self.masses = {}
        if rows.signed or "total_squared" in tally.sums:
            squared = tally["total_squared"] / tally["weight_squared"][:, None] @ probes.matrix
            self.masses = probes.reweighted(self.mixture, squared, self.sizes)
        scatter = mixture_covariance(self.mixture, influence.class_means, influence.scatter)
        predicted = np.einsum("gii->gi", scatter).copy()
        for group, mass in self.masses.items():
            shifts = influence.class_means - self.mixture[group] @ influence.class_means
            vectors = influence.deviations + shifts[rows.codes]
            scatter[group] = (vectors.T * mass) @ vectors
        if "products" in tally.sums:
            # A small sample's own scatter is noisy, so it takes over as the sample grows.
            trust = (self.sizes / (self.sizes + TRUSTED_SIZE))[:, None, None]
            scatter += trust * (
                influence.matrix.T @ _weighted_scatter(tally, means) @ influence.matrix - scatter
            )
        found = np.einsum("gii->gi", scatter).clip(0)
        self.inflation = np.divide(found, predicted, np.ones_like(found), where=predicted > 1e-20)
        self.data_covariance = scatter / self.sizes[:, None, None]

    def errors(self, z: float) -> dict[str, Floats]:
        """The method's distance from its unbiased companion counts as part of its error."""
        bias = self.fractions - self.mixture
        covariance = self.data_covariance + np.tensordot(self.mixture**2, self.influence.noise, 1)
        lower, upper = self.interval(z, with_reference=True)
        # A class that the reference barely knows may be anywhere, whatever its estimate.
        vague = (self.model.rows.sizes < FEW_EVENTS) * upper
        p_value, misfit = self.model.probes.test(
            self.mixture, vague, self.probes, self.sizes, self.masses
        )
        # The chi-square leaves the fractions free, so test apart that none is far below zero.
        spread = self.interval(3.0, with_reference=True)[1] / 3
        # The companion can be heavy-tailed, so a few extreme events must not explain the gap.
        per_event = 1 / self.sizes + self.mixture @ (1 / self.model.rows.sizes)
        allowance = EXTREME_EVENTS * np.outer(
            per_event, np.abs(self.influence.deviations).max(axis=0)
        )
        gap = np.minimum(self.unbiased + allowance, 0) * (self.fractions < 1e-3)
        outside = ndtr(gap / (spread + 1e-300)).min(axis=1) * bias.shape[1]
        # A handful of events may all have missed half of their class, which excuses a mild misfit.
        p_value = overruled(p_value, outside)
        p_value = np.maximum(p_value, (p_value > BEYOND_DOUBT) * 0.5 ** self.model.rows.sizes.min())
        return {
            "covariance": covariance + bias[:, :, None] * bias[:, None, :],
            "lower": np.minimum(lower, self.fractions),
            "upper": np.maximum(upper, self.fractions),
            "p_value": p_value,
            "misfit": misfit,
        }

    def interval(self, z: float, *, with_reference: bool) -> tuple[Floats, Floats]:
        """Each class's fraction t is varied in turn, with the others kept in proportion."""
        n = self.fractions.shape[1]
        others = (self.mixture[:, None, :] + 1e-15) * (1 - np.eye(n))  # (group, varied, class)
        others /= others.sum(axis=2, keepdims=True)
        scatter, noise = (
            np.einsum("kii->ik", a) for a in (self.influence.scatter, self.influence.noise)
        )
        sizes = self.model.rows.sizes
        unseen = UNSEEN_ERRORS * np.where(np.eye(n), 1, 1 / (n - 1)) / sizes**2
        # Where a method stakes all on a class's purest events, each such error counts many times.
        stakes = 1 + np.diag(scatter)
        heavy = (stakes**2 - 1)[:, None] * (1 - np.eye(n)) * np.sqrt(n - 1)
        noise = np.hypot(noise, unseen * heavy) + unseen
        # Half an event, without which a single one would rule out a fraction near zero.
        graininess = (stakes / 2 / self.sizes[:, None]) ** 2
        variances = []
        for t in (0, 0.5, 1):
            mixture: NDArray[Any] = t * np.eye(n) + (1 - t) * others
            variance = ((mixture * scatter).sum(axis=2) + t * (1 - t)) * self.inflation
            variance = variance / self.sizes[:, None] + graininess
            variances.append(variance + with_reference * (mixture**2 * noise).sum(axis=2))
        return score_interval(self.centre, np.array(variances), z)


def _weighted_scatter(tally: Tally, means: Floats) -> Floats:
    """The covariance of contributions about `means`, under the squared weights."""
    squares = tally["weight_squared"][:, None]
    centres = tally["total_squared"] / squares
    products = (tally["products"] / squares).reshape(*means.shape, -1)
    shifts = centres - means
    return products - centres[:, :, None] * centres[:, None] + shifts[:, :, None] * shifts[:, None]
