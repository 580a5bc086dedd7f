"""Methods on a classifier's predictions. `Quantifier` documents the parameters that they share."""

from typing import Any

from dquant.mixture.quantifier import ClassifierQuantifier, Recipe
from dquant.representations import PredictionRepresentation
from dquant.representations.likelihood import RatioLikelihood


class _Counting(ClassifierQuantifier):
    _method: str
    _loss = "least_squares"

    def _recipe(self) -> Recipe:
        return PredictionRepresentation(self._method), self._loss


class CC(_Counting):
    """Classify and count: a baseline, biased unless the classifier is perfect."""

    _method, _loss = "hard", "unadjusted"


class PCC(_Counting):
    """The mean posterior, with no adjustment: a baseline, biased toward the training priors."""

    _method, _loss = "soft", "unadjusted"


class GACC(_Counting):
    """Least squares on the frequencies of the predicted classes."""

    _method = "hard"


class GPACC(_Counting):
    """Least squares on the mean posterior."""

    _method = "soft"


class FM(_Counting):
    """Friedman's method: least squares on how often each posterior reaches its prior."""

    _method = "prior"


class EMQ(ClassifierQuantifier):
    """Maximum likelihood on the density ratios `posterior / prior`.

    It is only as good as the posteriors are calibrated. `calibration="bcts"` first fits a
    temperature and a bias for each class on the reference; `None` trusts the posteriors to be
    calibrated under the reference's class shares. `exact=True` uses no grid.
    """

    def __init__(
        self,
        estimator: Any = None,
        calibration: str | None = "bcts",
        *,
        exact: bool = False,
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self.calibration = calibration
        self.exact = exact
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _recipe(self) -> Recipe:
        return RatioLikelihood(self.calibration, self.exact), "likelihood"
