"""Training a ReLU network with Adam (Kingma and Ba, 2015), on the weighted log loss.

scikit-learn's MLPClassifier gives the same parameters, but spends most of a step outside the
matrix products. Training magnifies rounding, so no sum here may be reordered or fused.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numba import float32
from numpy.typing import NDArray
from scipy.special import expit

from dquant.kernels.jit import kernel

Singles = NDArray[np.float32]

_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


class Trainer:
    """Each layer is a matrix: a row of weights for each input, then a row of biases.

    A last layer of one output gives the log-odds of the second of two classes. `penalty` times
    half the squared weights is added to the summed loss of each batch.
    """

    def __init__(self, widths: Sequence[int], penalty: float, rng: np.random.RandomState) -> None:
        drawn = []
        for n_in, n_out in pairwise(widths):
            reach = np.sqrt(6 / (n_in + n_out))  # Glorot's.
            drawn.append(rng.uniform(-reach, reach, (n_in + 1, n_out)).astype(np.float32))
        self._penalty, self._layers = np.float32(penalty), drawn
        self._slopes = list(map(np.empty_like, drawn))

    @property
    def layers(self) -> list[tuple[Singles, Singles]]:
        """Weights as (output, input), and biases."""
        return [(layer[:-1].T, layer[-1]) for layer in self._layers]

    def train(
        self,
        events: Sequence[NDArray[Any]],
        batch: int,
        rate: float,
        epochs: int,
        rng: np.random.RandomState,
    ) -> None:
        """`events` are values, class codes and weights."""
        moments = [np.zeros((2, layer.size), np.float32) for layer in self._layers]
        order, steps = np.arange(len(events[0])), 0
        for _ in range(epochs):
            order = order[rng.permutation(len(order))]
            values, codes, weight = (array.take(order, axis=0) for array in events)
            for first in range(0, len(order), batch):
                rows, steps = slice(first, first + batch), steps + 1
                self._find_slopes(values[rows], codes[rows], weight[rows])
                unbiased = rate * np.sqrt(1 - _SQUARE_DECAY**steps) / (1 - _DECAY**steps)
                settings = self._penalty, weight[rows].sum(), unbiased
                for own in zip(self._layers, self._slopes, moments, strict=True):
                    _update(*own, *settings)

    def _find_slopes(self, values: Singles, codes: NDArray[np.intp], weight: Singles) -> None:
        signals = [values]
        for layer in self._layers:
            signals.append(signals[-1] @ layer[:-1])
            _activate(signals[-1], layer, layer is not self._layers[-1])
        error = signals.pop()
        if error.shape[1] == 1:
            expit(error, out=error)
        else:
            np.exp(error, out=error)
            error /= error.sum(axis=1, keepdims=True)
        _weigh_errors(error, codes, weight)
        error.sum(axis=0, out=self._slopes[-1][-1])
        for depth in reversed(range(len(signals))):
            np.matmul(signals[depth].T, error, self._slopes[depth][:-1])
            if depth:
                error = error @ self._layers[depth][:-1].T
                _pass_back(error, signals[depth], self._slopes[depth - 1])


@kernel
def _activate(signal: Any, layer: Any, hidden: bool) -> None:
    """Adds the biases. Then comes ReLU or, ahead of a softmax, the largest is taken off."""
    last, width = len(layer) - 1, signal.shape[1]
    floor = float32(0 if hidden else -np.inf)
    for i in range(len(signal)):
        for k in range(width):
            value = signal[i, k] + layer[last, k]
            signal[i, k] = floor if value < floor else value
    for i in range(0 if hidden or width == 1 else len(signal)):
        largest = signal[i, 0]
        for k in range(width):
            largest = max(largest, signal[i, k])
        for k in range(width):
            signal[i, k] -= largest


@kernel
def _weigh_errors(posteriors: Any, codes: Any, weight: Any) -> None:
    width = posteriors.shape[1]
    for i in range(len(posteriors)):
        own = codes[i] - (width == 1)
        for k in range(width):
            posteriors[i, k] = (posteriors[i, k] - float32(k == own)) * weight[i]


@kernel
def _pass_back(error: Any, signal: Any, slopes: Any) -> None:
    """Through ReLU; and the sum over events, which is the slope in the biases."""
    total = np.zeros(error.shape[1], np.float32)
    for i in range(len(error)):
        for k in range(total.size):
            error[i, k] = passed = error[i, k] if signal[i, k] != 0 else float32(0)
            total[k] += passed
    for k in range(total.size):
        slopes[-1, k] = total[k]


@kernel
def _update(layer: Any, slopes: Any, moments: Any, penalty: Any, mass: Any, rate: float) -> None:
    parameters, sums, n_weights = layer.reshape(-1), slopes.reshape(-1), layer[:-1].size
    for j in range(parameters.size):
        slope = (sums[j] + penalty * parameters[j] if j < n_weights else sums[j]) / mass
        mean = float32(_DECAY) * moments[0, j] + float32(1 - _DECAY) * slope
        square = float32(_SQUARE_DECAY) * moments[1, j]
        square += float32(1 - _SQUARE_DECAY) * (slope * slope)
        moments[0, j], moments[1, j] = mean, square
        parameters[j] -= rate * mean / (np.sqrt(square) + float32(_EPSILON))
