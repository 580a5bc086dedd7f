"""The one quantifier, of which every named method is a preset."""

from typing import Any, Self

import xarray as xr
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from dquant.checks import check_integer, listing
from dquant.display import Facts, as_html, as_text
from dquant.events.inputs import Events, as_reference, is_plain
from dquant.events.schema import FEATURES, LABEL, POSTERIORS
from dquant.events.tally import Tally
from dquant.matching.registry import as_loss
from dquant.mixture.estimation import Request
from dquant.mixture.fitted import Fitted, fingerprint
from dquant.mixture.frontend import Frontend
from dquant.mixture.result import Answers, labelled
from dquant.mixture.solution import Matcher
from dquant.mixture.training import linear_classifier
from dquant.representations.base import BaseRepresentation, require_dense
from dquant.representations.survey import Survey, survey_reference
from dquant.uncertainty.intervals import normal_quantile
from dquant.urls import PathLike

Recipe = tuple[BaseRepresentation, Any]


class Quantifier(BaseEstimator):
    """Finds the mixture of the reference classes whose descriptor best matches a sample's.

    Events may be NumPy, pandas, Dask or xarray objects, in every method. Once it is fitted they
    may also be a path, whose columns are picked by the names of the reference's. `where` selects
    events: a cut such as "pt > 20 and abs(eta) < 2.4", or a mask.

    Parameters
    ----------
    representation
        What describes a sample. It is cloned.
    loss
        A name from `dquant.matching.registry.LOSSES`, or a function of (mixture, target).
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

    def _recipe(self) -> Recipe:
        """A new representation and the loss. This is all that a preset defines."""
        if not isinstance(self.representation, BaseRepresentation):
            raise TypeError(f"Expected a BaseRepresentation; received {self.representation!r}.")
        return clone(self.representation), self.loss

    def _uses_posteriors(self) -> bool:
        needed = getattr(getattr(self, "representation", None), "_takes_posteriors", False)
        return self.estimator is not None or needed

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, where: Any = None) -> Self:
        """Learn the classes from a labelled reference; `y` defaults to a Dataset's `label`."""
        self.__dict__.pop("fingerprint_", None)  # A failed fit must not leave half of an old one.
        representation, loss = self._recipe()
        loss = as_loss(loss)
        representation = representation._for_loss(loss)
        given = is_precomputed(self.estimator)
        events = as_reference(X, POSTERIORS if given else FEATURES, y, sample_weight, where)
        if given or not self._uses_posteriors():
            require_dense(events)
        survey = self._survey(events)
        self.classes_, self._frontend = survey.classes, self._fit_frontend(survey, loss.adjusts)
        self.n_features_in_ = self._frontend.width
        if representation._needs_all_events and not survey.complete:
            survey = self._survey(events, keep_all=True)
        intake = self._frontend.intake(events, self.nan_policy)
        self._frontend = self._frontend.with_support(survey, intake)
        survey = self._frontend.apply(survey, intake)
        reference = representation._fit(events, intake, self._frontend.scorer, survey)
        # A cut on the class alone shapes no class.
        label = events.others[events.keys[LABEL].slot]
        shaping = isinstance(where, str) and any(a is not label for a in events.others.values())
        self.representation_, self._cut = representation, where if shaping else None
        self._matcher = Matcher.of(representation, loss, survey, reference)
        self.fingerprint_ = fingerprint(self._frontend, representation, survey)
        return self

    def predict(
        self, X: Any, sample_weight: Any = None, *, by: Any = None, where: Any = None
    ) -> Any:
        """The fraction of each class, in the order of `classes_`.

        NumPy or pandas input gives an ndarray, and other input a DataArray. With `by` (a
        variable's name, "time:day" for periods, several names or an array), it is always a
        DataArray, and a group that has no answer holds NaN.
        """
        return self._predict(Request(X, sample_weight, by, where, squares=False))

    @available_if(lambda self: self._uses_posteriors())
    def aggregate(
        self, posteriors: Any, sample_weight: Any = None, *, by: Any = None, where: Any = None
    ) -> Any:
        """As `predict`, from classifier output."""
        return self._predict(
            Request(posteriors, sample_weight, by, where, scored=True, squares=False)
        )

    def estimate(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        by: Any = None,
        where: Any = None,
        level: float = 0.95,
        state: PathLike | None = None,
    ) -> xr.Dataset:
        """Fractions with their errors and diagnostics, for the sample or for each group.

        `lower` and `upper` hold the population's fraction with probability `level`, allowing for
        the noise of the reference as well as the sample's. With a `state` folder, only events
        that no earlier call has counted are read; the result still covers all.
        """
        return Request(X, sample_weight, by, where, state).estimates([fitted(self)], level)[0]

    def tally(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        by: Any = None,
        where: Any = None,
        state: PathLike | None = None,
    ) -> Tally:
        """The raw sums of one pass. Tallies merge with `+`, and `solve` turns one into a result."""
        return Request(X, sample_weight, by, where, state).tallies([fitted(self)])[0]

    def save(self, path: PathLike) -> None:
        """Store the fitted quantifier in one file, without pickle, for `dq.load`."""
        from dquant.mixture.persistence import save_quantifier

        fitted(self)
        save_quantifier(self, path)

    def solve(self, tally: Tally, *, level: float = 0.95) -> xr.Dataset:
        """The result of `estimate`, from a tally and without reading events."""
        z, own, answers = normal_quantile(level), fitted(self), Answers()
        answers.add(tally, own.matcher.full_estimates(own.match(tally), z))
        return own.result(answers)

    def difference(
        self,
        X: Any,
        first: Any,
        second: Any,
        sample_weight: Any = None,
        *,
        by: Any = None,
        where: Any = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """The fractions of group `first` less those of `second`, with `stderr` and an interval.

        `X` is a grouped tally, or events to group `by`. Groups share the reference, whose noise
        mostly cancels here; combining their own intervals would overstate the error.
        """
        z, own = normal_quantile(level), fitted(self)
        request = Request(X, sample_weight, by, where)
        if isinstance(X, Tally) or own.has_tally:
            tally = X if isinstance(X, Tally) else request.tallies([own])[0]
            matched = own.match(tally.select(tally.positions([first, second])))
        else:
            [(_, matched)] = request.matches([own])
        pair = matched.counts.positions([first, second])
        for status in own.matcher.point_estimates(matched)["status"][pair]:
            own.require_answer(status)
        if not own.matcher.loss.adjusts:
            raise ValueError(f"{own.name} gives no intervals. Use an adjusting method.")
        model = own.matcher.error_model
        found = model.difference(matched.counts, matched.solved, matched.sums_at, pair, z)
        return labelled({name: values[None] for name, values in found.items()}, None, self.classes_)

    def _survey(self, events: Events, *, keep_all: bool = False) -> Survey:
        size = None if self.max_train is None else check_integer("max_train", self.max_train, 2)
        survey = survey_reference(
            events,
            self.nan_policy,
            seed=check_integer("random_state", self.random_state or 0, 0),
            sample_events=size,
            posteriors=is_precomputed(self.estimator),
            keep_all=keep_all,
        )
        if len(survey.classes) < 2:
            raise ValueError(
                f"The reference holds only the class {listing(survey.classes)}. "
                "Add events of at least one other class."
            )
        return survey

    def _fit_frontend(self, survey: Survey, adjusts: bool) -> Frontend:
        if not self._uses_posteriors():
            return Frontend.for_features(survey)
        if is_precomputed(self.estimator):
            return Frontend.for_posteriors(survey.classes)
        default = self.estimator is None or self.estimator == "default"
        estimator = self._default_classifier(survey) if default else self.estimator
        return Frontend.for_classifier(
            estimator,
            survey,
            self.cv,
            self.random_state or 0,
            built_in=default,
            within_classes=adjusts,
        )

    def _default_classifier(self, reference: Survey) -> Any:
        return linear_classifier(reference)

    def _predict(self, request: Request) -> Any:
        own, answers = fitted(self), Answers()
        for _, matched in request.matches([own]):
            answers.add(matched.counts, own.matcher.point_estimates(matched))
        solved, groups = answers.variables(), answers.groups()
        if groups is None:
            own.require_answer(solved["status"].item())
            if is_plain(request.X):
                return solved["fraction"][0]
        return labelled({"fraction": solved["fraction"]}, groups, self.classes_)["fraction"]

    def __str__(self) -> str:
        return as_text(" ".join(repr(self).split()), self._facts())

    def _repr_html_(self) -> str:
        return as_html(" ".join(repr(self).split()), self._facts())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": str(self), "text/html": self._repr_html_()}

    def _facts(self) -> Facts:
        return fitted(self).facts() if self.__sklearn_is_fitted__() else iter(())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fingerprint_")


class ClassifierQuantifier(Quantifier):
    """A preset that works on posteriors, for which `estimator=None` is the default classifier."""

    def __init__(
        self,
        estimator: Any = None,
        *,
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _uses_posteriors(self) -> bool:
        return True


def fitted(quantifier: Quantifier) -> Fitted:
    """What `fit` made of the quantifier."""
    name = type(quantifier).__name__
    if not isinstance(quantifier, Quantifier):
        raise TypeError(f"Expected a fitted quantifier; received {name}.")
    if not quantifier.__sklearn_is_fitted__():
        raise NotFittedError(f"Call fit on this {name} first.")
    parts = quantifier._frontend, quantifier._matcher, quantifier._cut, quantifier.fingerprint_
    return Fitted(name, *parts, quantifier.nan_policy)


def is_precomputed(estimator: Any) -> bool:
    return isinstance(estimator, str) and estimator == "precomputed"
