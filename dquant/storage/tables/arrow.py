"""Arrow types and values as NumPy ones. Every format hands over its rows in Arrow's form."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from dquant.storage.files import File
from dquant.storage.tables.part import TEXT, TIME, Field


def field_of(name: str, kind: Any) -> Field:
    if isinstance(kind, pa.BaseExtensionType):
        return field_of(name, kind.storage_type)
    if types.is_dictionary(kind):
        return field_of(name, kind.value_type)
    if types.is_null(kind):
        return Field(name, None, has_nulls=True)
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return Field(name, np.dtype(kind.to_pandas_dtype()))
    if types.is_decimal(kind):
        return Field(name, np.dtype(np.float64 if kind.scale else np.int64))
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return Field(name, TEXT)
    if types.is_timestamp(kind) or types.is_date(kind):
        return Field(name, TIME)
    if types.is_duration(kind):
        return Field(name, np.dtype("m8[ns]"))
    if types.is_fixed_size_list(kind):
        item = field_of(name, kind.value_type)
        if item.dtype is not None and item.dtype.kind in "biuf" and not item.shape:
            return item._replace(shape=(kind.list_size,))
    return Field(name, None, left_out=str(kind))


def fill(out: NDArray[Any], values: Any) -> None:
    """Copy `values` into `out`. A value that its dtype cannot hold raises ArrowInvalid."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if values.null_count == len(values) and out.dtype.kind not in "biu":
        out[...] = None  # NumPy turns this into NaN or NaT.
    elif types.is_fixed_size_list(values.type):
        items = values.flatten()  # Without those of null lists.
        rows = np.empty(len(items), out.dtype)
        fill(rows, items)
        present = values.is_valid().to_numpy(zero_copy_only=False) if values.null_count else ...
        if values.null_count:
            out[...] = np.nan
        out[present] = rows.reshape(-1, out.shape[1])
    elif out.dtype == TEXT:
        # One Python string for each distinct value, not for each event.
        coded = values if types.is_dictionary(values.type) else values.dictionary_encode()
        words = coded.dictionary.cast(pa.large_string()).to_numpy(zero_copy_only=False)
        codes = coded.indices.cast(pa.int64()).fill_null(len(words)).to_numpy()
        out[...] = np.append(words, np.array([None]))[codes]
    else:
        if types.is_decimal(values.type):  # Arrow's direct cast is not correctly rounded.
            values = values.cast(pa.string() if values.type.scale else pa.decimal128(38))
        if not types.is_floating(values.type):  # NumPy widens floats as it copies them.
            values = values.cast(pa.from_numpy_dtype(out.dtype))
        if values.null_count and out.dtype.kind in "biu":
            raise pa.ArrowInvalid("it holds nulls, though the file's metadata counts none")
        out[...] = values.to_numpy(zero_copy_only=False)


def open_stream(file: File, **options: Any) -> Any:
    """A local file is read without the GIL."""
    return file.open(**options) if file.address else pa.OSFile(file.path)
