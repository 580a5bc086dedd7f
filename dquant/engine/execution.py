"""Where and how blocks are computed."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dquant.checks import check_choice, check_integer

SERIAL_SCHEDULERS = ("synchronous", "sync", "single-threaded")


@dataclass(frozen=True)
class ExecutionConfig:
    """How a computation runs. Only `precision` changes a result, and only its rounding.

    Parameters
    ----------
    scheduler
        "threads", "processes", "synchronous" or a `distributed.Client`. The default is Dask's
        own choice: the active client if there is one, else threads. A lazy result runs wherever
        you later compute it, and NumPy input stays in this process.
    chunk_events
        Events in a block. The default keeps the chunks of lazy input.
    precision
        The dtype of per-event output. "preserve" gives float32 for float16 or float32 input and
        float64 otherwise. Arithmetic and sums are always float64.
    """

    scheduler: Any = None
    chunk_events: int | None = None
    precision: Literal["preserve", "float32", "float64"] = "preserve"

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, ("preserve", "float32", "float64"))
        if self.chunk_events is not None:
            check_integer("chunk_events", self.chunk_events, 1)
        if self.scheduler is not None and not hasattr(self.scheduler, "get"):
            check_choice("scheduler", self.scheduler, ("threads", "processes", *SERIAL_SCHEDULERS))

    def output_dtype(self, dtype: DTypeLike) -> np.dtype[Any]:
        if self.precision != "preserve":
            return np.dtype(self.precision)
        given = np.dtype(dtype)
        return np.dtype("float32" if given.kind == "f" and given.itemsize <= 4 else "float64")
