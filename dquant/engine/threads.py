"""Threads for in-memory input, and one native thread for each block."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from dquant.engine.execution import SERIAL_SCHEDULERS, ExecutionConfig

T = TypeVar("T")


class _Thread(threading.local):
    in_task = False  # Of ours or of Dask's, either of which already has its share of the cores.


_THREAD = _Thread()


def map_in_threads(
    function: Callable[[Any], T], items: Sequence[Any], execution: ExecutionConfig | None = None
) -> Generator[T, None, None]:
    """Results in order, from as many threads as Dask's own scheduler would use."""
    if len(items) == 1 or _THREAD.in_task:
        yield from map(function, items)
        return
    import dask.system

    def run(item: Any) -> T:
        with one_native_thread():
            return function(item)

    scheduler = (execution and execution.scheduler) or dask.config.get("scheduler", None)
    if scheduler in SERIAL_SCHEDULERS:
        yield from map(run, items)
        return
    pool = _pool(dask.config.get("num_workers", None) or dask.system.CPU_COUNT, os.getpid())
    futures = deque(pool.submit(run, item) for item in items)
    try:
        while futures:
            yield futures[0].result()
            futures.popleft()
    finally:
        running = [future for future in futures if not future.cancel()]
        if not _THREAD.in_task:  # The garbage collector may close this within one of them.
            wait(running)


@cache  # Starting threads costs as much as a small job. A forked process needs its own.
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "dquant", lambda: setattr(_THREAD, "in_task", True))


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


def _libraries(api: str) -> ThreadpoolController:
    return _loaded_libraries(len(sys.modules))[api]


@lru_cache(maxsize=1)  # Looking takes milliseconds, and only an import can load another.
def _loaded_libraries(n_modules: int) -> dict[str, ThreadpoolController]:
    found = ThreadpoolController()
    return {api: found.select(user_api=api) for api in ("blas", "openmp")}


@contextmanager
def one_native_thread() -> Iterator[None]:
    """Blocks already run in parallel; threads inside them would only compete for the cores."""
    before, _THREAD.in_task = _THREAD.in_task, True
    try:
        with _BLAS_LIMIT, _libraries("openmp").limit(limits=1):
            yield
    finally:
        _THREAD.in_task = before
