"""A fitted quantifier as the rest of the library sees it."""

from typing import Any, NamedTuple

import joblib
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import listing
from dquant.display import Facts
from dquant.events.tally import Tally
from dquant.mixture.frontend import Frontend
from dquant.mixture.result import Answers, labelled
from dquant.mixture.scoring import Classifiers
from dquant.mixture.solution import Matched, Matcher
from dquant.representations.base import EMPTY_SAMPLE, BaseRepresentation
from dquant.representations.survey import Survey


class Fitted(NamedTuple):
    """`cut` is the one that shaped the reference's classes, if any did."""

    name: str
    frontend: Frontend
    matcher: Matcher
    cut: str | None
    fingerprint: str
    nan_policy: str

    @property
    def classes(self) -> NDArray[Any]:
        return self.frontend.classes

    @property
    def has_tally(self) -> bool:
        return self.matcher.representation._mergeable

    def frontend_for(self, scored: bool) -> Frontend:
        if scored and self.frontend.scorer is None:
            raise ValueError("This fit used a feature and no classifier. Call predict.")
        return Frontend.for_posteriors(self.classes) if scored else self.frontend

    def match(self, tally: Tally) -> Matched:
        """Solve a tally that a user brings."""
        if not isinstance(tally, Tally):
            raise TypeError(f"solve takes a Tally; received {type(tally).__name__}. Use estimate.")
        if tally.fingerprint != self.fingerprint:
            raise ValueError(
                "This tally comes from a differently fitted quantifier. Solve it with the one "
                "that made it, or tally the events again."
            )
        return self.matcher.match(tally)

    def result(self, answers: Answers) -> xr.Dataset:
        result = labelled(answers.variables(), answers.groups(), self.classes)
        confounded = self.classes[self.matcher.confounded].tolist()
        result.attrs = answers.left_out | {"unidentifiable": confounded}
        return result

    def require_tally(self) -> None:
        if not self.has_tally:
            raise ValueError(
                f"This {self.name} has no tally, and so keeps no state: it takes a few passes over "
                "the events. A likelihood is a tally only with two or three classes, a Gaussian "
                "kernel and exact=False. Call estimate with no state, or use a method such as "
                "AutoQuantifier."
            )

    def require_answer(self, status: str) -> None:
        if status == "empty":
            raise ValueError(EMPTY_SAMPLE)
        if status == "unidentifiable":
            raise ValueError(
                f"The classes {listing(self.classes[self.matcher.confounded])} are unidentifiable: "
                "this representation does not tell them apart. Merge them, or use a richer one. "
                "`estimate` still gives the fractions of the other classes."
            )
        if status == "not_converged":
            raise ValueError("The search for the fractions did not converge. Try another loss.")

    def facts(self) -> Facts:
        frontend, representation = self.frontend, self.matcher.representation
        yield "classes", listing(self.classes, 30)
        columns = frontend.columns
        yield frontend.variable, frontend.width if columns is None else listing(columns)
        if isinstance(frontend.scorer, Classifiers):
            n = len(frontend.scorer.models)
            yield "classifier", f"{frontend.scorer.name}, {f'{n} folds' if n > 1 else 'frozen'}"
        if self.cut:
            yield "cut", self.cut
        if self.has_tally:
            yield "reference", f"{representation.class_tally_['n_events'].sum():,} events"
        yield "tally", f"{representation.n_sums_:,} sums a group" if self.has_tally else "none"
        yield "fingerprint", self.fingerprint


def fingerprint(frontend: Frontend, representation: BaseRepresentation, survey: Survey) -> str:
    """Whatever is frozen follows from these. Rounding lets a refit in other chunks agree."""
    sums = representation.class_tally_["total"] if representation._mergeable else np.zeros(0)
    return joblib.hash(
        (
            type(representation).__qualname__,
            repr(representation.get_params()),
            [None if a is None else a.tolist() for a in (frontend.classes, frontend.columns)],
            survey.hashes[:1000].tobytes(),
            getattr(frontend.scorer, "fingerprint", None),
            [a.astype(np.float32).tobytes() for a in (survey.low, survey.high, sums)],
        )
    )
