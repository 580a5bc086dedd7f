"""What all representations share: fitting, weights, groups, Dask and errors."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from dquant.checks import is_sparse
from dquant.events.batch import Intake
from dquant.events.groups import Groups
from dquant.events.inputs import Events, as_events, as_reference
from dquant.events.schema import FEATURES, LABEL, POSTERIORS
from dquant.events.tally import Tally
from dquant.kernels.rows import group_sums, require_finite, zero_sums
from dquant.matching.identifiability import ALIKE_EVENTS, alike_classes, dependent_classes
from dquant.matching.losses import Loss
from dquant.matching.solve import View
from dquant.representations.reference import N_FOLDS, Reference, read_reference
from dquant.representations.summation import Precomputed, Scorer, Summation
from dquant.representations.survey import Survey, survey_reference
from dquant.representations.tallying import tally_events

EMPTY_SAMPLE = "The sample is empty: it needs events of positive total weight."
PRODUCTS_UP_TO = 8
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
    _linear: Any = None  # A matrix from mean sums to descriptor, if the two differ.
    _takes_posteriors = False
    _needs_all_events: Any = False
    _mergeable: Any = True
    _sums_contributions = True  # Whether `_sums` goes through `_contributions`.

    def embed(self, X: NDArray[np.float64]) -> NDArray[Any]:
        """Each event's contribution: (n, n_features) finite values in, (n, length) out.

        A row of the result must depend on that row of `X` alone.
        """
        if type(self)._contributions is BaseRepresentation._contributions:
            raise NotImplementedError(f"{type(self).__name__} must define embed(X).")
        return self._describe(self._contributions(X).astype(np.float64))

    def prepare(self, reference: Survey) -> None:
        """Learn whatever `embed` needs. It is frozen from then on."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Describe each class of the reference; `y` defaults to a Dataset's `label`."""
        events = as_reference(X, POSTERIORS if self._takes_posteriors else None, y, sample_weight)
        require_dense(events)
        survey = survey_reference(events, self.nan_policy, keep_all=self._needs_all_events)
        self._fit(events, Intake.of(events, self.nan_policy), None, survey)
        self.variable_ = events.name
        return self

    def transform(self, X: Any, sample_weight: Any = None) -> NDArray[np.float64]:
        """The descriptor of a sample."""
        if not hasattr(self, "class_tally_"):
            raise NotFittedError(f"Call fit on this {type(self).__name__} first.")
        events = as_events(X, self.variable_, sample_weight, columns=self.columns_)
        require_dense(events)
        shape: Any = {"columns": self.columns_, "width": self.n_features_in_}
        intake = Intake.of(events, self.nan_policy, posteriors=self._checked, **shape)
        summation = Summation(intake, Precomputed() if self._checked else None, self)
        [tally] = tally_events([(summation, events)], type(self).__name__)
        if not tally["weight"][0] > 0:
            raise ValueError(EMPTY_SAMPLE)
        return self._descriptors(tally)[0]

    def _fit(
        self, events: Events, intake: Intake, scorer: Scorer | None, survey: Survey
    ) -> Reference:
        """`survey` holds what `intake` and `scorer` make of `events`."""
        self.__dict__.pop("class_tally_", None)  # A failed fit must not leave half of an old one.
        self.classes_, self.columns_ = survey.classes, survey.columns
        self.n_features_in_ = survey.values.shape[1]
        self.variable_ = POSTERIORS if survey.posteriors else FEATURES
        self._linear, self._checked = None, survey.posteriors
        self.prepare(survey)
        self.n_sums_ = self._count_sums(survey)
        if not self._mergeable:
            return Reference.of_sample(survey, survey.values)
        if survey.complete:  # No need to read or score the reference again.
            events = Events.keyed(events.name, survey.values, survey.weight, LABEL, survey.codes)
            intake, scorer = Intake.of(events, "raise"), None
            survey = replace(survey, classes=np.arange(len(survey.classes)))
        reference = read_reference(Summation(intake, scorer, self, squares=True), events, survey)
        assert reference.folds is not None
        sums = reference.folds.sums
        tally = Tally(
            {name: a.reshape(-1, N_FOLDS, *a.shape[1:]).sum(axis=1) for name, a in sums.items()}
        )
        class_means = tally["total"] / tally["weight"][:, None]
        self._settle(class_means)
        self.templates_ = self._templates(class_means)
        self.class_tally_ = tally
        return reference

    @property
    def class_representations_(self) -> Any:
        return self.templates_

    def _descriptors(self, tally: Tally) -> NDArray[np.float64]:
        return self._describe(tally["total"] / tally["weight"][:, None])

    # Built-in representations replace the methods below with faster or more compact equals.

    @property
    def _room(self) -> int:
        """How many numbers `_sums` holds for each group."""
        return self.n_sums_

    def _count_sums(self, reference: Survey) -> int:
        return self._contributions(reference.values[:2]).shape[1]

    def _sums(
        self, values: NDArray[Any], weights: NDArray[Any] | None, groups: Groups
    ) -> NDArray[Any]:
        """Sums as (weighting, group, entry). Raises `RejectedValues` unless `values` are finite."""
        if not self._checked:
            require_finite(values)
        sums = zero_sums(weights, len(groups), self.n_sums_)
        step = max(TILE_VALUES // max(self.n_sums_, values.shape[1]), 128)
        for first in range(0, len(values), step):
            rows = slice(first, first + step)
            contributions = self._contributions(values[rows])
            if contributions.shape[1] != self.n_sums_:
                raise ValueError(f"{type(self).__name__}.embed must return rows of one length.")
            group_sums(
                contributions,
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

    def _with_products(self) -> "BaseRepresentation | None":
        """A twin whose sums go on with the products of pairs of contributions, if they are few.

        A short descriptor says too little about how weights vary with events to do without them.
        """
        n = self.n_sums_
        if n > PRODUCTS_UP_TO or not self._sums_contributions:
            return None

        def extended(values: NDArray[Any]) -> NDArray[Any]:
            own = self._contributions(values).astype(np.float64)
            return np.hstack([own, np.repeat(own, n, axis=1) * np.tile(own, n)])

        twin = copy(self)
        twin.__dict__.update(n_sums_=n + n * n, _contributions=extended)
        return twin

    def _describe(self, means: NDArray[np.float64]) -> NDArray[np.float64]:
        """Descriptors from mean sums. The map is affine, so that it commutes with mixing."""
        return means if self._linear is None else (self._linear @ means.T).T

    def _settle(self, class_means: NDArray[np.float64]) -> None:
        """Fix `_linear`, where it depends on the whole reference."""

    def _templates(self, class_means: NDArray[np.float64]) -> NDArray[np.float64]:
        """What the loss mixes."""
        return self._describe(class_means)

    def _confounded(self, reference: Survey) -> NDArray[np.bool_]:
        """The classes that it cannot tell apart."""
        confounded, sizes = dependent_classes(self.templates_), self.class_tally_.effective_sizes
        if np.count_nonzero(sizes >= ALIKE_EVENTS) > 1:
            confounded |= alike_classes(self.templates_, self._entry_variances(reference), sizes)
        return confounded

    def _entry_variances(self, reference: Survey) -> NDArray[np.float64]:
        """Roughly how much each entry of the descriptor varies among the events of each class."""
        first = reference.first_of_each(200)
        rows = (first[reference.codes[first] == k] for k in range(len(self.classes_)))
        return np.array(
            [self._describe(self._contributions(reference.values[r])).var(0) for r in rows]
        )

    def _design(self, values: NDArray[Any]) -> Any:
        """`_contributions`, or near enough for variances, and perhaps sparse."""
        return self._contributions(values)

    def _probes(self, class_means: NDArray[np.float64]) -> tuple[Any, int]:
        """A matrix from sums to summaries that can show a poor fit, and how many to keep."""
        return eye_array(self.n_sums_, format="csr"), len(class_means) + 15

    def _bin_variances(self, tally: Tally) -> NDArray[np.float64]:
        raise ValueError(f'The "template" loss needs a histogram, not a {type(self).__name__}.')

    def _held_out(self, reference: Reference) -> Reference:
        return reference

    def _strays(self, means: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """The share of each group that is out of range, or that no class supports."""
        return dict.fromkeys(("n_out_of_range", "n_unsupported"), np.full(len(means), np.nan))

    def _own_loss(self, loss: Loss) -> Loss:
        return loss

    def _for_loss(self, loss: Loss) -> "BaseRepresentation":
        return self

    @property
    def _views(self) -> list[View]:
        return [View.whole(self.templates_.shape[1])]

    def _contributions(self, values: NDArray[Any]) -> NDArray[Any]:
        """What each event adds to the sums."""
        # A copy, so that a subclass that works in place cannot change the user's events.
        result = np.asarray(self.embed(values.astype(np.float64)), np.float64)
        if result.ndim != 2 or len(result) != len(values):
            raise ValueError(
                f"{type(self).__name__}.embed must return a row for each event; "
                f"for {len(values)} events its shape was {result.shape}."
            )
        return result


def one_hot(places: NDArray[np.intp], width: int) -> csr_array:
    """A row for each row of `places`, with ones at those places."""
    starts = np.arange(0, places.size + 1, places.shape[1])
    return csr_array((np.ones(places.size), places.ravel(), starts), shape=(len(places), width))


def require_dense(events: Events) -> None:
    if is_sparse(events.values):
        raise TypeError(
            "Only a classifier takes a sparse matrix. Use a method that has an estimator, "
            "or convert the matrix with .toarray()."
        )
