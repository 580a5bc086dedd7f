"""Posteriors for a block of events, from classifiers."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import sklearn
from numpy.typing import NDArray

from dquant.checks import is_sparse, label_order
from dquant.events.arrays import take_rows
from dquant.events.batch import Batch
from dquant.kernels.hashing import fold_of, hash_rows
from dquant.kernels.jit import RejectedValues
from dquant.kernels.network import Networks
from dquant.kernels.rows import put_rows, require_finite, require_posteriors
from dquant.mixture.network import Network, as_network, compiled
from dquant.mixture.trees import Trees, as_trees
from dquant.representations.survey import Survey

KNOWN_EVENTS = 64
WIDEST_FOR_TREES = 1000  # Wider events are mostly sparse.


class Classifiers:
    """Scores each event with one of the models, chosen by a hash of the event's values.

    Each model was trained without the events that it scores. Reference and sample thus pass
    through one fixed function, and templates describe exactly what the sample will show.
    """

    def __init__(self, models: list[Any], classes: NDArray[Any], seed: int) -> None:
        self.classes, self.seed, self.name = classes, seed, type(models[0]).__name__
        self.orders = [label_order(m.classes_, classes, "The classifier's classes") for m in models]
        self.models = list(map(_as_arrays, models, self.orders))
        self.library_version = sklearn.__version__
        # scikit-learn keeps this for each thread, and a pipeline may need it to find its columns.
        self.transform_output = sklearn.get_config()["transform_output"]
        origin: Any
        if models[1:]:  # Cross-fitted models follow from their settings and sample.
            origin = re.sub(" at 0x[0-9A-Fa-f]+", "", repr(models[0].get_params()))
        else:  # A frozen one is itself. Its owner may yet train it further.
            origin = cloudpickle.dumps(self.models[0])
            self.models = [cloudpickle.loads(origin)]
        self.fingerprint = joblib.hash((self.name, origin, len(models), seed))

    def identify(self, reference: Survey, scores: NDArray[np.float64]) -> None:
        """Note what the models make of the reference, to tell them from others."""
        rounded = scores[:10_000].astype(np.float32)
        self.fingerprint = joblib.hash((self.fingerprint, rounded, reference.hashes[:1000]))
        self.known = reference.values[:KNOWN_EVENTS].copy(), scores[:KNOWN_EVENTS].copy()

    def reproduces(self) -> bool:
        """Whether the scores are what they were, whatever version of scikit-learn runs now."""
        try:
            return np.allclose(self.score(self.known[0]), self.known[1], 1e-6, 1e-9)
        except (AttributeError, TypeError, ValueError):
            return False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_networks"}

    def __call__(self, batch: Batch) -> NDArray[np.float64]:
        return self.score(batch.values)

    def score(self, values: Any) -> NDArray[np.float64]:
        """Raises `RejectedValues` unless `values` are finite."""
        try:
            if not is_sparse(values) and self._networks is not None:
                return self._networks(values)
            require_finite(values)
            return self._checked(self._score_by_fold(values))
        except OverflowError:
            raise self._fault() from None

    def _checked(self, posteriors: NDArray[np.float64]) -> NDArray[np.float64]:
        try:
            require_posteriors(posteriors, 1e-3)
        except RejectedValues:
            raise self._fault() from None
        return posteriors

    def _fault(self) -> ValueError:
        return ValueError(
            f"{self.name} gave something other than class probabilities for finite events. "
            "Check its predict_proba, and look for extreme features."
        )

    @cached_property
    def _networks(self) -> Networks | None:
        return compiled(self.models, self.seed)

    def _score_by_fold(self, values: Any) -> NDArray[np.float64]:
        posteriors = np.empty((values.shape[0], len(self.classes)))
        folds = np.zeros(len(posteriors), np.uint8)
        if len(self.models) > 1:
            folds = fold_of(hash_rows(values, self.seed), len(self.models))
        for fold in range(len(self.models)):
            if len(rows := np.flatnonzero(folds == fold)):
                put_rows(posteriors, rows, self._predict(fold, take_rows(values, rows)))
        return posteriors

    def _predict(self, fold: int, values: Any) -> NDArray[Any]:
        model, order = self.models[fold], self.orders[fold]
        if isinstance(model, Network | Trees):
            return model(values)
        values = model_input(values, getattr(model, "feature_names_in_", None))
        with sklearn.config_context(transform_output=self.transform_output):
            return np.asarray(model.predict_proba(values))[:, order]


def _as_arrays(model: Any, order: NDArray[np.intp]) -> Any:
    """A form that is faster, and is stored with no need for scikit-learn, if the model has one."""
    if network := as_network(model, order):
        return network
    with suppress(AttributeError, ValueError):
        if model.n_features_in_ <= WIDEST_FOR_TREES and (trees := as_trees(model, order)):
            # Events drawn from the thresholds reach all over the trees, and test ties too.
            rng, nodes = np.random.default_rng(0), trees.nodes
            cuts = (nodes["threshold"][nodes["column"] == j] for j in range(model.n_features_in_))
            probes = np.column_stack([rng.choice(np.append(own, 0), 256) for own in cuts])
            expected = model.predict_proba(
                model_input(probes, getattr(model, "feature_names_in_", None))
            )
            if np.allclose(trees(probes), expected[:, order], 1e-9, 1e-12):
                return trees
    return model


def model_input(values: Any, names: NDArray[Any] | None) -> Any:
    """A float64 copy, so that a score depends neither on the dtype nor on work done in place."""
    values = values.astype(np.float64)
    if names is None or is_sparse(values):
        return values
    return pd.DataFrame(values, columns=names, copy=False)
