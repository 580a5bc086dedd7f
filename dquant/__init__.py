"""Class fractions of huge, unlabelled event datasets."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Names load on first use: scikit-learn, numba, Dask and zarr each take a large part of a second.
_EXPORTS = {
    "engine": ["ExecutionConfig", "show_progress"],
    "clusters": ["local_cluster", "start_cluster"],
    "diagnostics": ["PosteriorCalibrator", "binned_closure_report"],
    "evaluation": ["QuantifierSearch", "evaluate"],
    "events.tally": ["Tally"],
    "mixture": [
        "AutoQuantifier",
        "CC",
        "DyS",
        "EDx",
        "EDy",
        "EMQ",
        "FM",
        "GACC",
        "GHDx",
        "GHDy",
        "GKDEyML",
        "GPACC",
        "HDx",
        "HDy",
        "KDEyCS",
        "KDEyHD",
        "KDEyML",
        "MMD_RKHS",
        "PCC",
        "Quantifier",
        "TemplateFit",
        "estimate",
    ],
    "mixture.persistence": ["load"],
    "ratios": [
        "IntensityParameterization",
        "MixtureParameterization",
        "RatioClosureReport",
        "mixture_scores_from_ratios",
        "ratio_closure_report",
        "ratios_from_posteriors",
        "scores_from_components",
    ],
    "representations": [
        "BaseRepresentation",
        "DistanceRepresentation",
        "HardPredictionRepresentation",
        "HistogramRepresentation",
        "KDERepresentation",
        "KernelMeanRepresentation",
        "PredictionRepresentation",
        "SoftPredictionRepresentation",
    ],
    "simulation": ["simulate"],
    "storage": ["ingest", "open_events", "write_events"],
    "tidy": ["to_table"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBPACKAGES = [
    "diagnostics",
    "evaluation",
    "mixture",
    "plots",
    "ratios",
    "representations",
    "testing",
]

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"dquant.{name}")
    if name not in _HOME:
        raise AttributeError(f"module 'dquant' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"dquant.{_HOME[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
