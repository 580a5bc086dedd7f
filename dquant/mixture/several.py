"""Many quantifiers from one read of the events."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from dquant.checks import listing
from dquant.mixture.quantifier import Quantifier
from dquant.representations.summation import tally_events
from dquant.uncertainty.intervals import normal_quantile


def estimate(
    events: Any,
    quantifiers: Mapping[Any, Quantifier],
    sample_weight: Any = None,
    *,
    by: Any = None,
    level: float = 0.95,
) -> xr.Dataset:
    """Each fitted quantifier's `estimate`, along a `method` dimension.

    The events are read once, and quantifiers with equal classifiers share their scores; only a
    likelihood that has no tally takes passes of its own. Select a
    method with `result.sel({"method": name})`, since xarray reserves that keyword.
    """
    if not isinstance(quantifiers, Mapping) or not quantifiers:
        raise TypeError('Pass fitted quantifiers by name, as in {"HDx": HDx().fit(reference)}.')
    z = normal_quantile(level)
    jobs = {
        name: q._job(events, sample_weight, by, squares=True) for name, q in quantifiers.items()
    }
    classes = {tuple(q.classes_.tolist()) for q in quantifiers.values()}
    if len(classes) > 1:
        raise ValueError(f"The quantifiers must share their classes; they have {listing(classes)}.")
    merging = [name for name, q in quantifiers.items() if q.representation_._mergeable]
    tallies = tally_events([jobs[name] for name in merging], "estimate") if merging else []
    tally_of = dict(zip(merging, tallies, strict=True))
    results = [
        q._result(
            q._match_tally(tally_of[name]) if name in tally_of else q._match_events(jobs[name]), z
        )
        for name, q in quantifiers.items()
    ]
    return xr.concat(
        results, "method", data_vars="all", combine_attrs="drop_conflicts"
    ).assign_coords(method=list(quantifiers))
