"""The two kinds of argument in the ratio algebra: event matrices, and a number for each class."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import is_sparse, label_order, unit_sum_tolerance
from dquant.events.inputs import Events, as_events
from dquant.events.schema import COMPONENT, EVENT, event_major


def component_matrix(given: Any, name: str, weights: Any = None) -> tuple[Events, Any]:
    """The events, and the DataArray whose labels results should keep, if there is one."""
    like = None
    if isinstance(given, xr.Dataset | xr.DataArray):
        like = event_major(given, name)
        if like.dims[:1] == (COMPONENT,) and EVENT not in like.dims:
            given = like = like.T
    shape = np.shape(given if like is None else like)
    if len(shape) != 2 or is_sparse(given):
        raise ValueError(
            f"{name} must be a dense matrix of shape (event, component); received shape {shape}."
        )
    return as_events(given, name, weights), like


@dataclass(frozen=True)
class PerComponent:
    """One finite number for each component, with labels if they were given."""

    name: str
    values: NDArray[np.float64]
    labels: list[Any] | None

    @classmethod
    def of(cls, given: Any, name: str, *, fractions: bool) -> "PerComponent":
        """With `fractions`, the numbers must also be positive and sum to one."""
        labels = None
        if isinstance(given, xr.DataArray) and given.ndim == 1 and given.dims[0] in given.coords:
            labels = given[given.dims[0]].values.tolist()
        elif isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex):
            labels = given.index.tolist()
        elif isinstance(given, Mapping):
            labels, given = list(given), list(given.values())
        array = np.asarray(given)
        if array.ndim != 1 or not array.size or array.dtype.kind not in "biuf":
            raise ValueError(f"{name} must be one number for each component; received {given!r}.")
        values = array.astype(np.float64)
        values.flags.writeable = False
        if not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite; received {values}.")
        if fractions and (values <= 0).any():
            raise ValueError(f"{name} must be strictly positive; received {values}.")
        if fractions and abs(values.sum() - 1) > unit_sum_tolerance(array.dtype):
            raise ValueError(f"{name} must sum to one; {values} sums to {values.sum():.7g}.")
        return cls(name, values, labels)

    def aligned(self, events: Events) -> NDArray[np.float64]:
        """The numbers in the order of the events' columns."""
        width = events.values.shape[1]
        columns = events.columns
        if columns is None and set(self.labels or ()) == set(range(width)):
            columns = np.arange(width)
        if self.labels is not None and columns is not None:
            return self.values[label_order(self.labels, columns, f"The labels of {self.name}")]
        if len(self.values) != width:
            raise ValueError(
                f"{self.name} has {len(self.values)} entries, but {events.name} has {width} "
                "columns. Their shapes must agree: give one entry for each component."
            )
        return self.values


def reference_index(reference_component: Any, n_components: int) -> int:
    if isinstance(reference_component, bool) or not isinstance(reference_component, Integral):
        raise TypeError(
            f"reference_component must be an integer position; received {reference_component!r}."
        )
    if n_components < 2:
        raise ValueError("A mixture needs at least two components; received one.")
    if not -n_components <= int(reference_component) < n_components:
        raise ValueError(
            f"reference_component must be from {-n_components} to {n_components - 1}; "
            f"received {reference_component}."
        )
    return int(reference_component) % n_components
