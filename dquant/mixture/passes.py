"""Maximum likelihood over single events, where no grid can make it a tally.

Densities that fit in memory are computed once and solved there. Otherwise a sample gives a first
estimate, and each further pass takes a Newton step: the gradient and Hessian are sums of scores.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dquant.engine import reduce_blocks
from dquant.events.batch import Batch
from dquant.events.block import Block
from dquant.events.groups import merge_indexes, places_in, rows_by_group
from dquant.events.inputs import Events
from dquant.events.tally import Tally, check_tally_size
from dquant.kernels import simplex
from dquant.kernels.hashing import hash_positions
from dquant.kernels.quadratic import newton_step
from dquant.kernels.rows import require_finite
from dquant.matching.losses import Solution
from dquant.mixture.solution import Matched
from dquant.ratios import scores_from_components
from dquant.representations.likelihood import LikelihoodRepresentation, normalised
from dquant.representations.summation import Summation, effort_of

PILOT_VALUES = 2**23  # Densities held in memory: 64 MiB.
MAX_PASSES = 40
STEP_TOLERANCE = 1e-5  # Relative. The error after a Newton step is about its square.

Sums = dict[str, NDArray[Any]]
Terms = Callable[[NDArray[Any], NDArray[Any], NDArray[Any]], Sums]  # Of densities, weights, point.


def maximise_likelihood(summation: Summation, events: Events, label: str) -> Matched:
    representation: Any = summation.representation
    n_classes = len(representation.classes_)
    rate = PILOT_VALUES / n_classes / max(events.values.shape[0], 1)
    work = _Work(summation, representation, rate)
    read = partial(reduce_blocks, arrays=events.arrays, label=label, effort=effort_of([summation]))
    pilot = read(partial(work.feed, work.pilot), _Pilot.merge)
    counts = pilot.counts

    def sum_over_events(terms: Terms, points: NDArray[Any]) -> Tally:
        if rate >= 1:
            return _grouped_sums(terms, points, counts.groups, *pilot.joined())
        consumer = partial(work.sums, terms, counts.groups, points)
        return read(partial(work.feed, consumer), Tally.__add__)

    def sums_at(points: NDArray[Any]) -> Tally:
        sums = sum_over_events(partial(_error_terms, representation), points).sums
        kept = ("total", "total_squared") if "weight" in counts.sums else ("total",)
        return replace(counts, sums={**counts.sums, **{name: sums[name] for name in kept}})

    fractions, converged = pilot.solve(n_classes)
    filled = counts["weight"] > 0
    if rate >= 1:
        return Matched(counts, fractions, converged & filled, sums_at)
    # A class that the sample missed starts at about one event of the sample.
    fractions += 0.5 / (1 + np.bincount(pilot.codes, minlength=len(fractions)))[:, None]
    fractions /= fractions.sum(axis=1, keepdims=True)
    converged = ~filled
    for _ in range(MAX_PASSES):
        if converged.all():
            break
        sums = sum_over_events(_newton_terms, fractions)
        for group in np.flatnonzero(~converged):
            start = fractions[group].copy()
            goal = newton_step(-sums["score"][group], sums["information"][group], start)
            converged[group] = (np.abs(goal - start) <= STEP_TOLERANCE * goal + simplex.ZERO).all()
            steep = sums["steepest"][group]
            fractions[group] = goal if converged[group] else _damped(start, goal, steep)
    return Matched(counts, fractions, converged & filled, sums_at)


def most_likely(densities: NDArray[Any], weights: NDArray[Any]) -> tuple[NDArray[Any], bool]:
    """The fractions that maximise the likelihood of these events, and whether that converged."""
    problem = densities.T, weights[None] / weights.sum(), np.array([0, len(weights)])
    [fractions], [converged] = simplex.minimise(*problem, simplex.LIKELIHOOD, False, lift=False)
    return fractions, converged


def _newton_terms(densities: NDArray[Any], weights: NDArray[Any], point: NDArray[Any]) -> Sums:
    # The floor keeps an event finite that only a class at zero supports.
    scores = scores_from_components(densities, np.maximum(point, 1e-100))
    return {
        "score": weights @ scores,
        "information": (scores.T * weights) @ scores,
        "steepest": np.count_nonzero(scores * point > 0.5, axis=0),
    }


def _error_terms(
    representation: Any, densities: NDArray[Any], weights: NDArray[Any], point: NDArray[Any]
) -> Sums:
    parts = (np.array_split(a, len(weights) // 2**13 + 1) for a in (densities, weights))
    sums: Any = sum(
        [w, w * w] @ representation._scores(d, point) for d, w in zip(*parts, strict=True)
    )
    return {"total": sums[0], "total_squared": sums[1]}


def _grouped_sums(
    terms: Terms,
    points: NDArray[Any],
    groups: pd.Index | None,
    densities: NDArray[Any],
    weights: NDArray[Any],
    codes: NDArray[np.intp],
) -> Tally:
    check_tally_size(len(points), densities.shape[1] * (densities.shape[1] + 8))
    nothing = terms(densities[:0], weights[:0], np.ones(densities.shape[1]))
    sums = {name: np.zeros((len(points), *value.shape)) for name, value in nothing.items()}
    for group, rows in enumerate(rows_by_group(codes, len(points))):
        for name, value in terms(densities[rows], weights[rows], points[group]).items():
            sums[name][group] = value
    return Tally(sums, groups)


def _damped(start: NDArray[Any], goal: NDArray[Any], steep: NDArray[Any]) -> NDArray[Any]:
    """Newton's method crawls back from too small a fraction, if some events need that class."""
    goal = np.where(steep > 0, np.maximum(goal, start / 4), goal)
    return goal / goal.sum()


