"""Pictures of fitted quantifiers, tallies and results. They need the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes. None reads events.
"""

from dquant.checks import optional_module

optional_module("matplotlib", "plot")

from dquant.plots.checking import closure, evaluation  # noqa: E402
from dquant.plots.confidence import profile, region  # noqa: E402
from dquant.plots.estimates import fractions  # noqa: E402
from dquant.plots.shapes import descriptors, mixture  # noqa: E402

__all__ = ["closure", "descriptors", "evaluation", "fractions", "mixture", "profile", "region"]
