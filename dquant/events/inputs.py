"""One form for every kind of event input: NumPy, SciPy sparse, pandas, Dask and xarray."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import listing
from dquant.events.cut import Cut
from dquant.events.fields import Field, Selection
from dquant.events.schema import (
    COLUMN_DIMENSION,
    EVENT,
    FEATURES,
    LABEL,
    POSTERIORS,
    UNCHOSEN,
    WEIGHT,
    check_variable,
)

GROUP, MASK = "group", "where"


@dataclass(frozen=True)
class Events:
    """Arrays with one row an event, each in memory or in Dask. Nothing has been read."""

    name: str  # What messages call `values`.
    values: Any
    columns: NDArray[Any] | None  # Labels of the columns of `values`.
    weight: Any | None
    keys: Mapping[Any, Field] = field(default_factory=dict)  # What to group by.
    others: Mapping[str, Any] = field(default_factory=dict)  # The arrays of keys and of the cut.
    selection: Selection | None = None
    spare: Collection[Any] = ()  # Columns that are there for a key or the cut, if not as values.

    @classmethod
    def keyed(cls, name: str, values: Any, weight: Any, key: str, keys: Any) -> "Events":
        return cls(name, values, None, weight, {key: Field(key)}, {key: keys})

    @property
    def arrays(self) -> dict[str, Any]:
        weight = {} if self.weight is None else {WEIGHT: self.weight}
        return {self.name: self.values, **weight, **self.others}


def is_path(X: Any) -> bool:
    """Whether this names stored events: a path, a URL, or a list of them."""
    if isinstance(X, list | tuple) and X:
        return all(map(is_path, X))
    return isinstance(X, str) or hasattr(X, "__fspath__")


def is_plain(X: Any) -> bool:
    """Whether results go back as NumPy arrays rather than labelled ones."""
    return not (
        isinstance(X, xr.Dataset | xr.DataArray) or hasattr(X, "__dask_graph__") or is_path(X)
    )


def as_events(
    X: Any,
    variable: str | None,
    sample_weight: Any = None,
    by: Any = None,
    columns: Any = None,
    where: Any = None,
) -> Events:
    """`variable` is taken from a Dataset; None takes its features, or else its posteriors.

    A table's label, weight, key and cut columns are no values, unless they are among `columns`.
    """
    if by is None:
        given = []
    elif isinstance(by, str):
        given = [(by, by)]
    elif _lists_names(X, by):
        given = [(name, name) for name in by]
    else:
        given = [(GROUP, by)]
    wanted = () if columns is None else list(columns)
    return _assemble(X, variable, sample_weight, given, where, wanted)


def as_reference(
    X: Any, variable: str | None, y: Any, sample_weight: Any, where: Any = None
) -> Events:
    """Labelled events, whose one key is the class."""
    if y is None and not (isinstance(X, xr.Dataset | xr.DataArray | pd.DataFrame)):
        raise ValueError(
            "fit needs each event's class. Pass y, or a Dataset with a 'label', as open_events "
            "gives for a path."
        )
    table = isinstance(X, pd.DataFrame) and y is not None and not isinstance(y, str)
    if table and sample_weight is None and WEIGHT in X:
        raise ValueError(
            "The column 'weight' may be a feature or the events' weights. Pass "
            'sample_weight="weight" for the latter, or rename the column.'
        )
    return _assemble(X, variable, sample_weight, [(LABEL, LABEL if y is None else y)], where)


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


def event_major(X: xr.Dataset | xr.DataArray, variable: str | None) -> xr.DataArray:
    """The array of values, with events along its first dimension."""
    if isinstance(X, xr.Dataset):
        variable = variable or (POSTERIORS if FEATURES not in X and POSTERIORS in X else FEATURES)
        if variable not in X:
            hint = ' For scored events, pass estimator="precomputed" to a method that takes it.'
            raise ValueError(
                f"The Dataset needs a variable {variable!r}; it has {listing(X.data_vars)}."
                + (hint if POSTERIORS in X and variable == FEATURES else "")
            )
        check_variable(variable, X[variable])
        X = X[variable]
    return X.transpose(EVENT, ...) if EVENT in X.dims and X.dims[0] != EVENT else X


def _assemble(
    X: Any,
    variable: str | None,
    weight: Any,
    by: list[tuple[str, Any]],
    where: Any,
    wanted: Any = (),
) -> Events:
    is_feature = isinstance(X, pd.DataFrame) and WEIGHT in wanted
    if weight is None and WEIGHT in _variables(X) and not is_feature:
        weight = WEIGHT
    finder = _Finder(X)
    keys = dict(finder.key(name, given) for name, given in by)
    if len(keys) < len(by):
        raise ValueError("by names one variable twice. Name each once.")
    named = [*finder.used, *([weight] if isinstance(weight, str) else [])]
    selection = None if where is None or where is True else finder.selection(where)
    if weight is not None:
        weight = _numeric(_per_event(X, weight, WEIGHT), WEIGHT)
    name, columns, spare = variable or FEATURES, None, finder.used
    if isinstance(X, xr.Dataset | xr.DataArray):
        array = event_major(X, variable)
        name = str(array.name) if isinstance(X, xr.Dataset) else name
        if array.ndim == 2 and array.dims[1] in array.coords:
            columns = array[array.dims[1]].values
            spare = columns.tolist() if array.encoding.get(UNCHOSEN) else spare
        if (
            columns is not None
            and not wanted
            and set(named) & set(columns.tolist()) - {*_variables(X)}
        ):
            raise ValueError(
                f"{listing(set(named) & set(columns.tolist()))} is among the {name}, so it cannot "
                "also label or group the events. Open them again with label= or features=."
            )
        X = array.data
    elif isinstance(X, pd.DataFrame):
        named += [LABEL] if wanted and LABEL in X else []
        # A measurement that is cut on stays a feature, unless the fit says otherwise.
        named += [n for n in finder.used if wanted or X[n].dtype.kind not in "iuf"]
        X = X.drop(columns=[n for n in named if n not in wanted]) if named else X
        columns = None if X.columns.equals(pd.RangeIndex(X.shape[1])) else X.columns.to_numpy()
        X = _table_values(X)
    return Events(name, _matrix(X, name), columns, weight, keys, finder.arrays, selection, spare)


class _Finder:
    """Looks up keys and the inputs of a cut, among variables and then among labelled columns."""

    def __init__(self, X: Any) -> None:
        self.X, self.arrays, self.used = X, dict[str, Any](), list[str]()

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
            if given not in _variables(self.X) and (found := _columns(self.X).get(given)):
                self.arrays[slot] = found[0].data
                return found[1]
        self.arrays[slot] = _per_event(self.X, given, role)
        return None


def _columns(X: Any) -> dict[Any, tuple[xr.DataArray, int]]:
    """Each labelled column's matrix and place."""
    if not isinstance(X, xr.Dataset | xr.DataArray):
        return {}
    names = [name for name in reversed(COLUMN_DIMENSION) if name in _variables(X)]
    matrices = [event_major(X, name) for name in (names if isinstance(X, xr.Dataset) else [None])]
    return {
        label: (matrix, place)
        for matrix in matrices
        if matrix.ndim == 2 and matrix.dims[1] in matrix.coords
        for place, label in enumerate(matrix[matrix.dims[1]].values.tolist())
    }


