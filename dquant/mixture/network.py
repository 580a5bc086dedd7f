"""Classifiers that are only matrix products, as plain arrays that a kernel scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import is_sparse
from dquant.kernels.network import Layer, Networks

TILE_VALUES = 2**19
WIDEST_COMPILED = 512  # A block of wider events is too short to fill the kernel's queues.


@dataclass(frozen=True)
class Network:
    """Affine layers with ReLU between them and a softmax at the end."""

    layers: list[Layer]
    squash: tuple[NDArray[np.float64], NDArray[np.float64]] | None = None  # Centre, scale of asinh.

    @classmethod
    def of(cls, layers: list[Any], order: Any = slice(None)) -> "Network":
        """`order` rearranges the classes."""
        *hidden, (weights, bias) = layers
        if len(bias) == 1:  # A binary model gives the log-odds of the second class.
            weights, bias = np.vstack([0 * weights, weights]), np.append(0.0, bias)
        layers = [*hidden, (weights[order], bias[order])]
        return cls([(np.array(w, float, order="C"), np.array(b, float)) for w, b in layers])

    def __call__(self, values: Any) -> NDArray[np.float64]:
        """With the first layer as a matrix product, which suits sparse or very wide events."""
        (weights, bias), *rest = self.layers
        later_layers = Networks([rest], [], len(bias), 0)

        def score(tile: Any) -> NDArray[np.float64]:
            if self.squash is not None:
                tile = tile.toarray() if is_sparse(tile) else tile
                tile = np.arcsinh((tile - self.squash[0]) / self.squash[1])
            with np.errstate(over="ignore", invalid="ignore"):
                signal = tile.astype(np.float64, copy=False) @ weights.T + bias
            if not np.isfinite(signal).all():
                raise OverflowError
            return later_layers(np.maximum(signal, 0, out=signal) if rest else signal)

        return in_tiles(score, values, max(weights.shape) if self.squash else len(bias))

    def after(self, mean: Any, deviation: Any, squash: Any = None) -> "Network":
        """This network behind a standardisation, and perhaps a compression before that."""
        weights = self.layers[0][0] / deviation
        return Network(
            [(weights, self.layers[0][1] - (weights * mean).sum(axis=1)), *self.layers[1:]], squash
        )


def compiled(models: list[Any], seed: int) -> Networks | None:
    """The folds' models as one function of dense events, if they are networks and not too wide."""
    if not all(isinstance(model, Network) for model in models):
        return None
    if (width := models[0].layers[0][0].shape[1]) > WIDEST_COMPILED:
        return None
    squashes = [model.squash for model in models if model.squash is not None]
    return Networks([model.layers for model in models], squashes, width, seed)


def in_tiles(score: Callable[[Any], NDArray[Any]], values: Any, width: int) -> NDArray[np.float64]:
    """For a function that holds `width` numbers for each event."""
    step = TILE_VALUES // width + 1
    tiles = range(0, max(values.shape[0], 1), step)
    return np.vstack([score(values[first : first + step]) for first in tiles])


def as_network(model: Any, order: Any = slice(None)) -> Network | None:
    """The network equal to a fitted logistic regression or ReLU perceptron, scaled or not."""
    if isinstance(getattr(model, "network_", None), Network):
        return model.network_
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = None
    if type(model) is Pipeline and len(model) == 2 and type(model[0]) is StandardScaler:
        scaler, model = model[0], model[1]
    # Before scikit-learn 1.8, liblinear and multi_class could make a one-against-rest model.
    if type(model) is LogisticRegression:
        scheme = getattr(model, "multi_class", None)
        if model.solver == "liblinear" or scheme in ("ovr", "multinomial"):
            return None
        layers = [(model.coef_, model.intercept_)]
    elif type(model) is MLPClassifier and model.activation == "relu":
        if model.out_activation_ != "softmax" and model.n_outputs_ > 1:  # Of several labels.
            return None
        layers = [(w.T, b) for w, b in zip(model.coefs_, model.intercepts_, strict=True)]
    else:
        return None
    if not isinstance(layers[0][0], np.ndarray):
        return None
    network = Network.of(layers, order)
    if scaler is None:
        return network
    return network.after(
        scaler.mean_ if scaler.with_mean else 0, scaler.scale_ if scaler.with_std else 1
    )
