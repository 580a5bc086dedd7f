"""Bias-corrected temperature scaling of posteriors (Alexandari et al., ICML 2020)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.kernels.network import rescaled

SMALLEST_POSTERIOR = 1e-15  # Trees give exact zeros, which no temperature could mend.


@dataclass(frozen=True)
class Calibration:
    """softmax(sharpness * log(posterior) + bias), which is calibrated under `priors`."""

    sharpness: float
    bias: NDArray[np.float64]
    priors: NDArray[np.float64]

    def apply(self, posteriors: NDArray[Any]) -> NDArray[np.float64]:
        return rescaled(posteriors, SMALLEST_POSTERIOR, self.sharpness, self.bias)

    def log_odds(self, posteriors: NDArray[Any], reach: float) -> NDArray[np.float64]:
        """Against the last class. No posterior counts as less than exp(-reach) of the largest."""
        return rescaled(posteriors, SMALLEST_POSTERIOR, self.sharpness, self.bias, reach)


def log_posteriors(
    posteriors: NDArray[Any], floor: float = SMALLEST_POSTERIOR
) -> NDArray[np.float64]:
    """As (class, event), so that steps across classes are long vector loops."""
    logs = np.maximum(posteriors.T, floor, dtype=np.float64, order="C")
    return np.log(logs, out=logs)


def softmax_columns(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """In place."""
    logits -= logits.max(axis=0)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=0)
    return logits


def fit_calibration(
    posteriors: NDArray[Any], codes: NDArray[np.intp], weight: NDArray[Any] | None, n_events: int
) -> Calibration:
    """Maximum likelihood on held-out posteriors, by Newton's method.

    A prior of about one event's strength on the sharpness keeps separable classes from driving it
    to infinity. The biases are free, so the mean calibrated posterior equals the class shares.
    """
    n_classes, events = posteriors.shape[1], np.arange(len(codes))
    weight = np.ones(len(codes)) if weight is None else weight
    weight = weight / weight.sum()
    priors, logs = np.bincount(codes, weight, n_classes).astype(float), log_posteriors(posteriors)
    observed = np.append(logs[codes, events] @ weight, priors)

    def evaluate(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        fitted = softmax_columns(point[0] * logs + point[1:, None])
        log_loss = -np.log(np.maximum(fitted[codes, events], 1e-300)) @ weight
        return log_loss + (point[0] - 1) ** 2 / (2 * n_events), fitted

    point = np.append(1.0, np.zeros(n_classes))
    loss, fitted = evaluate(point)
    for _ in range(100):
        mean_log = np.einsum("ki,ki->i", fitted, logs)
        gradient = np.append(mean_log @ weight, fitted @ weight) - observed
        gradient[0] += (point[0] - 1) / n_events
        mass, centred = fitted * np.abs(weight), logs - mean_log
        hessian = np.empty((n_classes + 1, n_classes + 1))
        hessian[0, 0] = np.einsum("ki,ki,ki->", mass, centred, centred) + 1 / n_events
        hessian[0, 1:] = hessian[1:, 0] = np.einsum("ki,ki->k", mass, centred)
        hessian[1:, 1:] = np.diag(mass.sum(axis=1)) - mass @ fitted.T
        step = np.linalg.solve(hessian + 1e-12 * np.eye(n_classes + 1), gradient)
        step[1:] -= step[1:].mean()
        # Short steps, and a positive sharpness, whatever signed weights make of the loss.
        step /= max(np.abs(step).max() / 3, 2 * step[0] / point[0], 1)
        while (trial := evaluate(point - step))[0] > loss + 1e-14 and np.abs(step).max() > 1e-9:
            step /= 2
        point, (loss, fitted) = point - step, trial
        if np.abs(step).max() < 1e-6:
            break
    return Calibration(float(point[0]), point[1:], priors)
