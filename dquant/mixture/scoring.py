"""Posteriors for a block of events, from classifiers."""

from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dquant.checks import label_order
from dquant.events.batch import Batch
from dquant.kernels.jit import RejectedValues
from dquant.kernels.rows import hash_rows, put_rows, require_finite, require_posteriors
from dquant.mixture.network import as_network
from dquant.representations.survey import Survey

TILE_VALUES = 2**17  # For networks, whose steps should stay in a core's cache.


def fold_of(hashes: NDArray[np.uint64], n_folds: int) -> NDArray[np.uint8]:
    """From the low bits, since the high ones order the reference sample."""
    return ((hashes & np.uint64(0xFFFFFFFF)) * np.uint64(n_folds) >> np.uint64(32)).astype(np.uint8)


@dataclass
class Classifiers:
    """Scores each event with one of the models, chosen by a hash of the event's values.

    Each model was trained without the events that it scores. Reference and sample thus pass
    through one fixed function, and templates describe exactly what the sample will show.
    """

    models: list[Any]
    classes: NDArray[Any]
    seed: int
    fingerprint: str = field(init=False, default="")

    def __post_init__(self) -> None:
        subject = "The classifier's classes"
        self._orders = [label_order(m.classes_, self.classes, subject) for m in self.models]
        self._networks = [
            as_network(m, order) for m, order in zip(self.models, self._orders, strict=True)
        ]

    def identify(self, reference: Survey) -> None:
        """Cross-fitted models follow from their settings and sample; a frozen one is itself."""
        model = self.models[0]
        origin = repr(model.get_params()) if len(self.models) > 1 else cloudpickle.dumps(model)
        scores = reference.values[:10_000].astype(np.float32)
        parts = type(model).__qualname__, origin, len(self.models), self.seed, scores
        self.fingerprint = joblib.hash((parts, reference.hashes[:1000]))

    def __call__(self, batch: Batch) -> NDArray[np.float64]:
        require_finite(batch.values)
        return self.score(batch.values)

    def score(self, values: Any) -> NDArray[np.float64]:
        n_events, width = values.shape
        fast = self._networks[0] is not None and not hasattr(values, "nnz")
        step = max(TILE_VALUES // max(width, len(self.classes)), 1024) if fast else max(n_events, 1)
        posteriors = np.empty((n_events, len(self.classes)))
        for first in range(0, n_events, step):
            tile, out = values[first : first + step], posteriors[first : first + step]
            if len(self.models) == 1:
                out[:] = self._predict(0, tile, fast)
                continue
            folds = fold_of(hash_rows(tile, self.seed), len(self.models))
            for fold in range(len(self.models)):
                if len(rows := np.flatnonzero(folds == fold)):
                    part = tile[rows] if hasattr(tile, "nnz") else tile.take(rows, axis=0)
                    put_rows(out, rows, self._predict(fold, part, fast))
        try:
            require_posteriors(posteriors, 1e-3)
        except RejectedValues:
            raise ValueError(
                f"{type(self.models[0]).__name__} gave something other than class probabilities "
                "for finite events. Check its predict_proba, and look for extreme features."
            ) from None
        return posteriors

    def _predict(self, fold: int, values: Any, fast: bool) -> NDArray[Any]:
        model, network, order = self.models[fold], self._networks[fold], self._orders[fold]
        if fast and network is not None:
            return network(values)
        values = model_input(values, getattr(model, "feature_names_in_", None))
        return np.asarray(model.predict_proba(values))[:, order]


def model_input(values: Any, names: NDArray[Any] | None) -> Any:
    """A float64 copy, so that a score depends neither on the dtype nor on work done in place."""
    values = values.astype(np.float64)
    if names is None or hasattr(values, "nnz"):
        return values
    return pd.DataFrame(values, columns=names, copy=False)
