"""Methods on kernels and distances. `Quantifier` documents the parameters that they share.

`exact=True` sums over every pair of events, where the default may use a grid or anchors.
"""

from typing import Any

from dquant.mixture.quantifier import ClassifierQuantifier, Quantifier, Recipe
from dquant.representations import (
    DistanceRepresentation,
    KDERepresentation,
    KernelMeanRepresentation,
)


class _KDEy(ClassifierQuantifier):
    _loss: str

    def __init__(
        self,
        estimator: Any = None,
        bandwidth: Any = 0.1,
        kernel: str = "gaussian",
        *,
        exact: bool = False,
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.exact = exact
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _recipe(self) -> Recipe:
        return KDERepresentation(self.bandwidth, self.kernel, self.exact), self._loss


class KDEyML(_KDEy):
    """Maximum likelihood of a mixture of class KDEs over the posteriors. Moreo et al.

    Only the reference is smoothed, so the estimate is biased by an amount that grows with
    `bandwidth` and does not shrink with more events.
    """

    _loss = "likelihood"


class GKDEyML(KDEyML):
    """Another name for KDEyML."""


class KDEyHD(_KDEy):
    """The squared Hellinger distance between that mixture and the sample's KDE. Moreo et al."""

    _loss = "squared_hellinger"


class KDEyCS(_KDEy):
    """The Cauchy-Schwarz divergence between that mixture and the sample's KDE. Moreo et al."""

    _loss = "cauchy_schwarz"


class EDx(Quantifier):
    """The energy distance between features, under `metric`; needs no classifier."""

    def __init__(
        self, metric: Any = "euclidean", *, exact: bool = False, nan_policy: str = "raise"
    ) -> None:
        self.metric = metric
        self.exact = exact
        self.nan_policy = nan_policy

    def _recipe(self) -> Recipe:
        return DistanceRepresentation(self.metric, self.exact), "energy"


class EDy(ClassifierQuantifier):
    """The energy distance between posteriors, under `metric`."""

    def __init__(
        self,
        estimator: Any = None,
        metric: Any = "euclidean",
        *,
        exact: bool = False,
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self.metric = metric
        self.exact = exact
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _recipe(self) -> Recipe:
        return DistanceRepresentation(self.metric, self.exact), "energy"


class MMD_RKHS(Quantifier):
    """The maximum mean discrepancy between features; needs no classifier.

    `KernelMeanRepresentation` documents the kernel's parameters.
    """

    def __init__(
        self,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        *,
        exact: bool = False,
        nan_policy: str = "raise",
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.exact = exact
        self.nan_policy = nan_policy

    def _recipe(self) -> Recipe:
        parameters = self.kernel, self.gamma, self.degree, self.coef0, self.exact
        return KernelMeanRepresentation(*parameters), "least_squares"
