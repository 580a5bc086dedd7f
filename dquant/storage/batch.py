"""Checks a Dataset on its way into a store, and converts its values without loss."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import label_order, listing
from dquant.events.block import EventError
from dquant.events.schema import COLUMN_DIMENSION, EVENT, check_variable
from dquant.storage.assembly import EVENT_ID, column_labels
from dquant.storage.conventions import reserved_attributes
from dquant.storage.manifest import METADATA, WORKSPACE
from dquant.storage.source import Source


def checked_batch(dataset: xr.Dataset, store: Source | None, *, by_value: bool) -> xr.Dataset:
    """The Dataset with `event` first and unindexed, once it is known to fit `store`.

    With `by_value`, any number fits for now, and `convert` refuses those that would change.
    """
    if not isinstance(dataset, xr.Dataset):
        raise TypeError(
            f"Expected an xarray.Dataset; received {type(dataset).__name__}. Wrap an array as "
            "xarray.Dataset({'features': (('event', 'feature'), array)})."
        )
    dataset = _without_index(dataset, store)
    dataset = _without_pandas_dtypes(dataset)
    for name, variable in dataset.variables.items():
        _check_name(name)
        if variable.dtype.kind not in "biufcmMOSTU":
            raise ValueError(f"{name!r} has the dtype {variable.dtype}. Store numbers or strings.")
        if reserved := reserved_attributes(variable.attrs):
            raise ValueError(
                f"The attributes {listing(sorted(reserved))} of {name!r} would make readers change "
                "its values. Apply them with xarray.decode_cf(), or delete them."
            )
        if name in COLUMN_DIMENSION.values():
            if variable.dims != (name,):
                raise ValueError(f"The name {name!r} is kept for column labels. Use .rename().")
            label_order(variable.values, variable.values, f"The {name} labels")
        elif EVENT in variable.dims:
            check_variable(str(name), variable)
        else:
            raise ValueError(
                f"{name!r} has no {EVENT!r} dimension. Give it one with .rename(), or remove it "
                "with .drop_vars()."
            )
    if EVENT not in dataset.dims or any(n == 0 for d, n in dataset.sizes.items() if d != EVENT):
        raise ValueError(f"The Dataset has no columns along {EVENT!r}, so nothing to write.")
    dataset = dataset.transpose(EVENT, ...)
    if store:
        _check_fit(dataset, store, by_value)
    return dataset


def column_orders(batch: xr.Dataset, store: Source) -> dict[str, NDArray[np.intp]]:
    """For each matrix labelled on both sides, the batch's columns in the store's order."""
    return {
        name: label_order(batch[dim].values, column_labels(store, dim), f"The new {dim} labels")
        for name, dim in COLUMN_DIMENSION.items()
        if name in batch and dim in batch.coords and dim in store.variables
    }


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that values have once read back."""
    if dtype.kind in "OSTU":
        return np.dtype(object)
    return np.dtype(f"{dtype.kind}8[ns]") if dtype.kind in "mM" else dtype.newbyteorder("=")


def convert(name: str, values: NDArray[Any], dtype: np.dtype[Any], start: int) -> NDArray[Any]:
    """The values as `dtype`, with times as integers; an error if any value would change."""
    if dtype.kind == "O":
        converted = (np.strings.decode(values) if values.dtype.kind == "S" else values).astype("O")
        if pd.api.types.infer_dtype(converted, skipna=False) != "string":
            wrong = np.array([not isinstance(value, str) for value in converted])
            _refuse(name, values, wrong, start, "a string. Fill gaps, or convert it")
        return converted
    if values.dtype.kind in "mM":
        # Some NumPy versions wrap a time that is out of range, and others raise.
        limit = np.array(np.iinfo(np.int64).max).view(dtype)
        coarse = np.result_type(values.dtype, dtype) == dtype
        if coarse and values.dtype != dtype:
            ticks = np.abs(values.astype(np.int64))  # NaT stays negative.
            wrong = ticks > limit.astype(values.dtype).astype(np.int64)
            _refuse(name, values, wrong, start, f"in the range of {dtype}. Store it as a number")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype, copy=False)
    if converted is not values:
        with np.errstate(invalid="ignore"):
            wrong = (converted.astype(values.dtype) != values) & (
                (values == values) | (dtype.kind in "biu")
            )
        _refuse(name, values, wrong, start, f"exact as {dtype}. Mend it, or store another dtype")
    return converted.view(np.int64) if dtype.kind in "mM" else converted


