"""Choosing a quantifier's parameters by its error on held-out samples."""

from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid, train_test_split

from dquant.checks import check_choice
from dquant.evaluation.runs import evaluate
from dquant.events.inputs import as_reference
from dquant.events.schema import EVENT, FEATURES, LABEL, POSTERIORS
from dquant.mixture import Quantifier
from dquant.mixture.quantifier import is_precomputed


class QuantifierSearch(BaseEstimator):
    """Tries each setting in `param_grid`, then fits the best on the whole reference.

    Each setting is fitted on a stratified part of the reference and judged by its mean `error`
    (a variable of `evaluate`) on the same samples from the remaining `validation_share`.

    Attributes
    ----------
    best_params_, best_estimator_
        The best setting, and the quantifier fitted with it.
    results_
        A table of each setting's error; NaN if some sample had no answer.
    """

    def __init__(
        self,
        quantifier: Quantifier,
        param_grid: Any,
        *,
        error: str = "absolute_error",
        protocol: str = "uniform",
        n_samples: int = 250,
        sample_size: int = 500,
        validation_share: float = 0.4,
        seed: int = 0,
    ) -> None:
        self.quantifier = quantifier
        self.param_grid = param_grid
        self.error = error
        self.protocol = protocol
        self.n_samples = n_samples
        self.sample_size = sample_size
        self.validation_share = validation_share
        self.seed = seed

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        check_choice("error", self.error, ("absolute_error", "relative_error", "kl_divergence"))
        variable = POSTERIORS if is_precomputed(self.quantifier.estimator) else FEATURES
        events = as_reference(X, variable, y, sample_weight)
        labels = np.asarray(events.others[events.keys[LABEL].slot])
        split = train_test_split(
            np.arange(len(labels)),
            test_size=self.validation_share,
            stratify=labels,
            random_state=self.seed,
        )

        def part(rows: Any) -> tuple[Any, Any, Any]:
            values = events.values[rows]
            if events.columns is not None:
                values = xr.DataArray(values, {"column": events.columns}, (EVENT, "column"))
            return values, labels[rows], None if events.weight is None else events.weight[rows]

        training, validation = (part(np.sort(rows)) for rows in split)
        options = {
            name: getattr(self, name) for name in ("protocol", "n_samples", "sample_size", "seed")
        }
        settings = list(ParameterGrid(self.param_grid))
        fits = (self._with(each).fit(*training) for each in settings)
        errors = [evaluate(fit, *validation, **options)[self.error].values.mean() for fit in fits]
        if np.isnan(errors).all():
            raise ValueError("No setting gave an answer for every sample. Try another method.")
        self.results_ = pd.DataFrame(settings).assign(**{self.error: errors})
        self.best_params_ = settings[int(np.nanargmin(errors))]
        self.best_estimator_ = self._with(self.best_params_).fit(X, y, sample_weight)
        self.classes_ = self.best_estimator_.classes_
        return self

    def predict(self, X: Any, sample_weight: Any = None, *, by: Any = None) -> Any:
        return self.best_estimator_.predict(X, sample_weight, by=by)

    def _with(self, setting: dict[str, Any]) -> Quantifier:
        return clone(self.quantifier).set_params(**clone(setting, safe=False))
