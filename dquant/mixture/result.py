"""Solved groups as labelled xarray objects."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dquant.events.schema import COMPONENT
from dquant.events.tally import Tally

MAX_RESULT_GROUPS = 10**7

# What a combination of keys that no event has gets, by the kind of dtype.
_ABSENT = {"f": np.nan, "i": 0, "U": "empty"}


class Answers:
    """The variables of groups that are solved a part at a time, without the parts' sums."""

    def __init__(self) -> None:
        self.left_out = {"n_ungrouped": 0, "n_rejected": 0}
        self._groups: list[Any] = []
        self._parts: list[dict[str, NDArray[Any]]] = []

    def add(self, counts: Tally, variables: dict[str, NDArray[Any]]) -> None:
        self.left_out = {name: n + getattr(counts, name) for name, n in self.left_out.items()}
        self._groups.append(counts.groups)
        self._parts.append(variables)

    def groups(self) -> pd.Index | None:
        return self._groups[0].append(self._groups[1:]) if self._groups[1:] else self._groups[0]

    def variables(self) -> dict[str, NDArray[Any]]:
        if len(self._parts) == 1:
            return self._parts[0]
        return {name: np.concatenate([p[name] for p in self._parts]) for name in self._parts[0]}


def labelled(
    variables: dict[str, NDArray[Any]], groups: pd.Index | None, classes: NDArray[Any]
) -> xr.Dataset:
    """Arrays of shape (group[, component[, component]]), with a dimension for each group key."""
    coords = {} if groups is None else {groups.name: groups}
    places: Any = None
    if isinstance(groups, pd.MultiIndex):
        groups = groups.remove_unused_levels()
        coords = {level.name: level.sort_values() for level in groups.levels}
        places = tuple(coords[n].get_indexer(groups.get_level_values(n)) for n in groups.names)
    shape = tuple(map(len, coords.values()))
    if prod(shape) > MAX_RESULT_GROUPS:
        raise ValueError(
            f"The keys {list(coords)} span {prod(shape):,} combinations; the limit is "
            f"{MAX_RESULT_GROUPS:,}. Group by fewer keys, or by one that combines them."
        )
    class_dims = [COMPONENT, f"{COMPONENT}_other"][: max(a.ndim for a in variables.values()) - 1]
    for name in set(coords) & {*variables, *class_dims, "method"}:
        raise ValueError(f"The result uses the name {name!r} itself. Rename that group key.")
    data = {}
    for name, array in variables.items():
        dims = (*coords, *class_dims[: array.ndim - 1])
        if places is not None:
            full = np.full((*shape, *array.shape[1:]), _ABSENT[array.dtype.kind], array.dtype)
            full[places], array = array, full
        data[name] = dims, array[0] if groups is None else array
    plain = {name: _coordinate(index) for name, index in coords.items()}
    return xr.Dataset(data, {**plain, **dict.fromkeys(class_dims, classes)})


def _coordinate(keys: pd.Index) -> NDArray[Any]:
    """Run numbers become floats when a table stacks them with its features, or has gaps in them."""
    values = keys.to_numpy()
    whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else values
