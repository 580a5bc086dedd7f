"""Calibrating posteriors on labelled events."""

from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dquant.engine import map_blocks
from dquant.events.batch import Batch, Intake
from dquant.events.block import Block
from dquant.events.groups import Groups
from dquant.events.inputs import as_reference
from dquant.events.schema import POSTERIORS
from dquant.mixture.frontend import Frontend
from dquant.ratios.calibration import Calibration, fit_calibration
from dquant.ratios.operands import component_matrix
from dquant.representations.survey import survey_reference


class PosteriorCalibrator(BaseEstimator):
    """Fits one temperature, and a bias for each class, to posteriors of held-out events.

    Attributes
    ----------
    priors_
        Each class's share of the reference's weight. The result is calibrated under these, so
        they are the `class_priors` for `ratios_from_posteriors`.
    temperature_
        Above one for a classifier that was overconfident.
    """

    def fit(self, posteriors: Any, y: Any = None, sample_weight: Any = None) -> Self:
        events = as_reference(posteriors, POSTERIORS, y, sample_weight)
        survey = survey_reference(events, "raise", posteriors=True)
        self._frontend = Frontend.for_posteriors(survey.classes)
        survey = self._frontend.apply(survey, self._frontend.intake(events, "raise"))
        weight = survey.shares * survey.priors[survey.codes]
        self._calibration = fit_calibration(survey.values, survey.codes, weight, survey.n_distinct)
        self.classes_, self.temperature_ = survey.classes, 1 / self._calibration.sharpness
        self.priors_ = dict(zip(survey.classes.tolist(), survey.priors.tolist(), strict=True))
        return self

    def transform(self, posteriors: Any) -> Any:
        """Calibrated posteriors in the order of `classes_`, lazy and labelled if the input is."""
        check_is_fitted(self)
        events, like = component_matrix(posteriors, POSTERIORS)
        fill = partial(_fill, self._frontend.intake(events, "raise"), self._calibration)
        out = map_blocks(
            fill, events.values, width=len(self.classes_), dtype=float, label="calibrate"
        )
        if like is None:
            return out
        coords = like.coords.to_dataset().drop_dims(like.dims[1], errors="ignore").coords
        return xr.DataArray(out, {**coords, like.dims[1]: self.classes_}, like.dims, POSTERIORS)


def _fill(
    intake: Intake, calibration: Calibration, rows: Any, start: int, out: NDArray[np.float64]
) -> None:
    out[:] = calibration.apply(
        intake.feed(Batch.posteriors, Block(start, {intake.name: rows}), Groups())
    )
