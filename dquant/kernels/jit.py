"""How kernels are compiled, and the forms of array that they take."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any
from zlib import crc32

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

UNROLLED_WIDTH = 8


class RejectedValues(Exception):
    """A kernel met a bad value. Kernels only notice; the caller finds the event and names it."""


@cache
def _stamp(module: str) -> int:
    """A checksum of a module's source, and of those whose kernels it imports."""
    members = vars(sys.modules[module]).values()
    called = {member.__module__ for member in members if is_jitted(member)} - {module}
    return crc32(inspect.getsource(sys.modules[module]).encode(), sum(map(_stamp, called)))


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        try:
            # numba files its cache by name, and would miss a change in another file's kernel.
            function.__qualname__ += f"_{_stamp(function.__module__):08x}"
            return numba.njit(function, cache=True, nogil=True, error_model="numpy", **options)
        except (OSError, RuntimeError):  # There is no source, or no folder that can hold a cache.
            return numba.njit(function, nogil=True, error_model="numpy", **options)

    return decorate


kernel = _compiler(fastmath=False)  # Unless told, it would take its first caller's flags.
inline = _compiler(inline="always")  # For scalars only: an array argument is reference-counted.
# Reordering lets sums use vector registers. NaN and infinity keep their meaning.
summing_kernel = _compiler(fastmath={"reassoc", "contract", "nsz"})


@kernel
def aligned_zeros(size: int) -> Any:
    """For use inside kernels: they start on a line of cache, so no vector straddles two."""
    zeros = np.zeros(size + 8)
    return zeros[8 - np.int64(zeros.ctypes.data) // 8 % 8 :]


def as_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Native float32 or float64, the two dtypes that kernels are compiled for."""
    single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    return values.astype(np.float32 if single else np.float64, copy=False)


def flat(values: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Values in row order and read-only, since every other layout would compile again."""
    view = np.asarray(values, dtype).ravel()
    view.setflags(write=False)
    return view


def per_column(values: NDArray[Any]) -> Any:
    """One number a column. A tuple's length is known when compiling, so short rows unroll."""
    values = np.asarray(values, np.float64)
    return tuple(values.tolist()) if len(values) <= UNROLLED_WIDTH else flat(values)


@cache
def columns(width: int) -> Any:
    """Stands for a row's length, as `per_column` does."""
    return per_column(np.ones(width))


def strided(values: NDArray[Any]) -> tuple[NDArray[Any], int, int]:
    """A matrix as `flat` values, with the steps down a column and across a row.

    Either rows follow one another or, as pandas stores them, the step down is one. A transposed
    copy would cost more than most kernels.
    """
    (n_events, width), size, (down, across) = values.shape, values.itemsize, values.strides
    if values.flags.c_contiguous or down != size or across < n_events * size or across % size:
        return flat(values), width, 1
    length = (width - 1) * (across // size) + n_events
    return as_strided(values, (length,), (size,), writeable=False), 1, across // size
