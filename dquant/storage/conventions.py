"""The CF attributes by which xarray stores times, packed numbers and missing values."""

import base64
import re
import struct
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from numpy.typing import NDArray

from dquant.engine import Column

# How dquant stores times: as int64, where the smallest value is NaT.
TIME_ATTRIBUTES = {
    np.dtype("M8[ns]"): {
        "units": "nanoseconds since 1970-01-01",
        "calendar": "proleptic_gregorian",
    },
    np.dtype("m8[ns]"): {"units": "nanoseconds", "dtype": "timedelta64[ns]"},
}
_MASKS = {"_FillValue", "missing_value"}
_PACKING = {"scale_factor", "add_offset"}
_PACKED_FLOAT = re.compile("[A-Za-z0-9+/]{11}=")  # As xarray writes a mask in format 3.
_STRUCTURE = {"_ARRAY_DIMENSIONS", "coordinates"}


def reserved_attributes(attributes: dict[Any, Any]) -> set[str]:
    """The attributes that tell a reader how to decode, as opposed to describing the values."""
    names = _MASKS | _PACKING | _STRUCTURE | {"_Unsigned", "dtype"}
    if _is_time(attributes):
        names |= {"units", "calendar"}
    return names & attributes.keys()


def decoded(column: Column, array: zarr.Array[Any], measured: bool) -> Column:
    """The values that the stored ones stand for. Only `measured` integers are ever masked."""
    attributes: dict[str, Any] = array.attrs.asdict()
    coding = {name: attributes[name] for name in reserved_attributes(attributes) - _STRUCTURE}
    if column.dtype.kind not in "iuf":
        return column
    scaled = _is_time(coding) or bool(_PACKING & coding.keys())
    # Format 2 has one field for the mask and the fill, and zarr's default of 0 is no mask.
    fill = array.fill_value if "_ARRAY_DIMENSIONS" in attributes else None
    if fill is not None and (fill != 0 or _PACKING & coding.keys()):
        coding.setdefault("_FillValue", fill)
    if array.metadata.zarr_format == 3 and _PACKED_FLOAT.fullmatch(str(coding.get("_FillValue"))):
        (coding["_FillValue"],) = struct.unpack("<d", base64.b64decode(coding["_FillValue"]))
    exact = column.dtype.kind != "f" and not (measured or scaled)  # Labels and keys stay integers.
    for name in _MASKS & coding.keys():
        values = pd.to_numeric(np.ravel(coding.pop(name)), errors="coerce")
        if not (exact or pd.isna(values).all()):
            coding[name] = values[0] if len(values) == 1 else values
    try:
        return _Decoded(column, coding) if coding else column
    except ValueError:  # A calendar that NumPy lacks: the numbers still tell groups apart.
        return column


def _is_time(attributes: dict[Any, Any]) -> bool:
    return " since " in str(attributes.get("units")) or "timedelta" in str(attributes.get("dtype"))


class _Decoded(Column):
    def __init__(self, stored: Column, coding: dict[str, Any]) -> None:
        self.stored, self.coding = stored, coding
        self.token, self.shape = stored.token, stored.shape
        self.dtype = self._decode(np.zeros(1, stored.dtype)).dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        values = self.stored.read(start, stop)
        if not values.size:
            return np.empty(values.shape, self.dtype)
        return self._decode(values.ravel()).astype(self.dtype, copy=False).reshape(values.shape)

    def _decode(self, values: NDArray[Any]) -> NDArray[Any]:
        for dtype, attributes in TIME_ATTRIBUTES.items():
            if self.coding == attributes and values.dtype == np.int64:
                return values.view(dtype)
        return xr.decode_cf(
            xr.Dataset({"values": ("row", values, self.coding)}),
            decode_times=xr.coders.CFDatetimeCoder(use_cftime=False, time_unit="ns"),
            decode_timedelta=xr.coders.CFTimedeltaCoder(time_unit="ns"),
        )["values"].to_numpy()
