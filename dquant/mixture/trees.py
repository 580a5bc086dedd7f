"""scikit-learn's tree ensembles as plain arrays, which score faster and outlive its versions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import is_sparse
from dquant.kernels.trees import leaf_sums
from dquant.mixture.network import in_tiles
from dquant.ratios.calibration import softmax_columns

_NODE = np.dtype([("column", "i4"), ("threshold", "f8"), ("children", "i4", 2)])


@dataclass(frozen=True)
class Trees:
    """A forest, whose leaves are averaged; or if `boosted`, leaves that add to logits."""

    nodes: NDArray[Any]
    trees: NDArray[np.int64]
    leaves: NDArray[np.float64]
    start: NDArray[np.float64]
    boosted: bool
    precision: str  # In which the thresholds were chosen.
    order: NDArray[np.intp]

    def __call__(self, values: Any) -> NDArray[np.float64]:
        if is_sparse(values):
            return in_tiles(lambda tile: self(tile.toarray()), values, values.shape[1])
        with np.errstate(over="ignore"):
            values = values.astype(self.precision, copy=False)
        sums = leaf_sums(values, self.nodes, self.trees, self.leaves, self.start)
        scores = softmax_columns(sums.T.copy()).T if self.boosted else sums / len(self.trees)
        return scores[:, self.order]


def as_trees(model: Any, order: NDArray[np.intp]) -> Trees | None:
    """None for any other model. The caller must check the scores: this reads private parts."""
    kind, n_classes = type(model).__name__, len(order)
    if not type(model).__module__.startswith("sklearn."):
        return None
    zeros, lone = np.zeros(n_classes), int(n_classes == 2)  # Two classes boost one logit.
    if kind in ("DecisionTreeClassifier", "RandomForestClassifier", "ExtraTreesClassifier"):
        members = [_plain(each.tree_, 0, 1.0) for each in getattr(model, "estimators_", [model])]
        return _joined(members, zeros, False, "f4", order)
    if kind == "GradientBoostingClassifier" and model.init is None:
        stages = np.ndenumerate(model.estimators_)
        members = [_plain(each.tree_, k + lone, model.learning_rate) for (_, k), each in stages]
        start = np.log(model.init_.class_prior_)
        return _joined(members, start, True, "f4", order) if model.loss == "log_loss" else None
    if kind == "HistGradientBoostingClassifier" and model.is_categorical_ is None:
        members = [
            _binned(each.nodes, k + lone)
            for stage in model._predictors
            for k, each in enumerate(stage)
        ]
        return _joined(
            members, np.append(zeros[:lone], model._baseline_prediction), True, "f8", order
        )
    return None


def _plain(tree: Any, offset: int, scale: float) -> tuple[Any, ...]:
    links = tree.children_left, tree.children_right
    values = scale * tree.value[:, 0]
    return tree.feature, tree.threshold, links, links[0] < 0, values, tree.max_depth, offset


def _binned(nodes: NDArray[Any], offset: int) -> tuple[Any, ...]:
    splits = nodes["feature_idx"], nodes["num_threshold"], (nodes["left"], nodes["right"])
    return *splits, nodes["is_leaf"] > 0, nodes["value"][:, None], nodes["depth"].max(), offset


def _joined(members: list[Any], start: NDArray[Any], *settings: Any) -> Trees:
    parts, trees, root = [], [], 0
    for column, threshold, links, is_leaf, _, depth, offset in members:
        own = np.empty(len(column), _NODE)
        own["column"], own["threshold"] = np.where(is_leaf, 0, column), threshold
        own["children"] = root + np.where(is_leaf, np.arange(len(own)), links).T
        parts.append(own)
        trees.append((root, depth, offset))
        root += len(own)
    leaves = np.vstack([member[4] for member in members]).astype(float)
    return Trees(np.concatenate(parts), np.array(trees, np.int64), leaves, start, *settings)
