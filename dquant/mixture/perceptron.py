"""The small neural network that AutoQuantifier trains."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state

from dquant.kernels.adam import Trainer
from dquant.mixture.network import Network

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
        fast, whole = (max(round(share * epochs), 1) for share in (1, 1.25))
        widths = [X.shape[1], *self.hidden, len(self.classes_) if len(self.classes_) > 2 else 1]
        events, rng = (inputs, codes, weight), check_random_state(self.random_state)
        # A fixed prior on the weights, however many events there are.
        trainer = Trainer(widths, 4 * batch / len(X), rng)
        trainer.train(events, batch, LEARNING_RATE, fast + 2, rng)
        rng = check_random_state(self.random_state)  # Anew, as a warm start in scikit-learn is.
        trainer.train(events, batch, LEARNING_RATE / 8, max(whole - fast, 1), rng)
        self.network_ = Network.of(trainer.layers).after(mean, deviation, (centre, scale))
        return self

    def predict_proba(self, X: NDArray[Any]) -> NDArray[np.float64]:
        return self.network_(X)
