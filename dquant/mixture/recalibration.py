"""From any classifier's output to posteriors that are calibrated under equal priors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.kernels.hashing import fold_of
from dquant.mixture.perceptron import Perceptron
from dquant.mixture.scoring import Classifiers
from dquant.mixture.training import cross_fit
from dquant.ratios.calibration import Calibration, fit_calibration, log_posteriors
from dquant.representations.survey import Survey

FOLDS = 5
EVENTS_FOR_NETWORK = 200  # For each class, on average.
MOST_EVENTS = 50_000
EVIDENCE = 2.0  # Standard errors by which the network must beat a temperature on held-out events.


@dataclass(frozen=True)
class Recalibration:
    """A cross-fitted network on the log posteriors, if that proves better, then a temperature."""

    networks: Classifiers | None
    calibration: Calibration

    @classmethod
    def fit(cls, reference: Survey, *, flexible: bool) -> "Recalibration":
        """`reference` holds distinct events, so that repeats and weights train alike."""
        plain = _calibrated(reference)
        sample = reference.thinned(MOST_EVENTS)
        sizes = np.bincount(sample.codes)
        if not flexible or sizes.mean() < EVENTS_FOR_NETWORK or sizes.min() < 2 * FOLDS:
            return cls(None, plain)
        inputs = replace(sample, values=_network_inputs(sample.values), columns=None).rehashed()
        if not _network_helps(inputs, plain):
            return cls(None, plain)
        networks, _ = cross_fit(Perceptron((64,)), inputs, FOLDS, 0, built_in=True)
        return cls(networks, _calibrated(replace(inputs, values=networks.score(inputs.values))))

    def __call__(self, posteriors: NDArray[Any]) -> NDArray[np.float64]:
        if self.networks is not None:
            posteriors = self.networks.score(_network_inputs(posteriors))
        return self.calibration.apply(posteriors)


def _network_inputs(posteriors: NDArray[Any]) -> NDArray[np.float64]:
    """Rounded, because their hash picks a network and must not hang on a classifier's last bit."""
    logs = log_posteriors(posteriors, 1e-40)
    return np.ascontiguousarray(np.rint((logs - logs.mean(axis=0)) * 4096).T / 4096)


def _calibrated(reference: Survey) -> Calibration:
    weight = reference.shares
    return fit_calibration(reference.values, reference.codes, weight, len(weight))


def _network_helps(inputs: Survey, plain: Calibration) -> bool:
    """One network, tried on the fold that it did not see."""
    held = fold_of(inputs.hashes, FOLDS) == 0
    codes, weight = inputs.codes[held], np.abs(inputs.shares[held])
    if min(len(np.unique(each)) for each in (codes, inputs.codes[~held])) < len(inputs.classes):
        return False
    model = Perceptron((64,), 0).fit(inputs.values[~held], inputs.codes[~held], inputs.mass[~held])
    scored = model.predict_proba(inputs.values[held])
    ours = fit_calibration(scored, codes, weight, len(codes)).apply(scored)
    logs = inputs.values[held]
    theirs = plain.apply(np.exp(logs - logs.max(axis=1, keepdims=True)))
    # The Brier score, since a few overconfident events would swamp a comparison of log losses.
    truth = np.eye(len(inputs.classes))[codes]
    gain = ((theirs - truth) ** 2 - (ours - truth) ** 2).sum(axis=1)
    mean = np.average(gain, weights=weight)
    return bool(mean * weight.sum() > EVIDENCE * np.linalg.norm(weight * (gain - mean)))
