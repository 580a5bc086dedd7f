"""How kernels are compiled, and the forms of array that they take."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

UNROLLED_WIDTH = 8


class RejectedValues(Exception):
    """A kernel met a bad value. Kernels only notice; the caller finds the event and names it."""


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(function, cache=True, nogil=True, error_model="numpy", **options)
        except RuntimeError:  # Neither the package nor the home folder can hold a cache.
            return numba.njit(function, nogil=True, error_model="numpy", **options)

    return decorate


kernel = _compiler()
inline = _compiler(inline="always")  # For scalars only: an array argument is reference-counted.
# Reordering lets sums use vector registers. NaN and infinity keep their meaning.
summing_kernel = _compiler(fastmath={"reassoc", "contract", "nsz"})


def as_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Native float32 or float64, the two dtypes that kernels are compiled for."""
    single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    return values.astype(np.float32 if single else np.float64, copy=False)


def flat(values: NDArray[Any]) -> NDArray[Any]:
    """Values in row order and read-only, since every other layout would compile again."""
    view = np.ascontiguousarray(values).reshape(-1)
    view.flags.writeable = False
    return view


def per_column(values: NDArray[Any]) -> Any:
    """One number a column. A tuple's length is known when compiling, so short rows unroll."""
    values = np.asarray(values, np.float64)
    return tuple(values.tolist()) if len(values) <= UNROLLED_WIDTH else flat(values)