def json_attributes(owner: str, attributes: Mapping[Any, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufU":
            return value.tolist()
        raise TypeError(f"{value!r} has no JSON form")

    try:
        return json.loads(json.dumps(dict(attributes), default=plain))
    except TypeError as error:
        raise TypeError(f"In the attributes of {owner}, {error}. Make it a string.") from None


def _refuse(name: str, values: NDArray[Any], wrong: NDArray[Any], start: int, need: str) -> None:
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        fault = f" is {values[place]}, which is not {need}."
        raise EventError(start + int(place[0]), repr(name), fault)


def _without_index(dataset: xr.Dataset, store: Source | None) -> xr.Dataset:
    """An index that says more than the events' positions is kept under another name."""
    if EVENT not in dataset.variables:
        return dataset
    index = dataset.indexes.get(EVENT)
    if isinstance(index, pd.MultiIndex):
        return dataset.reset_index(EVENT)
    stored = store.variables if store else {}
    n_stored = max((v.shape[0] for v in stored.values() if v.dims[0] == EVENT), default=0)
    positions = [pd.RangeIndex(first, first + dataset.sizes[EVENT]) for first in (0, n_stored)]
    trivial = index is not None and any(map(index.equals, positions))
    if trivial and (EVENT_ID not in stored or EVENT_ID in dataset.variables):
        return dataset.drop_vars(EVENT)
    if EVENT_ID in dataset.variables or (store and EVENT_ID not in stored):
        raise ValueError(
            f"The index on {EVENT!r} would be stored as {EVENT_ID!r}, which the Dataset already "
            f"has or the store lacks. Remove the index with .drop_vars({EVENT!r})."
        )
    values = dataset.variables[EVENT].to_base_variable()
    return dataset.drop_vars(EVENT).assign_coords({EVENT_ID: values})


def _without_pandas_dtypes(dataset: xr.Dataset) -> xr.Dataset:
    """Categories and Python objects become plain values, and times with a zone become UTC."""
    dataset = dataset.copy()
    for name, variable in dict(dataset.variables).items():
        values = variable.data
        if pd.api.types.is_extension_array_dtype(variable.dtype):
            values = np.asarray(values)
        objects = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
        contents = pd.api.types.infer_dtype(values) if objects else None
        if contents in ("integer", "floating", "boolean"):
            values = pd.Series(values).infer_objects().to_numpy()
        elif contents in ("datetime", "date"):
            values = pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
        if values.dtype != variable.dtype:
            dataset[name] = variable.dims, values, variable.attrs
    return dataset


def _check_name(name: Any) -> None:
    usable = isinstance(name, str) and re.fullmatch(r"(?!\.|__)[^/\\]+", name)
    if not usable or name in (METADATA, WORKSPACE):
        raise ValueError(
            f"{name!r} cannot name a stored variable. Use .rename() to give it a string with no "
            "slash that does not start with '.' or '__'."
        )


def _check_fit(batch: xr.Dataset, store: Source, by_value: bool) -> None:
    names = [name for name, variable in store.variables.items() if EVENT in variable.dims]
    given = [name for name, variable in batch.variables.items() if EVENT in variable.dims]
    label_order(given, names, "The new variables")
    column_orders(batch, store)
    for name in names:
        column, new = store.column(name), batch[name]
        if new.shape[1:] != column.shape[1:]:
            raise ValueError(
                f"{name!r} has {new.shape[1]} columns, but the store has {column.shape[1]}. "
                "Append the same columns, or start a new store."
            )
        have, want = stored_dtype(new.dtype), column.dtype
        numbers = have.kind in "biufc" and want.kind in "biufc"
        if have != want and not (numbers and (by_value or np.can_cast(have, want))):
            raise ValueError(
                f"{name!r} is {new.dtype}, but the store holds it as "
                f"{'str' if want.kind == 'O' else want}, which could change its values. If they "
                "fit, convert it; otherwise start a new store."
            )
