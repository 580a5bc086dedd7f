"""The way from events to solved groups, for one fitted quantifier or several."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from dquant.events.arrays import is_path
from dquant.events.lookup import cut_applies, mentioned_names
from dquant.events.schema import WEIGHT
from dquant.events.tally import Tally
from dquant.mixture.fitted import Fitted
from dquant.mixture.passes import maximise_likelihood
from dquant.mixture.result import Answers
from dquant.mixture.solution import Matched
from dquant.representations.summation import Summation
from dquant.representations.tallying import Job, tally_events, tally_parts
from dquant.uncertainty.intervals import normal_quantile


@dataclass(frozen=True)
class Request:
    """What a caller asks of events. `scored` events hold posteriors; `squares` are for errors."""

    X: Any
    sample_weight: Any = None
    by: Any = None
    where: Any = None
    state: Any = None
    scored: bool = False
    squares: bool = True

    def estimates(self, quantifiers: Sequence[Fitted], level: float) -> list[xr.Dataset]:
        z, answers = normal_quantile(level), [Answers() for _ in quantifiers]
        for place, matched in self.matches(quantifiers):
            found = quantifiers[place].matcher.full_estimates(matched, z)
            answers[place].add(matched.counts, found)
        return list(map(Fitted.result, quantifiers, answers))

    def tallies(self, quantifiers: Sequence[Fitted]) -> list[Tally]:
        for quantifier in quantifiers:
            quantifier.require_tally()
        label = _label(quantifiers)
        if self.state is None:
            return tally_events(self._jobs(quantifiers, self._opened(quantifiers)), label)
        from dquant.mixture.incremental import incremental_tallies

        request = {
            "model": [[q.fingerprint, q.nan_policy] for q in quantifiers],
            "`by`": [self.by] if isinstance(self.by, str) else _names(self.by),
            "`where`": None if self.where is True else _names(self.where),
        }
        X = self._address(quantifiers) or self.X
        return incremental_tallies(
            self.state, X, lambda events: self._jobs(quantifiers, events), request, label
        )

    def matches(self, quantifiers: Sequence[Fitted]) -> Iterator[tuple[int, Matched]]:
        """Each quantifier's place and solved groups, in several parts if the groups are many."""
        parts: Any
        if self.state is not None:
            merging, parts = list(range(len(quantifiers))), [self.tallies(quantifiers)]
        else:
            jobs = self._jobs(quantifiers, self._opened(quantifiers))
            merging = [i for i, q in enumerate(quantifiers) if q.has_tally]
            parts = tally_parts([jobs[i] for i in merging], _label(quantifiers)) if merging else []
            for place, quantifier in enumerate(quantifiers):
                if place not in merging:
                    yield place, maximise_likelihood(*jobs[place], _label([quantifier]))
        for tallies in parts:
            for place, tally in zip(merging, tallies, strict=True):
                yield place, quantifiers[place].matcher.match(tally)

    def _jobs(self, quantifiers: Sequence[Fitted], X: Any) -> list[Job]:
        request = self
        if X is not self.X:  # Opened from a path, where a named weight has taken its role.
            named = isinstance(self.sample_weight, str)
            request = replace(self, X=X, sample_weight=None if named else self.sample_weight)
        return [request._job(quantifier) for quantifier in quantifiers]

    def _job(self, quantifier: Fitted) -> Job:
        frontend = quantifier.frontend_for(self.scored)
        events = frontend.events(self.X, self.sample_weight, self.by, self.where)
        if self.where is None and quantifier.cut and cut_applies(quantifier.cut, self.X):
            raise ValueError(
                f"The reference was cut by {quantifier.cut!r}, which may shape its classes. "
                "Pass where= with the same cut, or where=True to take all events."
            )
        intake = frontend.intake(events, quantifier.nan_policy)
        squares = self.squares or quantifier.matcher.loss.needs_variances
        parts = intake, frontend.scorer, quantifier.matcher.representation, quantifier.fingerprint
        return Summation(*parts, squares, frontend.support if squares else None), events

    def _opened(self, quantifiers: Sequence[Fitted]) -> Any:
        address = self._address(quantifiers)
        return self.X if address is None else address.open()

    def _address(self, quantifiers: Sequence[Fitted]) -> Any:
        """For events given by their path: where they are, and the columns that the fits need."""
        if not is_path(self.X):
            return None
        from dquant.storage.address import Address

        address = self.X if isinstance(self.X, Address) else Address(self.X)
        frontends = [quantifier.frontend_for(self.scored) for quantifier in quantifiers]
        expected: dict[str, Any] = {
            f.variable: [] if f.columns is None else f.columns.tolist() for f in frontends
        }
        weight = {WEIGHT: self.sample_weight} if isinstance(self.sample_weight, str) else {}
        roles, mentioned = {**address.roles, **weight}, mentioned_names(self.by, self.where)
        mentioned += [name for q in quantifiers for name in mentioned_names(None, q.cut)]
        return replace(address, roles=roles, expected=expected, mentioned=mentioned)


def _label(quantifiers: Sequence[Fitted]) -> str:
    """What the dashboard and the progress bar call the work."""
    return f"tally-{quantifiers[0].name if len(quantifiers) == 1 else 'methods'}"


def _names(given: Any) -> Any:
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        return list(given)
    raise ValueError("With state=, give `by` and `where` as text, which the state can remember.")
