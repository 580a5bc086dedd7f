"""The template fit of particle physics."""

from typing import Any

from dquant.mixture.frontend import Frontend
from dquant.mixture.quantifier import ClassifierQuantifier, Recipe
from dquant.representations import Survey
from dquant.representations.class_bins import ClassBins


class TemplateFit(ClassifierQuantifier):
    """A binned Poisson likelihood that allows for finite, weighted templates.

    Posteriors are binned by their most probable class, then into `bins` equal shares by the
    confidence in it. A single feature with no `estimator` is binned itself, into `bins` equal
    widths over `range`, by default the reference's. `Quantifier` documents the rest.

    The likelihood counts a weight of two as one noisy event, not as two: unlike other methods,
    this one does not give the result of repeating the row.
    """

    def __init__(
        self,
        estimator: Any = None,
        bins: Any = 10,
        *,
        range: tuple[float, float] | None = None,
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self.bins = bins
        self.range = range
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _recipe(self) -> Recipe:
        if self.range is None:
            return ClassBins(self.bins, bin_edges="auto"), "template"
        return ClassBins(self.bins, self.range), "template"

    def _fit_frontend(self, survey: Survey, adjusts: bool) -> Frontend:
        if self.estimator is None and survey.values.shape[1] == 1:
            return Frontend.for_features(survey)
        if self.range is not None:
            raise ValueError("range is for a single feature with no estimator. Leave it out.")
        return super()._fit_frontend(survey, adjusts)
