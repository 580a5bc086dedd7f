"""Simulated events whose true fractions and posteriors are known."""

from collections.abc import Mapping
from typing import Any

import joblib
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from dquant.checks import UNIT_SUM_TOLERANCE, check_integer
from dquant.engine import Column, chunk_length, even_bounds, lazy_array
from dquant.events.schema import COMPONENT, EVENT, FEATURE, FEATURES, LABEL, POSTERIORS

SEPARATION = 1.2  # Distance of each class mean from the origin, in standard deviations.


def simulate(
    n_events: float,
    fractions: ArrayLike | Mapping[Any, float],
    *,
    n_features: int = 8,
    seed: int = 0,
) -> xr.Dataset:
    """A lazy Dataset of `features`, exact `posteriors` under equal priors, and `label`.

    Each event draws its class from `fractions` (a sequence for classes 0, 1, ..., or a mapping
    from class names), then its features from that class's Gaussian. The Gaussians overlap, and
    depend only on `n_features` and on the class's place in sorted order.
    """
    if isinstance(n_events, float) and n_events.is_integer():
        n_events = int(n_events)  # People write 1e9.
    n_events = check_integer("n_events", n_events, 0)
    check_integer("n_features", n_features, 1)
    check_integer("seed", seed, 0)
    if isinstance(fractions, xr.DataArray):
        fractions = fractions.to_series().to_dict()
    names = sorted(fractions) if isinstance(fractions, Mapping) else None
    shares = np.array([fractions[name] for name in names] if names else fractions, float)  # type: ignore[index]
    if shares.ndim != 1 or not (shares >= 0).all() or abs(shares.sum() - 1) > UNIT_SUM_TOLERANCE:
        raise ValueError(
            f"fractions must be one nonnegative number a class, summing to 1; received {fractions}."
        )
    classes = np.array(names or range(len(shares)))
    source = _Mixture(n_events, shares, classes, n_features, seed)
    dims = {FEATURES: (EVENT, FEATURE), POSTERIORS: (EVENT, COMPONENT), LABEL: (EVENT,)}
    return xr.Dataset(
        {
            name: (
                dims[name],
                lazy_array(
                    _Simulated(source, name),
                    even_bounds(source.n_events, source.step),
                    f"simulate-{name}",
                ),
            )
            for name in dims
        },
        coords={FEATURE: [f"x{i}" for i in range(n_features)], COMPONENT: classes},
    )


class _Mixture:
    """Draws any chunk on its own, so that the events do not depend on who reads which."""

    def __init__(
        self, n_events: int, shares: NDArray[Any], classes: NDArray[Any], n_features: int, seed: int
    ) -> None:
        self.n_events, self.shares, self.classes, self.seed = n_events, shares, classes, seed
        self.step = chunk_length(4 * max(n_features, 8))
        shapes = [_class_shape(k, n_features) for k in range(len(shares))]
        self.means, self.deviations = np.array(shapes, np.float32).swapaxes(0, 1)

    def draw(self, variable: str, chunk: int, n: int) -> NDArray[Any]:
        """The first `n` events of a chunk."""
        class_stream, feature_stream = np.random.default_rng([self.seed, chunk]).spawn(2)
        upper = np.cumsum(self.shares)
        index = np.searchsorted(upper / upper[-1], class_stream.random(n), side="right")
        if variable == LABEL:
            return self.classes[index]
        features = feature_stream.standard_normal((n, self.means.shape[1]), np.float32)
        features *= self.deviations.take(index, axis=0)
        features += self.means.take(index, axis=0)
        return features if variable == FEATURES else self._posteriors(features.astype(float))

    def _posteriors(self, x: NDArray[Any]) -> NDArray[Any]:
        from scipy.special import softmax

        means, deviations = self.means.astype(float), self.deviations.astype(float)
        precision = deviations**-2
        constant = -0.5 * (means**2 * precision).sum(axis=1) - np.log(deviations).sum(axis=1)
        log_density = (means * precision) @ x.T - 0.5 * precision @ (x * x).T + constant[:, None]
        return np.ascontiguousarray(softmax(log_density, axis=0).T)


def _class_shape(k: int, n_features: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Classes come in opposite pairs, and each pair differs from the others in width too."""
    pair, side = divmod(k, 2)
    direction = np.random.default_rng([pair, n_features]).standard_normal(n_features)
    # With fewer features than pairs, directions repeat: later pairs move outward.
    distance = SEPARATION * (1 + 2 * (pair // n_features))
    mean = (2 * side - 1) * distance * direction / np.linalg.norm(direction)
    return mean, np.random.default_rng([k, n_features, 1]).uniform(0.85, 1.15, n_features)


class _Simulated(Column):
    def __init__(self, source: _Mixture, variable: str) -> None:
        self.source, self.variable = source, variable
        nothing = source.draw(variable, 0, 0)
        self.shape, self.dtype = (source.n_events, *nothing.shape[1:]), nothing.dtype
        self.token = joblib.hash(source)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        step = self.source.step
        firsts = range(start - start % step, max(stop, start + 1), step)
        parts = [self.source.draw(self.variable, at // step, min(step, stop - at)) for at in firsts]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts))[start % step :]
