"""What a fitted quantifier is: for merging tallies, and for people."""

from typing import Any

import joblib
import numpy as np

from dquant.checks import listing
from dquant.display import Facts
from dquant.mixture.scoring import Classifiers
from dquant.representations.survey import Survey


def fingerprint(quantifier: Any, survey: Survey) -> str:
    """Whatever is frozen follows from these. Rounding lets a refit in other chunks agree."""
    fitted, frontend = quantifier.representation_, quantifier._frontend
    sums = fitted.class_tally_["total"] if fitted._mergeable else np.zeros(0)
    return joblib.hash(
        (
            type(fitted).__qualname__,
            repr(fitted.get_params()),
            [None if a is None else a.tolist() for a in (frontend.classes, frontend.columns)],
            survey.hashes[:1000].tobytes(),
            getattr(frontend.scorer, "fingerprint", None),
            [a.astype(np.float32).tobytes() for a in (survey.low, survey.high, sums)],
        )
    )


def facts(quantifier: Any) -> Facts:
    if not quantifier.__sklearn_is_fitted__():
        return
    frontend, fitted = quantifier._frontend, quantifier.representation_
    yield "classes", listing(quantifier.classes_, 30)
    columns = frontend.columns
    yield frontend.variable, frontend.width if columns is None else listing(columns)
    if isinstance(frontend.scorer, Classifiers):
        n = len(frontend.scorer.models)
        yield "classifier", f"{frontend.scorer.name}, {f'{n} folds' if n > 1 else 'frozen'}"
    if quantifier._cut:
        yield "cut", quantifier._cut
    if fitted._mergeable:
        yield "reference", f"{fitted.class_tally_['n_events'].sum():,} events"
    yield "tally", f"{fitted.n_sums_:,} sums a group" if fitted._mergeable else "none"
    yield "fingerprint", quantifier.fingerprint_
