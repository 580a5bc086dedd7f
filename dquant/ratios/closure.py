"""Whether density ratios integrate to one."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dquant.display import Facts, as_html, as_text
from dquant.engine import ExecutionConfig, reduce_blocks
from dquant.events.batch import reject
from dquant.events.block import Block
from dquant.events.schema import WEIGHT
from dquant.kernels.jit import RejectedValues, as_floats
from dquant.kernels.ratios import closure_sums
from dquant.ratios.maps import RATIOS, reject_bad_ratios
from dquant.ratios.operands import component_matrix


@dataclass(frozen=True, eq=False, repr=False)
class RatioClosureReport:
    """Each ratio's weighted mean, which is one for exact ratios, and its standard error.

    A residual of several standard errors points to a biased classifier, wrong priors, or weights
    of another measure. A small one proves little: ratios can be wrong and still average to one.
    The arrays are DataArrays when the ratios were labelled.
    """

    normalizers: Any
    max_residual: float
    standard_errors: Any = None

    def __repr__(self) -> str:
        return as_text(type(self).__name__, self._facts())

    def _repr_html_(self) -> str:
        return as_html(type(self).__name__, self._facts())

    def _facts(self) -> Facts:
        report = self.to_dict()
        for place, value in enumerate(report["normalizers"]):
            name = report["components"][place] if "components" in report else place
            error = (
                f" ± {report['standard_errors'][place]:.2g}" if "standard_errors" in report else ""
            )
            yield f"normalizer of {name}", f"{value:.6g}{error}"
        yield "max_residual", f"{self.max_residual:.3g}"

    def to_dict(self) -> dict[str, Any]:
        """The report in JSON's types."""
        report = {
            "normalizers": np.asarray(self.normalizers).tolist(),
            "max_residual": float(self.max_residual),
        }
        if self.standard_errors is not None:
            report["standard_errors"] = np.asarray(self.standard_errors).tolist()
        if isinstance(self.normalizers, xr.DataArray):
            report["components"] = self.normalizers[self.normalizers.dims[0]].values.tolist()
        return report


def ratio_closure_report(
    ratios: Any,
    weights: Any = None,
    *,
    allow_negative_weights: bool = False,
    execution: ExecutionConfig | None = None,
) -> RatioClosureReport:
    """Average each ratio under `weights`, in one pass and in float64.

    The weighted events must follow the density in the ratios' denominator. Without `weights`, a
    labelled `weight` is used if the ratios carry one, and else every event counts once.

    Raises
    ------
    ValueError
        If a ratio or weight is negative or not finite, the weights do not sum to a positive
        number, or the shapes disagree.
    """
    if weights is not None and not isinstance(weights, str) and np.ndim(weights) != 1:
        raise ValueError(f"weights must have shape (event,); received {np.shape(weights)}.")
    events, like = component_matrix(ratios, RATIOS, weights)
    total, squares, excess, cross, second = reduce_blocks(
        partial(_block_sums, bool(allow_negative_weights)),
        operator.add,
        events.arrays,
        label="closure",
        execution=execution,
    )
    if not total[0] > 0:
        raise ValueError(
            f"The weights must have a positive sum; theirs is {total[0]:g}. "
            "Pass at least one event of positive weight."
        )
    residual = excess / total
    scatter = np.maximum(second - 2 * residual * cross + residual**2 * squares, 0)
    arrays: list[Any] = [1 + residual, np.sqrt(scatter) / total]
    if like is not None:
        coords = {} if events.columns is None else {like.dims[1]: events.columns}
        arrays = [xr.DataArray(array, coords, like.dims[1:]) for array in arrays]
    return RatioClosureReport(arrays[0], float(np.abs(residual).max()), arrays[1])


def _block_sums(signed: bool, block: Block) -> NDArray[np.float64]:
    ratios = as_floats(block.arrays[RATIOS])
    weights = as_floats(block.arrays[WEIGHT]) if WEIGHT in block.arrays else np.ones(len(block))
    try:
        return closure_sums(ratios, weights, signed)
    except RejectedValues:
        pass
    reject_bad_ratios(ratios, block.start, RATIOS, signed=False)
    reject_bad_ratios(weights[:, None], block.start, "weights", signed=True)
    advice = "For a signed measure, pass allow_negative_weights=True."
    reject((weights < 0) & (not signed), block.start, "weights", "must be nonnegative", advice)
    raise ValueError("The squares of the weighted ratios overflow. Scale the weights down.")
