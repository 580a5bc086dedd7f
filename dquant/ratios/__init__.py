"""Posteriors to density ratios, ratios to scores, and the check that ratios close."""

from dquant.engine import ExecutionConfig
from dquant.ratios.closure import RatioClosureReport, ratio_closure_report
from dquant.ratios.maps import (
    mixture_scores_from_ratios,
    ratios_from_posteriors,
    scores_from_components,
)
from dquant.ratios.parameterizations import IntensityParameterization, MixtureParameterization

__all__ = [
    "ExecutionConfig",
    "IntensityParameterization",
    "MixtureParameterization",
    "RatioClosureReport",
    "mixture_scores_from_ratios",
    "ratio_closure_report",
    "ratios_from_posteriors",
    "scores_from_components",
]
