"""Finding where a classifier's posteriors are miscalibrated, and mending them."""

from dquant.diagnostics.binned_closure import binned_closure_report
from dquant.diagnostics.calibrator import PosteriorCalibrator

__all__ = ["PosteriorCalibrator", "binned_closure_report"]
