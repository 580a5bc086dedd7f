"""Maximum likelihood over single events, where no grid can make it a tally.

Densities that fit in memory are computed once and solved there. Otherwise a sample gives a first
estimate, and each further pass takes a Newton step: the gradient and Hessian are sums of scores.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dquant.engine import reduce_blocks
from dquant.events.batch import Batch
from dquant.events.block import Block
from dquant.events.groups import merge_indexes
from dquant.events.inputs import Events
from dquant.events.tally import Tally, check_tally_size
from dquant.kernels import simplex
from dquant.kernels.rows import hash_positions, require_finite
from dquant.matching.losses import Solution
from dquant.ratios import scores_from_components
from dquant.representations.likelihood import LikelihoodRepresentation
from dquant.representations.summation import Summation, count_events

PILOT_VALUES = 2**23  # Densities held in memory: 64 MiB.
MAX_PASSES = 40
STEP_TOLERANCE = 1e-5  # Relative. The error after a Newton step is about its square.


def maximise_likelihood(summation: Summation, events: Events, label: str) -> tuple[Tally, Solution]:
    """The counts of events, and the fractions."""
    representation: Any = summation.representation
    n_classes = len(representation.classes_)
    work = _Work(
        summation, representation, PILOT_VALUES / n_classes / max(events.values.shape[0], 1)
    )
    read = partial(
        reduce_blocks, arrays=events.arrays, label=label, block_events=representation.block_events_
    )
    pilot = read(partial(work.feed, work.pilot), _Pilot.merge)
    counts = pilot.counts
    fractions, converged = pilot.solve(n_classes)
    if work.rate >= 1:
        return counts, (fractions, converged)
    # A class that the sample missed starts at about one event of the sample.
    fractions += 0.5 / (1 + np.bincount(pilot.codes, minlength=len(fractions)))[:, None]
    fractions /= fractions.sum(axis=1, keepdims=True)
    converged = ~(counts["weight"] > 0)
    for _ in range(MAX_PASSES):
        if converged.all():
            break
        sums = read(
            partial(work.feed, partial(work.scores, counts.groups, fractions)), Tally.__add__
        )
        for group in np.flatnonzero(~converged):
            start = fractions[group].copy()
            goal = simplex.newton_step(-sums["score"][group], sums["information"][group], start)
            converged[group] = (np.abs(goal - start) <= STEP_TOLERANCE * goal + simplex.ZERO).all()
            fractions[group] = (
                goal if converged[group] else _damped(start, goal, sums["steepest"][group])
            )
    return counts, (fractions, converged)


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

    def solve(self, n_classes: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        n_groups = len(self.counts["n_events"])
        densities, weights = np.vstack(self.densities), np.concatenate(self.weights)
        fractions, converged = (
            np.full((n_groups, n_classes), 1 / n_classes),
            np.zeros(n_groups, bool),
        )
        for group, rows in enumerate(_rows_by_group(self.codes, n_groups)):
            if (total := weights[rows].sum()) > 0:
                problem = densities[rows].T, weights[None, rows] / total
                blocks = np.array([0, problem[1].size])
                [fractions[group]], [converged[group]] = simplex.minimise(
                    *problem, blocks, simplex.LIKELIHOOD, rooted=False, lift=False
                )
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
        values = self._values(batch)
        rows: Any = slice(None)
        if self.rate < 1:
            size = len(batch) if batch.kept is None else len(batch.kept)
            drawn = hash_positions(batch.start, batch.start + size, 0) < self.rate * 2.0**64
            rows = drawn if batch.kept is None else drawn[batch.kept]
        counts = Tally(
            count_events(batch, squares=True)[0], batch.groups.index, n_ungrouped=batch.n_ungrouped
        )
        weight = np.ones(len(batch)) if batch.weight is None else batch.weight
        codes = np.zeros(len(batch), np.intp) if batch.groups.codes is None else batch.groups.codes
        return _Pilot(counts, [self._densities(values[rows])], [weight[rows]], codes[rows])

    def scores(self, known: pd.Index | None, fractions: NDArray[Any], batch: Batch) -> Tally:
        densities, groups = self._densities(self._values(batch)), batch.groups
        n_classes = densities.shape[1]
        check_tally_size(len(groups), n_classes**2)
        sums = {
            "score": np.zeros((len(groups), n_classes)),
            "steepest": np.zeros((len(groups), n_classes)),
            "information": np.zeros((len(groups), n_classes, n_classes)),
        }
        places = [0] if known is None else known.get_indexer(groups.index)
        for group, rows in enumerate(_rows_by_group(groups.codes, len(groups))):
            point = fractions[places[group]]
            # The floor keeps an event finite that only a class at zero supports.
            scores = scores_from_components(densities[rows], np.maximum(point, 1e-100))
            weighted = scores if batch.weight is None else scores * batch.weight[rows, None]
            sums["score"][group] = weighted.sum(axis=0)
            sums["steepest"][group] = np.count_nonzero(scores * point > 0.5, axis=0)
            sums["information"][group] = weighted.T @ scores
        return Tally(sums, groups.index)

    def _values(self, batch: Batch) -> NDArray[Any]:
        if self.summation.scorer is not None:
            return self.summation.scorer(batch)
        require_finite(batch.values)
        return batch.values

    def _densities(self, values: NDArray[Any]) -> NDArray[np.float64]:
        densities = self.representation.densities(values)
        totals = densities @ np.ones(densities.shape[1])
        densities[totals == 0], totals[totals == 0] = 1, densities.shape[1]  # Favours no class.
        return densities / totals[:, None]


def _rows_by_group(codes: NDArray[np.intp] | None, n_groups: int) -> list[Any]:
    if codes is None or n_groups == 1:
        return [slice(None)]
    ends = np.cumsum(np.bincount(codes, minlength=n_groups))
    return np.split(np.argsort(codes, kind="stable"), ends)[:-1]
