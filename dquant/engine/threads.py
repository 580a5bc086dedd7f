"""Threads for in-memory input, and one native thread for each block."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from dquant.engine.execution import SERIAL_SCHEDULERS, ExecutionConfig

T = TypeVar("T")


def map_in_threads(
    function: Callable[[Any], T], items: Sequence[Any], execution: ExecutionConfig | None = None
) -> Iterator[T]:
    """Results in order, from as many threads as Dask's own scheduler would use."""
    if len(items) == 1:
        yield function(items[0])
        return
    import dask.system

    serial = (
        (execution and execution.scheduler) or dask.config.get("scheduler", None)
    ) in SERIAL_SCHEDULERS
    threads = 1 if serial else dask.config.get("num_workers", None) or dask.system.CPU_COUNT

    def run(item: Any) -> T:
        with one_native_thread():
            return function(item)

    with ThreadPoolExecutor(threads, "dquant") as pool:
        yield from pool.map(run, items)


class _BlasLimit:
    """BLAS has one setting for the process: the first task in sets it, the last out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore.enter_context(_libraries("blas").limit(limits=1))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


_BLAS_LIMIT = _BlasLimit()


@cache
def _libraries(api: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=api)


@contextmanager
def one_native_thread() -> Iterator[None]:
    """Blocks already run in parallel; threads inside them would only compete for the cores."""
    with _BLAS_LIMIT, _libraries("openmp").limit(limits=1):
        yield
