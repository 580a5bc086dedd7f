"""The second pass over a reference: its sums by class and fold, and events that show its noise."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dquant.engine import reduce_blocks
from dquant.events.batch import Batch
from dquant.events.block import Block
from dquant.events.groups import Groups, places_in
from dquant.events.inputs import Events
from dquant.events.tally import Tally
from dquant.kernels.hashing import hash_positions
from dquant.representations.summation import Summation, effort_of
from dquant.representations.survey import Survey

N_FOLDS = 5


@dataclass(frozen=True)
class Reference:
    """What error bars need from the reference.

    `folds` is a tally whose groups run over classes, and within each over folds. The other fields
    are a sample of events, as the representation sees them, in class order. Each stands for
    `weight` of the reference's weight, and for `weight_squared` of its squared weight.
    """

    folds: Tally | None
    values: NDArray[Any]
    codes: NDArray[np.intp]
    fold: NDArray[np.intp]
    weight: NDArray[np.float64]
    weight_squared: NDArray[np.float64]

    @classmethod
    def of_sample(cls, survey: Survey, values: NDArray[Any]) -> "Reference":
        """The survey's sample alone, with these values for its events."""
        order = np.argsort(survey.codes, kind="stable")
        weight = survey.full_weight[order]
        return cls(None, values[order], survey.codes[order], 0 * order, weight, weight**2)


def read_reference(summation: Summation, events: Events, survey: Survey) -> Reference:
    n_classes = len(survey.classes)
    reader = _Reader(
        summation,
        pd.Index(survey.classes),
        int(np.clip(16_000 // n_classes, 1000, 4000)),
        survey.posteriors,
    )
    folds, drawn = reduce_blocks(
        reader.block,
        reader.merge,
        events.arrays,
        label=f"fit-{type(summation.representation).__name__}",
        effort=effort_of([summation]),
    )
    chance = reader.chances(drawn)
    rows = np.flatnonzero(chance)
    rows = rows[np.lexsort((drawn.lot[rows], drawn.codes[rows]))]
    kept, stands_for = drawn.select(rows), 1 / chance[rows]
    weights = kept.weight * stands_for, kept.weight**2 * stands_for
    return Reference(folds, kept.values, kept.codes, kept.fold, *weights)


@dataclass(frozen=True)
class _Drawn:
    values: NDArray[Any]
    codes: NDArray[np.intp]
    fold: NDArray[np.intp]
    weight: NDArray[np.float64]
    lot: NDArray[np.float64]  # Uniform, from a hash of the event's position.
    importance: NDArray[np.float64]

    def select(self, rows: NDArray[np.intp]) -> "_Drawn":
        return _Drawn(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class _Reader:
    """Draws `size` events of each class evenly, and as many by importance.

    The error of a rare class comes from the few events of other classes that resemble it, which
    an even sample would miss. This is priority sampling (Duffield, Lund and Thorup, 2007).
    """

    summation: Summation
    classes: pd.Index
    size: int
    posteriors: bool

    def block(self, block: Block) -> tuple[Tally, _Drawn]:
        intake = self.summation.intake
        hashes = hash_positions(block.start, block.start + len(block), 1)
        return intake.feed(partial(self._batch, hashes), block, intake.groups(block))

    def merge(
        self, left: tuple[Tally, _Drawn], right: tuple[Tally, _Drawn]
    ) -> tuple[Tally, _Drawn]:
        pairs = zip(vars(left[1]).values(), vars(right[1]).values(), strict=True)
        return left[0] + right[0], self._thinned(_Drawn(*map(np.concatenate, pairs)))

    def chances(self, drawn: _Drawn, *, closed: bool = False) -> NDArray[np.float64]:
        """Each event's chance to be in the sample, or zero if it is not.

        The first event left out sets the threshold; `closed` keeps that one too, for later merges.
        """
        chance = np.zeros(len(drawn.codes))
        for code in range(len(self.classes)):
            rows = np.flatnonzero((drawn.codes == code) & (drawn.weight != 0))
            if len(rows) <= self.size:
                chance[rows] = 1
                continue
            lot, importance = drawn.lot[rows], drawn.importance[rows]
            priority = lot / importance
            even, keen = (np.partition(a, self.size)[self.size] for a in (lot, priority))
            below = np.less_equal if closed else np.less
            kept = below(lot, even) | below(priority, keen)
            chance[rows] = kept * np.clip(importance * keen, even, 1)
        return chance

    def _thinned(self, drawn: _Drawn) -> _Drawn:
        return drawn.select(np.flatnonzero(self.chances(drawn, closed=True)))

    def _batch(self, hashes: NDArray[np.uint64], batch: Batch) -> tuple[Tally, _Drawn]:
        values, groups = self.summation.values({}, batch), batch.groups
        hashes = hashes if batch.kept is None else hashes[batch.kept]
        places = groups.places(len(batch))
        codes = places_in(self.classes, groups.index)[places]
        fold = (hashes % np.uint64(N_FOLDS)).astype(np.intp)
        folds = Groups(pd.RangeIndex(len(self.classes) * N_FOLDS), codes * N_FOLDS + fold)
        by_fold = replace(batch, values=values, groups=folds, n_omitted=None)
        tally = self.summation.tally(by_fold, values)
        weight = batch.full_weight
        doubt = values[np.arange(len(batch)), codes].astype(float) + 1e-5 if self.posteriors else 1
        drawn = _Drawn(values, codes, fold, weight, hashes / 2.0**64, np.abs(weight) / doubt)
        return tally, self._thinned(drawn)
