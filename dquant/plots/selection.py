"""Choosing the classes, the group or the variables that a picture shows."""

from typing import Any

import numpy as np
import xarray as xr

from dquant.checks import listing
from dquant.events.tally import Tally
from dquant.plots.style import text


def place_of(wanted: Any, labels: Any, name: str) -> int:
    known = np.asarray(labels).tolist()
    if np.ndim(wanted) or wanted not in known:
        raise ValueError(f"{name} must be one of {listing(known, 30)}; received {wanted!r}.")
    return known.index(wanted)


def places_of(components: Any, classes: Any) -> list[int]:
    """`components` is one class, several, or None for all."""
    if components is None:
        return list(range(len(classes)))
    several = list(components) if np.ndim(components) else [components]
    return [place_of(each, classes, "A component") for each in several or [[]]]


def with_variables(given: Any, names: list[str], source: str) -> xr.Dataset:
    """The Dataset, with `component` as a dimension even where one class was selected."""
    if not isinstance(given, xr.Dataset) or not {*names, "component"} <= set(given.variables):
        raise TypeError(
            f"Expected a Dataset with {listing(names)} by component; received "
            f"{type(given).__name__}. Pass the result of {source}."
        )
    return given if "component" in given.dims else given.expand_dims("component")


def pooled(tally: Tally) -> Tally:
    """All the groups as one."""
    sums = {name: array.sum(axis=0, keepdims=True) for name, array in tally.sums.items()}
    return Tally(sums, None, tally.fingerprint)


def one_group(tally: Tally, group: Any) -> tuple[Tally, str]:
    """That group's tally, or all groups as one, and words that say which."""
    if group is None:
        return pooled(tally), "" if tally.groups is None else "all groups together"
    part = tally.select(tally.positions([group]))
    assert part.groups is not None
    return pooled(part), f"{text(tuple(tally.by))} = {text(part.groups[0])}"
