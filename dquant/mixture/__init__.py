"""Quantifiers: estimators of the fraction of a sample that belongs to each class."""

from dquant.mixture.auto import AutoQuantifier
from dquant.mixture.counting_methods import CC, EMQ, FM, GACC, GPACC, PCC
from dquant.mixture.histogram_methods import DyS, GHDx, GHDy, HDx, HDy
from dquant.mixture.kernel_methods import MMD_RKHS, EDx, EDy, GKDEyML, KDEyCS, KDEyHD, KDEyML
from dquant.mixture.quantifier import Quantifier
from dquant.mixture.several import estimate
from dquant.mixture.template_fit import TemplateFit

__all__ = [
    "CC",
    "EMQ",
    "FM",
    "GACC",
    "GPACC",
    "MMD_RKHS",
    "PCC",
    "AutoQuantifier",
    "DyS",
    "EDx",
    "EDy",
    "GHDx",
    "GHDy",
    "GKDEyML",
    "HDx",
    "HDy",
    "KDEyCS",
    "KDEyHD",
    "KDEyML",
    "Quantifier",
    "TemplateFit",
    "estimate",
]
