"""The small neural network that AutoQuantifier trains."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from dquant.mixture.network import Network, as_network

BATCH = 256
LEARNING_RATE = 4e-3


class Perceptron(ClassifierMixin, BaseEstimator):
    """A ReLU network on features whose tails are compressed, trained for a bounded time.

    Rare classes are weighted up, halfway to balance, so its posteriors need calibrating.
    """

    def __init__(self, hidden: tuple[int, ...] = (64, 32), random_state: int | None = None):
        self.hidden = hidden
        self.random_state = random_state

    def fit(self, X: NDArray[Any], y: Any, sample_weight: NDArray[Any] | None = None) -> Self:
        from sklearn.neural_network import MLPClassifier

        self.classes_, codes = np.unique(y, return_inverse=True)
        low, centre, high = np.quantile(X, [0.1, 0.5, 0.9], axis=0)
        scale = np.where(high > low, (high - low) / 2, X.std(axis=0))
        scale[scale == 0] = 1
        inputs = np.arcsinh((X - centre) / scale)
        mean, deviation = inputs.mean(axis=0), inputs.std(axis=0)
        deviation[deviation == 0] = 1
        inputs = ((inputs - mean) / deviation).astype(np.float32)
        weight = np.ones(len(X)) if sample_weight is None else sample_weight
        weight = weight * (np.sqrt(np.bincount(codes)) / np.bincount(codes, weight))[codes]
        weight = (weight / weight.mean()).astype(np.float32)

        batch = min(BATCH, len(X))
        epochs = (np.clip(len(X) / 2, 200, 2000) + len(X) / 100) * batch / len(X)
        model = MLPClassifier(
            self.hidden,
            alpha=4
            * batch
            / len(X),  # A fixed prior on the weights, however many events there are.
            batch_size=batch,
            # No epoch counts as an improvement, so the patience below is the number of epochs.
            tol=1e30,
            max_iter=10**6,
            warm_start=True,
            random_state=self.random_state,
        )
        for rate, until in ((LEARNING_RATE, epochs), (LEARNING_RATE / 8, 1.25 * epochs)):
            model.set_params(learning_rate_init=rate, n_iter_no_change=max(round(until), 1))
            model.fit(inputs, codes, weight)
        network = as_network(model)
        assert network is not None
        self.network_: Network = network.after(mean, deviation, squash=(centre, scale))
        return self

    def predict_proba(self, X: NDArray[Any]) -> NDArray[np.float64]:
        return self.network_(X)
