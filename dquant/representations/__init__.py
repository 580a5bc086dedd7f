"""Representations: what one event contributes to the descriptor of a sample."""

from dquant.representations.base import BaseRepresentation
from dquant.representations.distance import DistanceRepresentation
from dquant.representations.histogram import HistogramRepresentation
from dquant.representations.kde import KDERepresentation
from dquant.representations.kernel_mean import KernelMeanRepresentation
from dquant.representations.prediction import (
    HardPredictionRepresentation,
    PredictionRepresentation,
    SoftPredictionRepresentation,
)
from dquant.representations.survey import Survey

__all__ = [
    "BaseRepresentation",
    "DistanceRepresentation",
    "HardPredictionRepresentation",
    "HistogramRepresentation",
    "KDERepresentation",
    "KernelMeanRepresentation",
    "PredictionRepresentation",
    "SoftPredictionRepresentation",
    "Survey",
]
