"""Methods that match histograms. `Quantifier` documents the parameters that they share."""

from typing import Any

from dquant.mixture.quantifier import ClassifierQuantifier, Quantifier, Recipe
from dquant.representations import HistogramRepresentation
from dquant.representations.histogram import PosteriorHistogram

HELLINGER_BINS = tuple(range(10, 111, 10))
DYS_BINS = tuple(range(2, 21, 2))


class HDx(Quantifier):
    """The mean Hellinger distance between histograms of the features; needs no classifier.

    The estimate is the median over `bins_size`, by default 10, 20, ... 110. Bins span the
    reference's range; `bin_edges="quantile"` suits heavy tails. González-Castro et al., 2013.
    """

    def __init__(
        self, bins_size: Any = None, *, bin_edges: str = "auto", nan_policy: str = "raise"
    ) -> None:
        self.bins_size = bins_size
        self.bin_edges = bin_edges
        self.nan_policy = nan_policy

    def _recipe(self) -> Recipe:
        bins = HELLINGER_BINS if self.bins_size is None else self.bins_size
        return HistogramRepresentation(bins, bin_edges=self.bin_edges), "hellinger"


class GHDx(Quantifier):
    """One Hellinger distance over the histograms of all the features."""

    def __init__(
        self, bins: Any = 10, *, bin_edges: str = "auto", nan_policy: str = "raise"
    ) -> None:
        self.bins = bins
        self.bin_edges = bin_edges
        self.nan_policy = nan_policy

    def _recipe(self) -> Recipe:
        return HistogramRepresentation(self.bins, bin_edges=self.bin_edges), "squared_hellinger"


class HDy(ClassifierQuantifier):
    """HDx on posteriors, binned over [0, 1]. González-Castro et al., 2013."""

    def __init__(
        self,
        estimator: Any = None,
        bins_size: Any = None,
        *,
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self.bins_size = bins_size
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _recipe(self) -> Recipe:
        bins = HELLINGER_BINS if self.bins_size is None else self.bins_size
        return PosteriorHistogram(bins), "hellinger"


class DyS(ClassifierQuantifier):
    """Any `distance` between histograms of posteriors, over [0, 1]. Maletzke et al., 2019.

    The estimate is the median over `bins_size`, by default 2, 4, ... 20.
    """

    def __init__(
        self,
        estimator: Any = None,
        bins_size: Any = None,
        *,
        distance: Any = "topsoe",
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self.bins_size = bins_size
        self.distance = distance
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _recipe(self) -> Recipe:
        bins = DYS_BINS if self.bins_size is None else self.bins_size
        return PosteriorHistogram(bins), self.distance


class GHDy(ClassifierQuantifier):
    """One Hellinger distance over histograms of all the posteriors, each over its own range."""

    def __init__(
        self,
        estimator: Any = None,
        bins: Any = 10,
        *,
        cv: int = 5,
        max_train: int | None = None,
        random_state: int = 0,
        nan_policy: str = "raise",
    ) -> None:
        self.bins = bins
        self._store(estimator, cv, max_train, random_state, nan_policy)

    def _recipe(self) -> Recipe:
        return HistogramRepresentation(self.bins, bin_edges="auto"), "squared_hellinger"
