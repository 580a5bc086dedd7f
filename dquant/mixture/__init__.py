"""Quantifiers: estimators of the fraction of a sample that belongs to each class."""

from dquant.mixture.histogram_methods import DyS, GHDx, GHDy, HDx, HDy
from dquant.mixture.quantifier import Quantifier
from dquant.mixture.several import estimate

__all__ = ["DyS", "GHDx", "GHDy", "HDx", "HDy", "Quantifier", "estimate"]
