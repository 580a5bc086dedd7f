"""The first pass over a reference: its classes, its extremes and a bounded sample."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import is_sparse
from dquant.engine import reduce_blocks
from dquant.events.batch import Batch, Intake
from dquant.events.block import Block
from dquant.events.groups import merge_indexes
from dquant.events.inputs import Events
from dquant.events.tally import Tally
from dquant.kernels.hashing import hash_positions, hash_rows
from dquant.kernels.rows import extremes, require_finite

MAX_CLASSES = 1000
SAMPLE_EVENTS = 200_000
SAMPLE_VALUES = 2**24  # Wide events get a shorter sample.
MAX_EXACT_VALUES = 2**28
CLASS_FLOOR = 2000  # Events that even a rare class keeps.


@dataclass(frozen=True)
class Survey:
    """What a representation may learn from.

    `values` is a sample of the reference, stratified by class, and all of it if `complete`. Its
    rows are in the order of their `hashes`, so its first rows are as good as any. `codes` are
    places in `classes`. `low` and `high` are each column's extremes, over the whole
    reference. `priors` are the classes' shares of its weight, or of a classifier's training sample.
    """

    values: Any
    codes: NDArray[np.intp]
    weight: NDArray[np.float64] | None
    hashes: NDArray[np.uint64]
    classes: NDArray[Any]
    priors: NDArray[np.float64]
    columns: NDArray[Any] | None
    low: NDArray[Any]
    high: NDArray[Any]
    complete: bool
    posteriors: bool = False  # Whether every event, now and later, is checked to be a posterior.

    def scored(self, posteriors: NDArray[Any], priors: NDArray[np.float64] | None) -> "Survey":
        """The same sample, as a classifier sees it."""
        low, high = extremes(posteriors)
        priors = self.priors if priors is None else priors
        return replace(
            self,
            values=posteriors,
            priors=priors,
            columns=self.classes,
            low=low,
            high=high,
            posteriors=True,
        )

    def rehashed(self, seed: int = 0) -> "Survey":
        """The sample in the order of the hashes of its present values."""
        hashes = hash_rows(self.values, seed)
        return replace(self, hashes=hashes)._select(np.lexsort((self.codes, hashes)))

    def distinct(self) -> "Survey":
        """The sample with each repeated event once, at its total weight."""
        changes = np.diff(self.hashes).astype(bool) | np.diff(self.codes).astype(bool)
        starts = np.flatnonzero(np.append(True, changes))
        weight = np.add.reduceat(self.full_weight, starts)
        kept = weight != 0  # Signed weights can cancel.
        return replace(self._select(starts[kept]), weight=weight[kept])

    def thinned(self, most: int) -> "Survey":
        """About `most` of the sample, with small classes kept whole."""
        if len(self.codes) <= most:
            return self
        rows = np.union1d(np.arange(most), self.first_of_each(most // 4 // len(self.classes)))
        return replace(self._select(rows), complete=False)

    def _select(self, rows: NDArray[np.intp]) -> "Survey":
        weight = None if self.weight is None else self.weight[rows]
        values, codes, hashes = self.values[rows], self.codes[rows], self.hashes[rows]
        return replace(self, values=values, codes=codes, weight=weight, hashes=hashes)

    def first_of_each(self, most: int) -> NDArray[np.intp]:
        """Up to `most` rows of each class, class by class."""
        order = np.argsort(self.codes, kind="stable")
        starts = np.searchsorted(self.codes[order], self.codes[order])
        return order[np.arange(len(order)) - starts < most]

    @property
    def n_distinct(self) -> int:
        """Events in the sample, counting repeats once as weights would."""
        return 1 + int(np.count_nonzero(np.diff(self.hashes)))

    @property
    def full_weight(self) -> NDArray[np.float64]:
        """`weight`, spelled out as ones where there is none."""
        return np.ones(len(self.codes)) if self.weight is None else self.weight

    @property
    def shares(self) -> NDArray[np.float64]:
        """Each event's part of its class's weight."""
        return self.full_weight / np.bincount(self.codes, self.full_weight)[self.codes]

    @property
    def mass(self) -> NDArray[np.float64]:
        """Weights for uses that need them positive."""
        return np.abs(self.full_weight)


def survey_reference(
    events: Events,
    nan_policy: str,
    *,
    seed: int = 0,
    sample_events: int | None = None,
    posteriors: bool = False,
    keep_all: bool = False,
    ordered: bool = True,
) -> Survey:
    n_events, width = events.values.shape
    stored = events.values.nnz / max(n_events, 1) if is_sparse(events.values) else width
    size = sample_events or int(np.clip(SAMPLE_VALUES // max(stored, 1), 10_000, SAMPLE_EVENTS))
    if keep_all:
        size = max(n_events, 1)
        if n_events * stored > MAX_EXACT_VALUES:
            raise ValueError(
                f"These events must fit in memory. The limit is {MAX_EXACT_VALUES:,} values; "
                f"they have {n_events * stored:,.0f}. Use a part of them, or fit with exact=False."
            )
    rule = _SampleRule(size, min(size / max(n_events, 1), 1.0), seed)
    found = reduce_blocks(
        partial(_survey_block, Intake.of(events, nan_policy, posteriors=posteriors), rule),
        partial(_merge, rule),
        events.arrays,
        label="survey",
    )
    classes = _checked_classes(found.tally)
    survey = Survey(
        values=found.values,
        codes=found.codes,
        weight=None if events.weight is None else found.weight,
        hashes=np.empty(0, np.uint64),
        classes=classes,
        priors=found.tally["weight"] / found.tally["weight"].sum(),
        columns=events.columns,
        low=found.extremes[0],
        high=found.extremes[1],
        complete=rule.rate == 1,
    )
    return survey.rehashed(seed) if ordered else survey


@dataclass(frozen=True)
class _SampleRule:
    """Keeps events by a hash of their position, so that the choice does not depend on chunks."""

    size: int
    rate: float
    seed: int

    def keeps(self, priority: NDArray[Any], codes: NDArray[Any], n_classes: int) -> NDArray[Any]:
        if n_classes > MAX_CLASSES:
            raise ValueError(
                f"The labels take at least {n_classes:,} values; the limit is {MAX_CLASSES:,} "
                "classes. Check that they name classes and are not measurements or ids."
            )
        kept = priority <= self.rate
        floor = max(min(CLASS_FLOOR, self.size // max(n_classes, 1)), 1)
        short = np.bincount(codes[kept], minlength=n_classes) < floor
        for code in np.flatnonzero(short) if self.rate < 1 else ():
            rows = np.flatnonzero(codes == code)
            if len(rows) > floor:
                rows = rows[np.argpartition(priority[rows], floor)[:floor]]
            kept[rows] = True
        return np.flatnonzero(kept)


@dataclass(frozen=True)
class _Findings:
    tally: Tally
    extremes: NDArray[Any]
    values: Any
    codes: NDArray[np.intp]
    weight: NDArray[np.float64]
    priority: NDArray[np.float64]

    def thinned(self, rule: _SampleRule) -> "_Findings":
        rows = rule.keeps(self.priority, self.codes, len(self.tally["weight"]))
        if len(rows) == len(self.codes):
            return self
        sample = self.values, self.codes, self.weight, self.priority
        return _Findings(self.tally, self.extremes, *(array[rows] for array in sample))


def _survey_block(intake: Intake, rule: _SampleRule, block: Block) -> _Findings:
    priority = hash_positions(block.start, block.start + len(block), rule.seed) / 2.0**64
    findings = intake.feed(
        partial(_survey_batch, priority, intake.posteriors), block, intake.groups(block)
    )
    return findings.thinned(rule)


def _survey_batch(priority: NDArray[Any], posteriors: bool, batch: Batch) -> _Findings:
    if posteriors:
        batch.posteriors()
    require_finite(batch.values)
    groups = batch.groups
    codes = groups.places(len(batch))
    weight = batch.full_weight
    sums = {
        "weight": np.bincount(codes, weight, len(groups)),
        "mass": np.bincount(codes, np.abs(weight), len(groups)),
    }
    sample: list[Any] = [
        batch.values,
        codes,
        weight,
        priority if batch.kept is None else priority[batch.kept],
    ]
    if not weight.all():  # An event of no weight must leave no trace, in the edges least of all.
        sample = [array[weight != 0] for array in sample]
    limits = np.empty((2, 0)) if is_sparse(batch.values) else extremes(sample[0])
    return _Findings(Tally(sums, groups.index), limits, *sample)


def _merge(rule: _SampleRule, left: _Findings, right: _Findings) -> _Findings:
    _, left_places, right_places = merge_indexes(left.tally.groups, right.tally.groups)
    if is_sparse(left.values):
        from scipy.sparse import vstack
    else:
        vstack = np.vstack
    both = np.array([left.extremes, right.extremes])
    return _Findings(
        left.tally + right.tally,
        np.array([both[:, 0].min(axis=0), both[:, 1].max(axis=0)]),
        vstack([left.values, right.values]),
        np.concatenate([left_places[left.codes], right_places[right.codes]]),
        np.concatenate([left.weight, right.weight]),
        np.concatenate([left.priority, right.priority]),
    ).thinned(rule)


def _checked_classes(tally: Tally) -> NDArray[Any]:
    if tally.groups is None or not len(tally.groups):
        raise ValueError("The reference holds no events. Pass some labelled events to fit.")
    for label, weight, mass in zip(tally.groups, tally["weight"], tally["mass"], strict=True):
        if weight <= 1e-12 * mass:
            raise ValueError(
                f"Class {label!r} has a total weight of {weight:g} in the reference, so it has no "
                "distribution. Give it events of positive weight, or remove it."
            )
    classes = tally.groups.to_numpy()
    return classes.astype(str) if tally.groups.inferred_type == "string" else classes
