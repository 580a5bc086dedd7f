"""Errors of estimated fractions. Classes run along the last axis, or along `component`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import rel_entr

from dquant.checks import check_positive, label_order
from dquant.events.schema import COMPONENT


def absolute_error(true: Any, estimated: Any) -> Any:
    """The mean over classes of |estimated - true|."""
    return _over_classes(lambda p, q: np.abs(q - p).mean(axis=-1), true, estimated, None)


def relative_error(true: Any, estimated: Any, sample_size: int | None = None) -> Any:
    """The mean over classes of |estimated - true| / true.

    With `sample_size`, both gain half an event in each class, which keeps a true zero finite.
    """
    return _over_classes(
        lambda p, q: (np.abs(q - p) / p).mean(axis=-1), true, estimated, sample_size
    )


def kl_divergence(true: Any, estimated: Any, sample_size: int | None = None) -> Any:
    """The sum over classes of true * log(true / estimated), smoothed as in `relative_error`."""
    return _over_classes(lambda p, q: rel_entr(p, q).sum(axis=-1), true, estimated, sample_size)


def _over_classes(error: Callable[..., Any], true: Any, estimated: Any, size: int | None) -> Any:
    half = 0 if size is None else 0.5 / check_positive("sample_size", size)

    def smoothed(*pair: Any) -> Any:
        p, q = (np.asarray(each, float) for each in pair)
        if p.shape[-1:] != q.shape[-1:]:
            raise ValueError(f"The fractions differ in their classes: {p.shape} and {q.shape}.")
        return error(*((each + half) / (1 + half * p.shape[-1]) for each in (p, q)))

    if not (isinstance(true, xr.DataArray) and isinstance(estimated, xr.DataArray)):
        return smoothed(true, estimated)
    order = label_order(estimated[COMPONENT].values, true[COMPONENT].values, "The estimates")
    estimated = estimated.isel({COMPONENT: order})
    return xr.apply_ufunc(smoothed, true, estimated, input_core_dims=[[COMPONENT]] * 2)
