"""What all representations share: fitting, weights, groups, Dask and errors."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from dquant.events.batch import Intake
from dquant.events.groups import Groups
from dquant.events.inputs import Events, as_events, as_reference
from dquant.events.schema import LABEL
from dquant.events.tally import Tally
from dquant.kernels.rows import group_sums, require_finite
from dquant.matching.solve import View
from dquant.representations.summation import Scorer, Summation, tally_events
from dquant.representations.survey import Survey, survey_reference

TILE_VALUES = 2**17  # Contributions held at a time: about a core's own cache.


class BaseRepresentation(BaseEstimator):
    """Describes a sample by the weighted mean of what its events contribute.

    A subclass defines `embed`, and `prepare` if it learns anything from the reference.

    Attributes
    ----------
    classes_
        The reference's labels, sorted.
    class_representations_
        The descriptor of each class.
    """

    nan_policy = "raise"
    block_events_: int | None = None  # Slow representations ask for short blocks, to use all cores.

    def embed(self, X: NDArray[np.float64]) -> NDArray[Any]:
        """Each event's contribution: (n, n_features) finite values in, (n, length) out.

        A row of the result must depend on that row of `X` alone.
        """
        raise NotImplementedError(f"{type(self).__name__} must define embed(X).")

    def prepare(self, reference: Survey) -> None:
        """Learn whatever `embed` needs. It is frozen from then on."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Describe each class of the reference; `y` defaults to a Dataset's `label`."""
        events = as_reference(X, None, y, sample_weight)
        require_dense(events)
        self._fit(events, survey_reference(events, self.nan_policy), None, self.nan_policy)
        self.variable_ = events.name
        return self

    def transform(self, X: Any, sample_weight: Any = None) -> NDArray[np.float64]:
        """The descriptor of a sample."""
        if not hasattr(self, "class_tally_"):
            raise NotFittedError(f"Call fit on this {type(self).__name__} first.")
        events = as_events(X, self.variable_, sample_weight, columns=self.columns_)
        require_dense(events)
        intake = Intake.of(
            events, self.nan_policy, columns=self.columns_, width=self.n_features_in_
        )
        [tally] = tally_events([(Summation(intake, None, self), events)], type(self).__name__)
        if not tally["weight"][0] > 0:
            raise ValueError("The sample is empty: it needs events of positive total weight.")
        return self._descriptors(tally)[0]

    def _fit(
        self,
        events: Events,
        survey: Survey,
        scorer: Scorer | None,
        nan_policy: str,
        columns: NDArray[Any] | None = None,
    ) -> None:
        """`survey` holds what `scorer` makes of `events`, whose columns it wants as `columns`."""
        self.__dict__.pop("class_tally_", None)  # A failed fit must not leave half of an old one.
        self.classes_, self.columns_ = survey.classes, survey.columns
        self.n_features_in_ = survey.values.shape[1]
        self.variable_ = "posteriors" if survey.posteriors else "features"
        self.prepare(survey)
        self.n_sums_ = self._count_sums(survey)
        if survey.complete:  # No need to read or score the reference again.
            keys = {LABEL: survey.codes}
            events, scorer = Events(events.name, survey.values, None, survey.weight, keys), None
        checked = survey.posteriors and events.name == "posteriors"
        intake = Intake.of(events, nan_policy, columns=columns, posteriors=checked)
        summation = Summation(intake, scorer, self, squares=True)
        [tally] = tally_events([(summation, events)], f"fit-{type(self).__name__}")
        self.templates_ = self._descriptors(tally)
        self.class_tally_ = tally

    @property
    def class_representations_(self) -> Any:
        return self.templates_

    def _descriptors(self, tally: Tally) -> NDArray[np.float64]:
        return self._describe(tally["total"] / tally["weight"][:, None])

    # Built-in representations replace the methods below with faster or more compact equals.

    def _count_sums(self, reference: Survey) -> int:
        return self._checked_embedding(reference.values[:2], None).shape[1]

    def _sums(
        self, values: NDArray[Any], weights: NDArray[Any] | None, groups: Groups
    ) -> NDArray[Any]:
        """Sums as (weighting, group, entry). Raises `RejectedValues` unless `values` are finite."""
        require_finite(values)
        sums = np.zeros((1 if weights is None else len(weights), len(groups), self.n_sums_))
        step = max(TILE_VALUES // max(self.n_sums_, values.shape[1]), 64)
        for first in range(0, len(values), step):
            rows = slice(first, first + step)
            group_sums(
                self._checked_embedding(values[rows], self.n_sums_),
                None if weights is None else weights[:, rows],
                None if groups.codes is None else groups.codes[rows],
                len(groups),
                out=sums,
            )
        if not np.isfinite(sums).all():
            raise ValueError(
                f"{type(self).__name__} gave NaN or infinity for finite events. Check that it is "
                "defined for all of them, or rescale the features."
            )
        return sums

    def _describe(self, means: NDArray[np.float64]) -> NDArray[np.float64]:
        """Descriptors from mean sums. The map is affine, so that it commutes with mixing."""
        return means

    @property
    def _views(self) -> list[View]:
        return [View.whole(self.templates_.shape[1])]

    def _checked_embedding(self, values: NDArray[Any], length: int | None) -> NDArray[np.float64]:
        # A copy, so that a subclass that works in place cannot change the user's events.
        result = np.asarray(self.embed(values.astype(np.float64)), np.float64)
        if result.ndim != 2 or result.shape != (len(values), length or result.shape[1]):
            raise ValueError(
                f"{type(self).__name__}.embed must return one row of fixed length for each event; "
                f"for {len(values)} events its shape was {result.shape}."
            )
        return result


def require_dense(events: Events) -> None:
    if hasattr(events.values, "nnz"):
        raise TypeError(
            "Only a classifier takes a sparse matrix. Use a method that has an estimator, "
            "or convert the matrix with .toarray()."
        )
