"""Checks of parameters and labels, shared by every layer."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cache
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNIT_SUM_TOLERANCE = 1e-5


@cache
def unit_sum_tolerance(dtype: np.dtype[Any]) -> float:
    """How far from one a row of probabilities may sum, given how it is stored."""
    if np.dtype(dtype).kind != "f":
        return UNIT_SUM_TOLERANCE
    # A softmax rounds its denominator and each quotient, which costs up to an epsilon in all;
    # summing the denominator in that dtype can cost another.
    return max(UNIT_SUM_TOLERANCE, 2 * float(np.spacing(np.ones((), dtype))))


def is_sparse(values: Any) -> bool:
    """Without importing SciPy."""
    return hasattr(values, "nnz")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, Hashable) or value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}; received {value!r}.")


def check_integer(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; received {value!r}.")
    return int(value)


def check_positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive, finite number; received {value!r}.")
    return float(value)


def optional_module(name: str, extra: str) -> ModuleType:
    """Import what only an extra installs."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. In dquant's source folder, run: "
            f"pip install '.[{extra}]'",
            name=error.name,
        ) from None


def listing(values: Iterable[Any], most: int = 12) -> str:
    """Labels as a message shows them."""
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    shown = ", ".join(map(repr, plain[:most]))
    return shown if len(plain) <= most else f"{shown} and {len(plain) - most} more"


def label_order(
    have: Sequence[Any] | NDArray[Any], want: Sequence[Any] | NDArray[Any], subject: str
) -> NDArray[np.intp]:
    """Positions in `have` of the labels in `want`, which must be the same set."""
    position = {label: index for index, label in enumerate(have)}
    if len(position) != len(have):
        repeated = {label for index, label in enumerate(have) if position[label] != index}
        raise ValueError(f"{subject} repeat {listing(repeated)}. Give each column its own label.")
    wanted = set(want)
    missing = [label for label in want if label not in position]
    extra = [label for label in have if label not in wanted]
    faults = [
        f"{fault} {listing(labels)}"
        for fault, labels in (("lack", missing), ("have the unexpected", extra))
        if labels
    ]
    if faults:
        raise ValueError(
            f"{subject} {' and '.join(faults)}. Select or rename them to be {listing(want)}."
        )
    return np.array([position[label] for label in want], dtype=np.intp)
