"""Saving and loading fitted quantifiers. Only the types listed here are ever built from a file."""

import warnings
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from typing import Any

import sklearn
from scipy import sparse

from dquant.archive import Refusal, read_archive, read_header, write_archive
from dquant.checks import listing
from dquant.events.tally import Tally
from dquant.mixture.quantifier import fitted
from dquant.mixture.scoring import Classifiers
from dquant.representations.base import BaseRepresentation
from dquant.urls import PathLike

# These names, and the attributes of their instances, are the model format.
_TYPES = {
    "dquant.events.tally": "Tally",
    "dquant.kernels.grid": "Grid",
    "dquant.matching.losses": "CauchySchwarz Divergence Energy Unadjusted",
    "dquant.matching.scores": "ScoreMatching",
    "dquant.matching.solve": "View",
    "dquant.matching.template": "TemplateLikelihood",
    "dquant.mixture": "AutoQuantifier CC DyS EDx EDy EMQ FM GACC GHDx GHDy GPACC HDx HDy KDEyCS "
    "KDEyHD KDEyML GKDEyML MMD_RKHS PCC Quantifier TemplateFit",
    "dquant.mixture.auto": "ScoreRepresentation",
    "dquant.mixture.frontend": "Frontend",
    "dquant.mixture.network": "Network",
    "dquant.mixture.recalibration": "Recalibration",
    "dquant.mixture.scoring": "Classifiers",
    "dquant.mixture.solution": "Matcher",
    "dquant.mixture.trees": "Trees",
    "dquant.ratios.calibration": "Calibration",
    "dquant.representations": "DistanceRepresentation HardPredictionRepresentation "
    "HistogramRepresentation KDERepresentation KernelMeanRepresentation PredictionRepresentation "
    "SoftPredictionRepresentation Survey",
    "dquant.representations.class_bins": "ClassBins",
    "dquant.representations.density": "Smoother",
    "dquant.representations.histogram": "PosteriorHistogram",
    "dquant.representations.kde": "KDELikelihood KDEOverlap",
    "dquant.representations.kernel_mean": "Polynomial",
    "dquant.representations.distance": "NamedMetric",
    "dquant.representations.likelihood": "RatioLikelihood",
    "dquant.representations.pairwise": "Centres Compiled Tiled",
    "dquant.representations.reference": "Reference",
    "dquant.representations.summation": "Precomputed",
    "dquant.uncertainty.model": "ErrorModel",
}
_HOME = {name: module for module, names in _TYPES.items() for name in names.split()}

# What scikit-learn's own classifiers hold, beyond the types that skops trusts by itself.
_CLASSIFIER_PARTS = [
    "numpy.dtype",
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn._loss._loss.CyHalfBinomialLoss",
    "sklearn._loss._loss.CyHalfMultinomialLoss",
    "sklearn._loss._loss.CyExponentialLoss",
    "sklearn._loss.link.HalfLogitLink",
    "sklearn._loss.link.Interval",
    "sklearn._loss.link.LogitLink",
    "sklearn._loss.link.MultinomialLogit",
    "sklearn._loss.loss.ExponentialLoss",
    "sklearn._loss.loss.HalfBinomialLoss",
    "sklearn._loss.loss.HalfMultinomialLoss",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
]
UNAVAILABLE = "a classifier that this version of scikit-learn cannot load"
_SCORE_FIRST = (
    'Score the events with it yourself, store the posteriors, and fit with estimator="precomputed"'
    "; or use one of scikit-learn's own classifiers."
)


def save_quantifier(quantifier: Any, path: PathLike) -> None:
    write_archive(path, "model", quantifier, _describe)


def load(path: PathLike, *, trusted: Iterable[type] = ()) -> Any:
    """The fitted quantifier or the tally that `save` stored. Loading runs no code from the file.

    `trusted` lists your own `BaseRepresentation` subclasses, if the quantifier uses one.
    """
    header = read_header(path)
    if header["kind"] == "tally":
        return Tally(**read_archive(path, "tally"))
    quantifier = read_archive(path, "model", partial(_build, {t.__qualname__: t for t in trusted}))
    if header["format_version"] == 1:
        _from_version_1(quantifier)
    scorer = fitted(quantifier).frontend.scorer
    if isinstance(scorer, Classifiers) and not scorer.reproduces():
        raise ValueError(
            f"The classifier in {path} no longer gives the scores that it gave when it was saved. "
            f"Install scikit-learn {scorer.library_version}, which saved it, or fit again."
        )
    return quantifier


def _from_version_1(quantifier: Any) -> None:
    """It held a second copy of the weights of small linear models, and no `transform_output`."""
    recalibration = getattr(quantifier.representation_, "recalibration_", None)
    for holder in (fitted(quantifier).frontend.scorer, getattr(recalibration, "networks", None)):
        if isinstance(holder, Classifiers):
            del vars(holder)["linear"]
            holder.transform_output = sklearn.get_config()["transform_output"]


def _describe(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if kind.__name__ in _HOME and kind is _listed(kind.__name__):
        return kind.__name__, value.__getstate__() or {}
    if isinstance(value, BaseRepresentation):
        return "own", [kind.__qualname__, value.__getstate__() or {}]
    if sparse.issparse(value):
        rows = value.tocsr()
        return "sparse", [rows.data, rows.indices, rows.indptr, rows.shape]
    if kind.__module__.startswith("sklearn."):
        return "skops", _classifier_bytes(value)
    if hasattr(value, "predict_proba"):
        raise ValueError(f"{kind.__name__} cannot be stored without its code. {_SCORE_FIRST}")
    raise ValueError(
        f"This quantifier holds {value!r}, which cannot be stored without its code. Use a built-in "
        "quantifier, loss or metric in its place, or fit again in each job and save the tallies."
    )


def _build(trusted: dict[str, type], name: str, state: Any) -> Any:
    if name == "sparse":
        matrix = sparse.csr_array(tuple(state[:3]), shape=state[3])
        matrix.check_format()
        return matrix
    if name == "skops":
        from skops.io import loads

        with warnings.catch_warnings(action="ignore"):  # Of versions; `load` tests the scores.
            try:
                return loads(state, trusted=_CLASSIFIER_PARTS)
            except Exception:
                return UNAVAILABLE  # Its arrays, if it has any, can still do the scoring.
    if name != "own":
        kind = _listed(name)
    elif state[0] in trusted:
        kind, state = trusted[state[0]], state[1]
    else:
        raise Refusal(
            f"This model uses your representation {state[0]!r}. Load it in Python, and pass that "
            "class in dq.load(path, trusted=[...])."
        )
    built = object.__new__(kind)
    built.__dict__.update(state)
    return built


def _listed(name: str) -> Any:
    return getattr(import_module(_HOME[name]), name)


def _classifier_bytes(model: Any) -> bytes:
    from skops.io import dumps, get_untrusted_types

    try:
        data = dumps(model)
    except Exception as error:
        raise ValueError(
            f"{type(model).__name__} cannot be stored: {error} {_SCORE_FIRST}"
        ) from None
    if unsafe := sorted(set(get_untrusted_types(data=data)) - set(_CLASSIFIER_PARTS)):
        raise ValueError(
            f"{type(model).__name__} holds {listing(unsafe)}, which cannot be stored without its "
            f"code. {_SCORE_FIRST}"
        )
    return data
