"""Mean posteriors, and frequencies of predicted classes."""

from typing import Any

from numpy.typing import NDArray

from dquant.checks import check_choice
from dquant.events.batch import with_complement
from dquant.kernels.votes import votes
from dquant.representations.base import BaseRepresentation
from dquant.representations.survey import Survey


class PredictionRepresentation(BaseRepresentation):
    """A classifier's output, averaged over a sample.

    Parameters
    ----------
    method
        "soft": the mean posterior. "hard": how often each class has the largest posterior.
        "prior": how often each posterior is at least that class's prior.
    nan_policy
        "raise", or "omit" to skip events that hold NaN or infinity.
    """

    _takes_posteriors = True

    def __init__(self, method: str = "soft", nan_policy: str = "raise") -> None:
        self.method = method
        self.nan_policy = nan_policy

    def prepare(self, reference: Survey) -> None:
        check_choice("method", self.method, ("soft", "hard", "prior"))
        # The margin keeps a posterior that equals its prior from depending on rounding.
        self._thresholds = reference.priors - 1e-12 if self.method == "prior" else None
        width = max(reference.values.shape[1], 2)
        if self.method == "prior" and width != len(reference.priors):
            raise ValueError(f"Expected a posterior for each class; received {width} columns.")

    def _contributions(self, values: NDArray[Any]) -> NDArray[Any]:
        values = with_complement(values)
        return values if self.method == "soft" else votes(values, self._thresholds)


class SoftPredictionRepresentation(PredictionRepresentation):
    """The mean posterior."""

    method = "soft"

    def __init__(self, nan_policy: str = "raise") -> None:
        self.nan_policy = nan_policy


class HardPredictionRepresentation(PredictionRepresentation):
    """How often each class has the largest posterior."""

    method = "hard"

    def __init__(self, nan_policy: str = "raise") -> None:
        self.nan_policy = nan_policy
