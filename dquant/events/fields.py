"""Group keys and cuts: where in a block their values are, and what is made of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dquant.checks import check_choice, listing
from dquant.events.block import Block
from dquant.events.cut import Cut

PERIODS = {"minute": "m", "hour": "h", "day": "D", "week": "W", "month": "M", "year": "Y"}
UNIX_UNITS = ("s", "ms", "us", "ns")
_TO_MONDAY = np.timedelta64(3, "D")  # NumPy's weeks start on Thursdays.


@dataclass(frozen=True)
class Field:
    """One value for each event: a block's array, or a column of it, perhaps floored to a period."""

    slot: str
    column: int | None = None
    period: str | None = None
    unit: str | None = None  # Of a time given as a number since 1970.
    zone: str | None = None

    def __post_init__(self) -> None:
        if self.period is not None:
            check_choice("The period after a colon", self.period, PERIODS)
        try:
            if self.zone is not None:
                ZoneInfo(self.zone)
        except (KeyError, OSError, ValueError):
            raise ValueError(
                f"After the period comes a time zone such as Europe/Berlin, or a Unix time's unit "
                f"({listing(UNIX_UNITS)}); received {self.zone!r}."
            ) from None

    @classmethod
    def of(cls, slot: str, column: int | None, period: str | None = None, *more: str) -> "Field":
        unit = next((each for each in more if each in UNIX_UNITS), None)
        return cls(slot, column, period, unit, ":".join(e for e in more if e != unit) or None)

    def values(self, block: Block) -> NDArray[Any]:
        array = block.arrays[self.slot]
        return array if self.column is None else array[:, self.column]

    def keys(self, block: Block, chosen: NDArray[np.bool_] | None) -> NDArray[Any]:
        values = self.values(block) if chosen is None else self.values(block)[chosen]
        if self.period is not None:
            shift = _TO_MONDAY * (self.period == "week")
            times = self._times(values)
            if self.zone is not None:
                local = pd.DatetimeIndex(times, tz="UTC").tz_convert(self.zone)
                times = local.tz_localize(None).to_numpy()
            floored = (times + shift if shift else times).astype(f"M8[{PERIODS[self.period]}]")
            return floored.astype("M8[s]") - shift
        return values

    def _times(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.kind == "M":
            return values
        if values.dtype.kind == "f" and np.isnan(values).all():  # A column with nothing in it.
            return np.full(len(values), "NaT", "M8[s]")
        if values.dtype.kind in "iuf" and self.unit is not None:
            return pd.to_datetime(np.floor(values), unit=self.unit).to_numpy()
        if values.dtype.kind in "OUT":
            try:
                return utc_times(values, "ISO8601", "raise")
            except ValueError:
                pass
        raise ValueError(
            f"Grouping by {self.period} needs timestamps, but the {self.slot} holds "
            f"{'other text' if values.dtype.kind in 'OUT' else values.dtype}. For a Unix time, "
            f'add its unit, as in "time:{self.period}:s".'
        )


@dataclass(frozen=True)
class Selection:
    """A cut, and the fields that it reads."""

    cut: Cut
    fields: Mapping[str, Field]

    def __call__(self, block: Block) -> NDArray[np.bool_]:
        return self.cut({name: field.values(block) for name, field in self.fields.items()})


def utc_times(texts: Any, form: str, errors: Any) -> NDArray[Any]:
    """In two parts, as pandas 2 gives a time without an offset that of the time before it."""
    texts = pd.Series(texts, dtype=object)
    zoned = texts.astype(str).str.contains(r"\d:\d.*[Z+-]", na=False).to_numpy(bool)
    times = np.empty(len(texts), "M8[ns]")
    for rows in (zoned, ~zoned):
        parsed = pd.to_datetime(texts[rows], format=form, utc=True, errors=errors)
        parsed = parsed.dt.tz_convert(None)
        if errors == "coerce":
            parsed = parsed.where(parsed.between("1678-01-01", "2262-01-01"))
        times[rows] = parsed.dt.as_unit("ns")
    return times
