"""Elementary functions for use inside kernels. The C library's cannot use vector registers."""

import numpy as np

from dquant.kernels.jit import inline

_LOG_2 = 0.6931471805599453
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


@inline
def vector_exp(x: float) -> float:
    """exp(x) for x <= 0, to 1e-13."""
    bounded = x if x > -700.0 else -700.0
    power = np.floor(bounded * 1.4426950408889634 + 0.5)
    r = bounded - power * _LOG_2
    r2 = r * r
    high = (1 / 720 + r * (1 / 5040)) + r2 * (
        (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    )
    series = (1 + r) + r2 * ((1 / 2 + r * (1 / 6)) + r2 * ((1 / 24 + r * (1 / 120)) + r2 * high))
    two_to_power = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return series * two_to_power if x > -700.0 else 0.0


@inline
def vector_log(x: float) -> float:
    """log(x) to rounding, for finite x above 1e-307."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    near_one = np.int64(bits - (power << 52)).view(np.float64)
    s = (near_one - 1) / (near_one + 1)
    s2 = s * s
    s4 = s2 * s2
    even = 1 + s4 * (1 / 5 + s4 * (1 / 9 + s4 * (1 / 13 + s4 * (1 / 17))))
    odd = 1 / 3 + s4 * (1 / 7 + s4 * (1 / 11 + s4 * (1 / 15 + s4 * (1 / 19))))
    return np.int32(power) * _LOG_2 + 2 * s * (even + s2 * odd)
