"""What stands between a user's events and a representation: column matching, then scoring."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import listing
from dquant.events.batch import Intake, with_complement
from dquant.events.inputs import Events, as_events
from dquant.events.schema import FEATURES, POSTERIORS
from dquant.mixture.scoring import Classifiers
from dquant.mixture.training import cross_fit
from dquant.representations.base import require_dense
from dquant.representations.summation import Precomputed, support_keys
from dquant.representations.survey import Survey

MAX_SUPPORT = 1000


@dataclass(frozen=True)
class Frontend:
    """`variable` is what events must bring. Without a scorer, features pass as they are."""

    variable: str
    classes: NDArray[Any]
    columns: NDArray[Any] | None
    width: int
    scorer: Classifiers | Precomputed | None = None
    priors: NDArray[np.float64] | None = None  # Those that the scorer was trained under.
    support: NDArray[np.uint64] | None = None

    @classmethod
    def for_features(cls, reference: Survey) -> "Frontend":
        return cls(FEATURES, reference.classes, reference.columns, reference.values.shape[1])

    @classmethod
    def for_posteriors(cls, classes: NDArray[Any]) -> "Frontend":
        return cls(POSTERIORS, classes, classes, len(classes), Precomputed())

    @classmethod
    def for_classifier(
        cls, estimator: Any, reference: Survey, cv: int, seed: int, **options: bool
    ) -> "Frontend":
        from sklearn.frozen import FrozenEstimator

        if not hasattr(estimator, "predict_proba"):
            raise ValueError(
                'estimator must be a classifier with predict_proba, "precomputed" or None; '
                f"received {estimator!r}. CalibratedClassifierCV gives any classifier that method."
            )
        plain = cls.for_features(reference)
        if not isinstance(estimator, FrozenEstimator):
            scorer, priors = cross_fit(estimator, reference, cv, seed, **options)
            return replace(plain, scorer=scorer, priors=priors)
        trained_on = getattr(estimator, "n_features_in_", plain.width)
        if trained_on != plain.width:
            raise ValueError(
                f"The frozen classifier was trained on {trained_on} features, but the reference "
                f"has {plain.width}. Pass the same columns."
            )
        return replace(
            plain,
            scorer=Classifiers([estimator.estimator], reference.classes, seed),
            columns=getattr(estimator, "feature_names_in_", reference.columns),
        )

    def with_support(self, reference: Survey, intake: Intake) -> "Frontend":
        """Note the reference's values if they are few and all repeat: any other has no class."""
        few = reference.n_distinct <= min(MAX_SUPPORT, len(reference.codes) / 10)
        if not (reference.complete and few):
            return self
        keys = support_keys(intake.arranged(reference.values), intake)
        known, repeats = np.unique(keys, return_counts=True)
        return replace(self, support=known) if repeats.min() > 1 else self

    def events(self, X: Any, sample_weight: Any, by: Any, where: Any) -> Events:
        return as_events(X, self.variable, sample_weight, by, self.columns, where)

    def intake(self, events: Events, nan_policy: str) -> Intake:
        if not isinstance(self.scorer, Classifiers):
            require_dense(events)
        scored = self.variable == POSTERIORS
        columns = _class_columns(events, self.classes) if scored else self.columns
        return Intake.of(events, nan_policy, columns=columns, width=self.width, posteriors=scored)

    def apply(self, reference: Survey, intake: Intake) -> Survey:
        """The survey as the representation will see it."""
        if self.scorer is None:
            return reference
        scored = reference.scored(self.transform(reference.values, intake), self.priors)
        if isinstance(self.scorer, Classifiers):
            self.scorer.identify(reference, scored.values)
            return scored
        low, high = np.sort(self.transform(np.array([reference.low, reference.high]), intake), 0)
        return replace(scored if intake.order is None else scored.rehashed(), low=low, high=high)

    def transform(self, values: Any, intake: Intake) -> Any:
        """The same for values that are in memory and have been checked."""
        values = intake.arranged(values)
        if isinstance(self.scorer, Classifiers):
            return self.scorer.score(values)
        return values if self.scorer is None else with_complement(values)


def _class_columns(events: Events, classes: NDArray[Any]) -> NDArray[Any] | None:
    """The classes as these posteriors label them: a table's header spells 0 as "0"."""
    if events.columns is None:
        return classes
    spelled = classes.astype(str) if isinstance(events.columns[0], str) else classes
    if len(events.columns) == 1 and len(classes) == 2:
        if events.columns[0] == spelled[0]:
            raise ValueError(
                f"A lone column of posteriors must be the second class's, {listing(classes[1:])}; "
                "this one is labelled as the first's. Pass both columns."
            )
        return None
    return spelled
