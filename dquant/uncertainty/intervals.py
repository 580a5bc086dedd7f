"""Intervals that follow the variance at each value that they test."""

from numbers import Real

import numpy as np
from scipy.special import ndtri

from dquant.matching.losses import Floats


def normal_quantile(level: float) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; received {level!r}.")
    return float(ndtri(0.5 + level / 2))


def score_interval(centre: Floats, variances: Floats, z: float) -> tuple[Floats, Floats]:
    """The values t in [0, 1] with (t - centre)^2 <= z^2 V(t), as in Wilson's and Fieller's.

    V is the parabola through `variances`, which holds its values at 0, 1/2 and 1 along axis 0.
    """
    at_zero, at_half, at_one = variances
    curve, slope = 2 * (at_zero + at_one) - 4 * at_half, 4 * at_half - 3 * at_zero - at_one
    # In terms of the distance d from the centre: a d^2 - b d - c <= 0.
    a, b = 1 - z**2 * curve, z**2 * (slope + 2 * curve * centre)
    c = z**2 * np.maximum(at_zero + centre * (slope + curve * centre), 0)
    reach, root = [], np.sqrt(np.maximum(b**2 + 4 * a * c, 0))
    for sign, room in ((-1, centre), (1, 1 - centre)):
        with np.errstate(divide="ignore", invalid="ignore"):
            crossing = np.where(
                sign * b > 0, (root + sign * b) / (2 * a), 2 * c / (root - sign * b)
            )
        inside = a * room**2 - sign * b * room - c <= 0
        reach.append(np.where(inside, room, np.clip(np.nan_to_num(crossing), 0, room)))
    return centre - reach[0], np.minimum(centre + reach[1], 1)
