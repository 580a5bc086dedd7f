"""How well a quantifier does on samples of known fractions, and which parameters do best."""

from dquant.evaluation.errors import absolute_error, kl_divergence, relative_error
from dquant.evaluation.protocols import draw_samples
from dquant.evaluation.runs import evaluate
from dquant.evaluation.search import QuantifierSearch

__all__ = [
    "QuantifierSearch",
    "absolute_error",
    "draw_samples",
    "evaluate",
    "kl_divergence",
    "relative_error",
]