def _names_of(X: Any) -> str:
    return listing([*_variables(X), *_columns(X)], 30) or "no named variables"


def _has(X: Any, name: str) -> bool:
    return name in _variables(X) or name in _columns(X)


def _variables(X: Any) -> Mapping[Any, Any]:
    if isinstance(X, xr.Dataset | xr.DataArray):
        return X.variables if isinstance(X, xr.Dataset) else X.coords
    return X if isinstance(X, pd.DataFrame) else {}


def _lists_names(X: Any, by: Any) -> bool:
    """A list of strings may be names of variables, or a key for each event."""
    if not isinstance(by, list | tuple) or not by or not all(isinstance(b, str) for b in by):
        return False
    n_events = X.sizes.get(EVENT) if isinstance(X, xr.Dataset) else np.shape(X)[0]
    return len(by) != n_events or all(_has(X, name) or _has(X, name.split(":")[0]) for name in by)


def _per_event(X: Any, given: Any, role: str) -> Any:
    if isinstance(given, str):
        if given not in _variables(X):
            raise ValueError(
                f"The events have no variable {given!r}; they have {_names_of(X)}. "
                "Name one that they have, or pass an array with a value for each event."
            )
        given = _variables(X)[given]
    if isinstance(given, xr.DataArray | xr.Variable):
        given = given.data
    if isinstance(getattr(given, "dtype", None), pd.DatetimeTZDtype):
        given = pd.DatetimeIndex(given).tz_convert(None)
    array = _array(given)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{role!r} needs one value for each event; its shape is {array.shape}.")
    return array


def _table_values(table: pd.DataFrame) -> NDArray[Any]:
    dtypes = set(table.dtypes.values)
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        other = [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]
        raise ValueError(f"The columns {listing(other)} do not hold numbers. Drop or encode them.")
    single = all(dtype == np.float32 for dtype in dtypes)
    # Asked for NaN, pandas copies even a table that has no other way to be missing.
    missing = {} if all(isinstance(dtype, np.dtype) for dtype in dtypes) else {"na_value": np.nan}
    return table.to_numpy(np.float32 if single else np.float64, **missing)


def _array(given: Any) -> Any:
    if hasattr(given, "__dask_graph__"):
        if not hasattr(given, "chunks"):
            raise TypeError("Convert a Dask table with .to_dask_array(lengths=True) first.")
        return given
    if np.ma.is_masked(given):
        return given.astype(float if given.dtype.kind in "biuf" else object).filled(np.nan)
    return np.asarray(given)


def _numeric(array: Any, name: str) -> Any:
    if array.dtype.kind == "O":
        return np.where(pd.isna(array), np.nan, array).astype(float)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} must hold real numbers; its dtype is {array.dtype}.")
    return array


def _matrix(X: Any, name: str) -> Any:
    if hasattr(X, "nnz"):
        X = X.tocsr()
        if not X.has_canonical_format:  # Repeated entries would change a row's hash.
            X = X.copy()
            X.sum_duplicates()
        return X
    if is_path(X):
        raise TypeError(f"Expected events, received the path {X!r}. Open it with open_events.")
    array = _numeric(_array(X), name)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(
            f"{name!r} must have a row for each event and at least one column; "
            f"its shape is {array.shape}."
        )
    return array
