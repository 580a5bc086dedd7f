"""Finding weights, keys and the inputs of a cut by name."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dquant.checks import listing
from dquant.events.arrays import as_array, is_lazy
from dquant.events.cut import Cut
from dquant.events.fields import Field, Selection
from dquant.events.schema import (
    COLUMN_DIMENSION,
    EVENT,
    LABEL,
    event_major,
)

MASK = "where"


class Lookup:
    """Looks up keys and the inputs of a cut, among variables and then among labelled columns."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.arrays: dict[str, Any] = {}
        self.used: list[str] = []

    def key(self, name: str, given: Any) -> tuple[str, Field]:
        period: list[str] = []
        if isinstance(given, str) and given is name and not _has(self.X, given):
            parts = given.split(":")
            known = (n for n in range(len(parts), 0, -1) if _has(self.X, ":".join(parts[:n])))
            length = next(known, 1)
            name, period = ":".join(parts[:length]), parts[length:]
            given = name
        slot = f"key {name!r}"
        return name, Field.of(slot, self._find(slot, given, name), *period)

    def selection(self, where: Any) -> Selection:
        if not isinstance(where, str):
            return Selection(Cut(MASK), {MASK: Field(MASK, self._find(MASK, where, MASK))})
        cut = Cut(f"`{where}`" if _has(self.X, where) else where)
        if unknown := [name for name in cut.names if not _has(self.X, name)]:
            raise ValueError(
                f"The cut names {listing(unknown)}, but the events have {_names_of(self.X)}. Put "
                "quotes around text, and backticks around a name with spaces or signs."
            )
        slots = {name: f"cut on {name!r}" for name in cut.names}
        return Selection(cut, {n: Field(s, self._find(s, n, n)) for n, s in slots.items()})

    def _find(self, slot: str, given: Any, role: str) -> int | None:
        """Put the array in its slot, and say which column is meant if it is a matrix."""
        if isinstance(given, str):
            self.used.append(given)
            if given not in variables(self.X) and (found := _columns(self.X).get(given)):
                self.arrays[slot] = found[0].data
                return found[1]
        self.arrays[slot] = per_event(self.X, given, role)
        return None


def _columns(X: Any) -> dict[Any, tuple[xr.DataArray, int]]:
    """Each labelled column's matrix and place."""
    if not isinstance(X, xr.Dataset | xr.DataArray):
        return {}
    names = [name for name in reversed(COLUMN_DIMENSION) if name in variables(X)]
    matrices = [event_major(X, name) for name in (names if isinstance(X, xr.Dataset) else [None])]
    return {
        label: (matrix, place)
        for matrix in matrices
        if matrix.ndim == 2 and matrix.dims[1] in matrix.coords
        for place, label in enumerate(matrix[matrix.dims[1]].values.tolist())
    }


def _names_of(X: Any) -> str:
    return listing([*variables(X), *_columns(X)], 30) or "no named variables"


def _has(X: Any, name: str) -> bool:
    return name in variables(X) or name in _columns(X)


def variables(X: Any) -> Mapping[Any, Any]:
    if isinstance(X, xr.Dataset | xr.DataArray):
        return X.variables if isinstance(X, xr.Dataset) else X.coords
    return X if isinstance(X, pd.DataFrame) else {}


def lists_names(X: Any, by: Any) -> bool:
    """A list of strings may be names of variables, or a key for each event."""
    if not isinstance(by, list | tuple) or not by or not all(isinstance(b, str) for b in by):
        return False
    n_events = X.sizes.get(EVENT) if isinstance(X, xr.Dataset) else np.shape(X)[0]
    return len(by) != n_events or all(_has(X, name) or _has(X, name.split(":")[0]) for name in by)


def per_event(X: Any, given: Any, role: str) -> Any:
    if isinstance(given, str):
        if given not in variables(X):
            raise ValueError(
                f"The events have no variable {given!r}; they have {_names_of(X)}. "
                "Name one that they have, or pass an array with a value for each event."
            )
        given = variables(X)[given]
    if isinstance(given, xr.DataArray | xr.Variable):
        given = given.data
    if isinstance(getattr(given, "dtype", None), pd.DatetimeTZDtype):
        given = pd.DatetimeIndex(given).tz_convert(None)
    elif isinstance(getattr(given, "dtype", None), pd.StringDtype) and not is_lazy(given):
        # One Python string for each value, not for each event.
        codes, words = pd.factorize(given, use_na_sentinel=False)
        given = np.asarray(words, object)[codes]
    array = as_array(given)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{role!r} needs one value for each event; its shape is {array.shape}.")
    return array


def mentioned_names(by: Any, where: Any) -> list[str]:
    """The variables that `by` and `where` may mean, before there are events to look them up in."""
    keys = by if isinstance(by, list | tuple) else [by]
    names = [key.split(":")[0] for key in keys if isinstance(key, str)]
    with suppress(ValueError):  # It may be a name that no cut could spell.
        names += Cut(where).names if isinstance(where, str) else []
    return list(dict.fromkeys(names))


def cut_applies(cut: str, X: Any) -> bool:
    """Whether a reference's cut is on something that these events have, other than the class."""
    return any(_has(X, name) for name in {cut, *mentioned_names(None, cut)} - {LABEL})