@dataclass(frozen=True)
class _Pilot:
    """Counts of all events, and the densities of a sample of them."""

    counts: Tally
    densities: list[NDArray[np.float64]]
    weights: list[NDArray[np.float64]]
    codes: NDArray[np.intp]

    def merge(self, other: "_Pilot") -> "_Pilot":
        ours, theirs = self.codes, other.codes
        if self.counts.groups is not None:
            _, left, right = merge_indexes(self.counts.groups, other.counts.groups)
            ours, theirs = left[ours], right[theirs]
        lists = self.densities + other.densities, self.weights + other.weights
        return _Pilot(self.counts + other.counts, *lists, np.concatenate([ours, theirs]))

    def joined(self) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.intp]]:
        return np.vstack(self.densities), np.concatenate(self.weights), self.codes

    def solve(self, n_classes: int) -> Solution:
        n_groups = len(self.counts["n_events"])
        densities, weights, codes = self.joined()
        fractions = np.full((n_groups, n_classes), 1 / n_classes)
        converged = np.zeros(n_groups, bool)
        for group, rows in enumerate(rows_by_group(codes, n_groups)):
            if weights[rows].sum() > 0:
                fractions[group], converged[group] = most_likely(densities[rows], weights[rows])
        return fractions, converged


@dataclass(frozen=True)
class _Work:
    summation: Summation
    representation: LikelihoodRepresentation
    rate: float

    def feed(self, consumer: Any, block: Block) -> Any:
        intake = self.summation.intake
        return intake.feed(consumer, block, intake.groups(block))

    def pilot(self, batch: Batch) -> _Pilot:
        rows: Any = slice(None)
        if self.rate < 1:
            size = len(batch) if batch.kept is None else len(batch.kept)
            drawn = hash_positions(batch.start, batch.start + size, 0) < self.rate * 2.0**64
            rows = drawn if batch.kept is None else drawn[batch.kept]
        sums, _ = self.summation.count(batch)
        counts = Tally(sums, batch.groups.index, "", batch.n_ungrouped, batch.groups.n_rejected)
        densities, weights, codes = self._events(batch, rows)
        return _Pilot(counts, [densities], [weights], codes)

    def sums(
        self, terms: Terms, known: pd.Index | None, points: NDArray[Any], batch: Batch
    ) -> Tally:
        index = batch.groups.index
        places = [0] if known is None else places_in(known, index)
        return _grouped_sums(terms, points[places], index, *self._events(batch, slice(None)))

    def _events(self, batch: Batch, rows: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The densities, weights and groups of these rows. All rows are checked."""
        scorer = self.summation.scorer
        if scorer is None:
            require_finite(batch.values)
        values = batch.values if scorer is None else scorer(batch)
        weights = batch.full_weight
        codes = batch.groups.places(len(batch))
        return normalised(self.representation.densities(values[rows])), weights[rows], codes[rows]
