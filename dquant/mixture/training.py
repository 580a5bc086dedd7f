"""Cross-fitting a classifier on the reference sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from dquant.checks import check_integer, is_sparse
from dquant.engine.threads import map_in_threads
from dquant.kernels.hashing import fold_of
from dquant.mixture.scoring import Classifiers, model_input
from dquant.representations.survey import Survey

MAX_FOLDS = 255
SAMPLE_WEIGHT = "sample_weight"


def linear_classifier(reference: Survey) -> Any:
    from sklearn.linear_model import LogisticRegression  # Slow to import, and only `fit` needs it.
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler(with_mean=not is_sparse(reference.values))
    return make_pipeline(scaler, LogisticRegression(max_iter=1000))


def cross_fit(
    estimator: Any,
    reference: Survey,
    n_folds: int,
    seed: int,
    *,
    built_in: bool = False,
    within_classes: bool = True,
) -> tuple[Classifiers, NDArray[np.float64]]:
    """One clone for each fold, and the class priors under which they were trained."""
    if check_integer("cv", n_folds, 2) > MAX_FOLDS:
        raise ValueError(f"cv may be at most {MAX_FOLDS}; received {n_folds}.")
    for label, size in zip(reference.classes.tolist(), np.bincount(reference.codes), strict=True):
        if size < 2:
            raise ValueError(
                f"Class {label!r} has one event in the reference, which cannot both train a "
                "classifier and test it. Add events to that class, or remove it."
            )
    folds = fold_of(reference.hashes, n_folds)
    always = _never_held_out(reference, folds)
    # The user's configuration is for the user's classifiers.
    config = {"enable_metadata_routing": False, "transform_output": "default"} if built_in else {}
    with config_context(**config):
        keywords = _weight_keywords(estimator) if reference.weight is not None else []
    mass = reference.mass / reference.mass.mean() if keywords else np.ones(len(folds))
    if within_classes:  # A class of tiny weight would otherwise go unlearned, however many rows.
        mass *= (np.bincount(reference.codes) / np.bincount(reference.codes, mass))[reference.codes]
    names, estimator = _names(estimator, reference), _seeded(clone(estimator), seed)

    def train(fold: int) -> Any:
        rows = np.flatnonzero((folds != fold) | always)
        values, labels = reference.values[rows], reference.classes[reference.codes[rows]]
        weights = dict.fromkeys(keywords, mass[rows])
        with config_context(**config):
            return clone(estimator).fit(model_input(values, names), labels, **weights)

    # A user's classifier may have threads of its own, or draw from one generator for the process.
    models = list(map_in_threads(train, range(n_folds)) if built_in else map(train, range(n_folds)))
    priors = np.bincount(reference.codes, mass) / mass.sum()
    return Classifiers(models, reference.classes, seed), priors


def _never_held_out(reference: Survey, folds: NDArray[Any]) -> NDArray[np.bool_]:
    """Equal events share a fold, but a model must still see every class and every common value.

    A value is a category, which no model can overfit, if it makes up a hundredth of the events or
    recurs in several classes. Other repeats may be copies of one event.
    """
    _, starts, repeats = np.unique(reference.hashes, return_index=True, return_counts=True)
    shared = reference.codes[starts] != reference.codes[starts + repeats - 1]
    common = np.repeat(repeats >= np.where(shared, 5, max(len(folds) / 100, 20)), repeats)
    present = np.zeros((len(reference.classes), folds.max() + 1), bool)
    present[reference.codes, folds] = True
    return common | (present.sum(axis=1) == 1)[reference.codes]


def _weight_keywords(estimator: Any) -> list[str]:
    """A classifier that takes no weights trains without them; the templates still use them."""
    if has_fit_parameter(estimator, SAMPLE_WEIGHT):
        return [SAMPLE_WEIGHT]
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        keywords = [f"{name}__{keyword}" for keyword in _weight_keywords(last)]
        return [SAMPLE_WEIGHT] if keywords and get_config()["enable_metadata_routing"] else keywords
    if hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions"):
        return _weight_keywords(estimator.estimator)
    if type(estimator).__name__ in ("StackingClassifier", "VotingClassifier"):
        members = [member for _, member in estimator.estimators if member != "drop"]
        members.append(getattr(estimator, "final_estimator", None))
        if all(each is None or _weight_keywords(each) == [SAMPLE_WEIGHT] for each in members):
            return [SAMPLE_WEIGHT]
    return []


def _names(estimator: Any, reference: Survey) -> NDArray[Any] | None:
    """Parts of a pipeline may choose columns by name. Other libraries refuse some names."""
    takes_names = hasattr(estimator, "steps") or type(estimator).__module__.startswith("sklearn.")
    if reference.columns is None or not takes_names:
        return None
    return reference.columns if all(isinstance(name, str) for name in reference.columns) else None


def _seeded(model: Any, seed: int) -> Any:
    unset = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
    return model.set_params(**dict.fromkeys(unset, seed))
