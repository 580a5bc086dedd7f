"""Many quantifiers from one read of the events."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from dquant.checks import listing
from dquant.mixture.estimation import Request
from dquant.mixture.quantifier import Quantifier, fitted
from dquant.urls import PathLike


def estimate(
    events: Any,
    quantifiers: Mapping[Any, Quantifier],
    sample_weight: Any = None,
    *,
    by: Any = None,
    where: Any = None,
    level: float = 0.95,
    state: PathLike | None = None,
) -> xr.Dataset:
    """Each fitted quantifier's `estimate`, along a `method` dimension.

    The events are read once, and quantifiers with equal classifiers share their scores; only a
    likelihood that has no tally takes passes of its own. Select a
    method with `result.sel({"method": name})`, since xarray reserves that keyword.
    """
    if not isinstance(quantifiers, Mapping) or not quantifiers:
        raise TypeError('Pass fitted quantifiers by name, as in {"HDx": HDx().fit(reference)}.')
    fits = list(map(fitted, quantifiers.values()))
    classes = {tuple(fit.classes.tolist()) for fit in fits}
    if len(classes) > 1:
        raise ValueError(f"The quantifiers must share their classes; they have {listing(classes)}.")
    results = Request(events, sample_weight, by, where, state).estimates(fits, level)
    return xr.concat(
        results, "method", data_vars="all", combine_attrs="drop_conflicts"
    ).assign_coords(method=list(quantifiers))
