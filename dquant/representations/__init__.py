"""Representations: what one event contributes to the descriptor of a sample."""

from dquant.representations.base import BaseRepresentation
from dquant.representations.histogram import HistogramRepresentation
from dquant.representations.survey import Survey

__all__ = ["BaseRepresentation", "HistogramRepresentation", "Survey"]
