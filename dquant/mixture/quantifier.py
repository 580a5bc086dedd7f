"""The one quantifier, of which every named method is a preset."""

from dataclasses import replace
from typing import Any, Self

import joblib
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metaestimators import available_if

from dquant.checks import check_integer, label_order, listing
from dquant.events.batch import Intake, with_complement
from dquant.events.inputs import Events, as_events, as_reference, is_plain
from dquant.events.schema import FEATURES, POSTERIORS
from dquant.events.tally import Tally
from dquant.matching.losses import as_loss
from dquant.matching.solve import confounded_classes
from dquant.mixture.result import labelled
from dquant.mixture.scoring import Classifiers, Precomputed
from dquant.mixture.solution import Matcher
from dquant.mixture.training import cross_fit, linear_classifier
from dquant.representations.base import BaseRepresentation, require_dense
from dquant.representations.summation import Summation, tally_events
from dquant.representations.survey import Survey, survey_reference

PRECOMPUTED, DEFAULT = "precomputed", "default"


class Quantifier(BaseEstimator):
    """Finds the mixture of the reference classes whose descriptor best matches a sample's.

    Events may be NumPy, pandas, Dask or xarray objects, in every method.

    Parameters
    ----------
    representation
        What describes a sample. It is cloned.
    loss
        A name from `dquant.matching.losses.LOSSES`, or a function of (mixture, target).
    estimator
        None to describe the features themselves. Otherwise the source of posteriors: a
        scikit-learn classifier (cloned and cross-fitted), a `FrozenEstimator` (used as it is),
        "precomputed" (the events hold them), or "default" (scaled logistic regression).
    cv
        Folds for cross-fitting.
    max_train
        About how many reference events the classifier trains on. The default is 200,000, and
        fewer for events of over 80 features. Templates always use the whole reference.
    random_state
        Seeds the training sample, the folds, and a classifier that has no seed of its own.
    nan_policy
        "raise", or "omit" to skip and count events that hold NaN or infinity.

    Attributes
    ----------
    classes_
        The reference's labels, sorted. Fractions come in this order.
    representation_
        The fitted representation.
    """

    # Presets that take no such parameter fall back on these.
    estimator: Any = None
    cv = 5
    max_train: int | None = None
    random_state = 0

    def __init__(
        self,
        representation: BaseRepresentation,
        loss: Any = "least_squares",
        estimator: Any = None,
        *,
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self.representation = representation
        self.loss = loss
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _store(
        self, estimator: Any, cv: int, max_train: int | None, random_state: int, nan_policy: str
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.max_train = max_train
        self.random_state = random_state
        self.nan_policy = nan_policy

    def _recipe(self, n_classes: int) -> tuple[BaseRepresentation, Any]:
        """A new representation and the loss. This is all that a preset defines."""
        if not isinstance(self.representation, BaseRepresentation):
            raise TypeError(f"Expected a BaseRepresentation; received {self.representation!r}.")
        return clone(self.representation), self.loss

    def _uses_posteriors(self) -> bool:
        return self.estimator is not None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the classes from a labelled reference; `y` defaults to a Dataset's `label`."""
        self.__dict__.pop("fingerprint_", None)  # A failed fit must not leave half of an old one.
        seed = check_integer(
            "random_state", 0 if self.random_state is None else self.random_state, 0
        )
        size = None if self.max_train is None else check_integer("max_train", self.max_train, 2)
        self.variable_ = POSTERIORS if _is(self.estimator, PRECOMPUTED) else FEATURES
        events = as_reference(X, self.variable_, y, sample_weight)
        if self.variable_ == POSTERIORS or not self._uses_posteriors():
            require_dense(events)
        survey = survey_reference(
            events,
            self.nan_policy,
            seed=seed,
            sample_events=size,
            posteriors=self.variable_ == POSTERIORS,
        )
        if len(survey.classes) < 2:
            raise ValueError(
                f"The reference holds only the class {listing(survey.classes)}. "
                "Add events of at least one other class."
            )
        self.classes_, self.columns_ = survey.classes, events.columns
        self.n_features_in_ = events.values.shape[1]
        representation, loss = self._recipe(len(self.classes_))
        loss = as_loss(loss)
        survey = self._fit_scorer(events, survey, seed)
        representation._fit(events, survey, self.scorer_, self.nan_policy, self.columns_)
        self.representation_ = representation
        self._matcher = Matcher(representation, loss, confounded_classes(representation.templates_))
        self.fingerprint_ = self._fingerprint(survey)
        return self

    def predict(self, X: Any, sample_weight: Any = None, *, by: Any = None) -> Any:
        """The fraction of each class, in the order of `classes_`.

        NumPy or pandas input gives an ndarray, and other input a DataArray. With `by` (a
        variable's name, several names or an array), it is always a DataArray, and a group that
        has no answer holds NaN.
        """
        return self._predict(self._job(X, sample_weight, by), is_plain(X))

    @available_if(lambda self: self._uses_posteriors())
    def aggregate(self, posteriors: Any, sample_weight: Any = None, *, by: Any = None) -> Any:
        """As `predict`, from classifier output."""
        job = self._job(posteriors, sample_weight, by, scored=True)
        return self._predict(job, is_plain(posteriors))

    def estimate(self, X: Any, sample_weight: Any = None, *, by: Any = None) -> xr.Dataset:
        """Fractions with their yields, counts and status, for the sample or for each group."""
        return self.solve(self.tally(X, sample_weight, by=by))

    def tally(self, X: Any, sample_weight: Any = None, *, by: Any = None) -> Tally:
        """The raw sums of one pass. Tallies merge with `+`, and `solve` turns one into a result."""
        [tally] = tally_events([self._job(X, sample_weight, by, squares=True)], type(self).__name__)
        return tally

    def solve(self, tally: Tally) -> xr.Dataset:
        """The result of `estimate`, from a tally and without reading events."""
        self._check_fitted()
        if not isinstance(tally, Tally):
            raise TypeError(f"solve takes a Tally; received {type(tally).__name__}. Use estimate.")
        if tally.fingerprint != self.fingerprint_:
            raise ValueError(
                "This tally comes from a differently fitted quantifier. Solve it with the one "
                "that made it, or tally the events again."
            )
        solved: dict[str, Any] = self._matcher.solve(tally)
        solved["yield"] = solved["fraction"] * tally["weight"][:, None]
        solved.update(n_events=tally["n_events"], n_omitted=tally["n_omitted"])
        result = labelled(solved, tally.groups, self.classes_)
        result.attrs["n_ungrouped"] = tally.n_ungrouped
        result.attrs["unidentifiable"] = self.classes_[self._matcher.confounded].tolist()
        return result

    def _fit_scorer(self, events: Events, survey: Survey, seed: int) -> Survey:
        """Set `scorer_` and `priors_`, and return the survey as the representation will see it."""
        self.scorer_: Any = None
        self.priors_ = survey.shares
        if not self._uses_posteriors():
            return survey
        if self.variable_ == POSTERIORS:
            self.scorer_, self.n_features_in_ = Precomputed(), len(self.classes_)
            self.columns_ = _class_columns(events, self.classes_)
            order = self._intake(events, scored=True).order
            values = with_complement(survey.values if order is None else survey.values[:, order])
            if events.values.shape[1] == 1 or order is not None:
                ends = np.array([survey.low, survey.high])
                low, high = np.sort(with_complement(ends) if order is None else ends[:, order], 0)
                survey = replace(survey, values=values, low=low, high=high)
            return replace(survey, columns=self.classes_, posteriors=True)
        estimator = self.estimator
        if estimator is None or _is(estimator, DEFAULT):
            estimator = linear_classifier(survey)
        if not hasattr(estimator, "predict_proba"):
            raise ValueError(
                'estimator must be a classifier with predict_proba, "precomputed" or None; '
                f"received {estimator!r}. CalibratedClassifierCV gives any classifier that method."
            )
        values = survey.values
        if isinstance(estimator, FrozenEstimator):
            self.scorer_ = Classifiers([estimator.estimator], self.classes_, seed)
            self.columns_ = getattr(estimator, "feature_names_in_", self.columns_)
            order = self._intake(events, scored=False).order
            values = values if order is None else values[:, order]
        else:
            self.scorer_, self.priors_ = cross_fit(estimator, survey, self.cv, seed)
        return survey.scored(self.scorer_.freeze(values))

    def _fingerprint(self, survey: Survey) -> str:
        """Whatever is frozen follows from these. Rounding lets a refit in other chunks agree."""
        fitted = self.representation_
        return joblib.hash(
            (
                type(fitted).__qualname__,
                repr(fitted.get_params()),
                [None if a is None else a.tolist() for a in (self.classes_, self.columns_)],
                survey.hashes[:1000].tobytes(),
                survey.low.tolist() + survey.high.tolist(),
                getattr(self.scorer_, "fingerprint", None),
                fitted.templates_.astype(np.float32).tobytes(),
            )
        )

    def _intake(self, events: Events, *, scored: bool) -> Intake:
        columns = _class_columns(events, self.classes_) if scored else self.columns_
        width = len(self.classes_) if scored else self.n_features_in_
        return Intake.of(events, self.nan_policy, columns=columns, width=width, posteriors=scored)

    def _job(
        self, X: Any, sample_weight: Any, by: Any, *, scored: bool = False, squares: bool = False
    ) -> tuple[Summation, Events]:
        self._check_fitted()
        scored = scored or self.variable_ == POSTERIORS
        events = as_events(X, POSTERIORS if scored else FEATURES, sample_weight, by, self.columns_)
        scorer = Precomputed() if scored else self.scorer_
        if not isinstance(scorer, Classifiers):
            require_dense(events)
        intake = self._intake(events, scored=scored)
        return Summation(intake, scorer, self.representation_, self.fingerprint_, squares), events

    def _predict(self, job: tuple[Summation, Events], plain: bool) -> Any:
        [tally] = tally_events([job], type(self).__name__)
        solved = self._matcher.solve(tally)
        if tally.groups is None:
            self._require_answer(str(solved["status"][0]))
            if plain:
                return solved["fraction"][0]
        return labelled({"fraction": solved["fraction"]}, tally.groups, self.classes_)["fraction"]

    def _require_answer(self, status: str) -> None:
        if status == "empty":
            raise ValueError("The sample is empty: it needs events of positive total weight.")
        if status == "unidentifiable":
            raise ValueError(
                f"The classes {listing(self.classes_[self._matcher.confounded])} are "
                "unidentifiable: this representation does not tell them apart. Merge them, or use "
                "a richer one. `estimate` still gives the fractions of the other classes."
            )
        if status == "not_converged":
            raise ValueError("The search for the fractions did not converge. Try another loss.")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"Call fit on this {type(self).__name__} first.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fingerprint_")


class ClassifierQuantifier(Quantifier):
    """A preset that works on posteriors, for which `estimator=None` is the default classifier."""

    def _uses_posteriors(self) -> bool:
        return True


def _is(estimator: Any, name: str) -> bool:
    return isinstance(estimator, str) and estimator == name


def _class_columns(events: Events, classes: NDArray[Any]) -> NDArray[Any] | None:
    """The classes as these posteriors label them: a table's header spells 0 as "0"."""
    if events.columns is None:
        return classes
    spelled = classes.astype(str) if isinstance(events.columns[0], str) else classes
    if len(events.columns) == 1 and len(classes) == 2:
        label_order(events.columns, spelled[1:], "Posteriors of one column, the second class's,")
        return None
    return spelled
