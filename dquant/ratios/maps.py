"""Event-wise maps: posteriors to density ratios, and ratios to scores.

NumPy or pandas input gives an ndarray. Dask or xarray input gives the same kind, lazily, and a
bad value then raises when it is computed. Numbers for each component may be a sequence, a mapping
or a labelled DataArray.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import unit_sum_tolerance
from dquant.engine import ExecutionConfig, map_blocks
from dquant.events.batch import nonfinite_rows, reject, reject_non_posteriors
from dquant.events.inputs import Events
from dquant.events.schema import POSTERIORS
from dquant.kernels import ratios as kernels
from dquant.kernels.jit import RejectedValues, as_floats
from dquant.ratios.operands import PerComponent, component_matrix, reference_index

RATIOS = "ratios"


def ratios_from_posteriors(
    posteriors: Any, class_priors: Any, *, execution: ExecutionConfig | None = None
) -> Any:
    """Density ratios `posterior_k / prior_k`, relative to the training mixture.

    The posteriors must be calibrated under `class_priors`: a score that only ranks events gives
    wrong ratios. Nothing is clipped or renormalised.

    Raises
    ------
    ValueError
        If a row is not finite, nonnegative and of unit sum, if the priors are not positive and of
        unit sum, or if the shapes disagree.
    """
    events, like = component_matrix(posteriors, POSTERIORS)
    priors = PerComponent.of(class_priors, "class_priors", fractions=True).aligned(events)
    return _apply(partial(_ratios_block, priors), events, like, RATIOS, execution)


def mixture_scores_from_ratios(
    ratios: Any,
    reference_fractions: Any,
    *,
    reference_component: int = -1,
    execution: ExecutionConfig | None = None,
) -> Any:
    """Scores `(r_k - r_ref) / sum_j fraction_j r_j` of a mixture whose fractions sum to one.

    The column at position `reference_component` is the dependent one, and is left out. Scaling a
    row of `ratios` by any positive number changes nothing.

    Raises
    ------
    TypeError
        If `reference_component` is not an integer.
    ValueError
        If a ratio is negative or not finite, a row is all zero, the fractions are not positive
        and of unit sum, `reference_component` is out of range, or the shapes disagree.
    """
    events, like = component_matrix(ratios, RATIOS)
    fractions = PerComponent.of(reference_fractions, "reference_fractions", fractions=True)
    reference = reference_index(reference_component, len(fractions.values))
    function = partial(_scores_block, RATIOS, fractions.aligned(events), reference)
    return _apply(function, events, like, "scores", execution, dropped=reference)


def scores_from_components(
    components: Any, coefficients: Any, *, execution: ExecutionConfig | None = None
) -> Any:
    """Scores `c_k / sum_j coefficient_j c_j` of an intensity that is linear in its coefficients.

    `components` may be densities, or ratios relative to anything. Both arguments may be signed.

    Raises
    ------
    ValueError
        If a value is not finite, a denominator is not positive, or the shapes disagree.
    """
    name = RATIOS if isinstance(components, xr.Dataset) else "components"
    events, like = component_matrix(components, name)
    theta = PerComponent.of(coefficients, "coefficients", fractions=False).aligned(events)
    return _apply(partial(_scores_block, name, theta, None), events, like, "scores", execution)


def reject_bad_ratios(values: NDArray[Any], start: int, name: str, *, signed: bool) -> None:
    advice = "Mend the model that produced it, or remove the event."
    reject(nonfinite_rows(values), start, name, "must be finite, but is NaN or infinite", advice)
    if not signed:
        reject((values < 0).any(axis=1), start, name, "must be nonnegative, but is not", advice)


def _apply(
    function: Callable[[Any, int, NDArray[Any]], None],
    events: Events,
    like: xr.DataArray | None,
    name: str,
    execution: ExecutionConfig | None,
    dropped: int | None = None,
) -> Any:
    kept = [k for k in range(events.values.shape[1]) if k != dropped]
    dtype = (execution or ExecutionConfig()).output_dtype(events.values.dtype)
    out = map_blocks(
        function, events.values, width=len(kept), dtype=dtype, label=name, execution=execution
    )
    if like is None:
        return out
    coords = like.coords.to_dataset().isel({like.dims[1]: kept}, missing_dims="ignore").coords
    return xr.DataArray(out, dims=like.dims, coords=coords, name=name)


def _ratios_block(priors: NDArray[Any], rows: Any, start: int, out: NDArray[Any]) -> None:
    values, tolerance = as_floats(rows), unit_sum_tolerance(rows.dtype)
    try:
        return kernels.divide_posteriors(values, priors, tolerance, out)
    except RejectedValues:
        pass
    reject_bad_ratios(values, start, POSTERIORS, signed=False)
    reject_non_posteriors(values, start, POSTERIORS, tolerance)
    _reject_overflow(out, start, RATIOS)


def _scores_block(
    name: str, theta: NDArray[Any], reference: int | None, rows: Any, start: int, out: NDArray[Any]
) -> None:
    values = as_floats(rows)
    try:
        if reference is None:
            return kernels.intensity_scores(values, theta, out)
        return kernels.mixture_scores(values, theta, reference, out)
    except RejectedValues:
        pass
    reject_bad_ratios(values, start, name, signed=reference is None)
    with np.errstate(over="ignore", invalid="ignore"):
        denominator = np.cumsum(values * theta, axis=1)[:, -1]  # In the kernel's order.
    reject(
        ~((denominator > 0) & np.isfinite(denominator)),
        start,
        name,
        "gives a denominator that is not positive and finite",
        "The model must have a strictly positive density at every event.",
    )
    _reject_overflow(out, start, "scores")


def _reject_overflow(out: NDArray[Any], start: int, name: str) -> None:
    advice = 'Pass execution=ExecutionConfig(precision="float64"), or less extreme parameters.'
    reject(nonfinite_rows(out), start, name, f"overflows {out.dtype}", advice)
