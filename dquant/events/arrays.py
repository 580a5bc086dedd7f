"""Whatever holds numbers, as a NumPy, Dask or sparse array."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dquant.checks import is_sparse, listing


def is_lazy(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def is_path(X: Any) -> bool:
    """Whether this names stored events: a path, a URL, or a list of them."""
    if isinstance(X, list | tuple) and X:
        return all(map(is_path, X))
    return isinstance(X, str) or hasattr(X, "__fspath__")


def table_values(table: pd.DataFrame) -> NDArray[Any]:
    dtypes = set(table.dtypes.values)
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        other = [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]
        raise ValueError(f"The columns {listing(other)} do not hold numbers. Drop or encode them.")
    single = all(dtype == np.float32 for dtype in dtypes)
    # Asked for NaN, pandas copies even a table that has no other way to be missing.
    missing = {} if all(isinstance(dtype, np.dtype) for dtype in dtypes) else {"na_value": np.nan}
    return table.to_numpy(np.float32 if single else np.float64, **missing)


def as_array(given: Any) -> Any:
    if is_lazy(given):
        if not hasattr(given, "chunks"):
            raise TypeError("Convert a Dask table with .to_dask_array(lengths=True) first.")
        return given
    if np.ma.is_masked(given):
        return given.astype(float if given.dtype.kind in "biuf" else object).filled(np.nan)
    return np.asarray(given)


def as_numeric(array: Any, name: str) -> Any:
    if array.dtype.kind == "O":
        return np.where(pd.isna(array), np.nan, array).astype(float)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} must hold real numbers; its dtype is {array.dtype}.")
    return array


def as_matrix(X: Any, name: str) -> Any:
    if is_sparse(X):
        X = X.tocsr()
        if not X.has_canonical_format:  # Repeated entries would change a row's hash.
            X = X.copy()
            X.sum_duplicates()
        return X
    if is_path(X):
        raise TypeError(f"Expected events, received the path {X!r}. Open it with open_events.")
    array = as_numeric(as_array(X), name)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(
            f"{name!r} must have a row for each event and at least one column; "
            f"its shape is {array.shape}."
        )
    return array


def take_rows(values: Any, rows: NDArray[np.intp]) -> Any:
    """`values[rows]`, for rows that ascend. NumPy indexes short rows slowly."""
    if len(rows) == values.shape[0]:
        return values
    return values[rows] if is_sparse(values) else values.take(rows, axis=0)
