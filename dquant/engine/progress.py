"""Running a graph, with a progress bar on request."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any

_SHOWN = ContextVar("dquant_progress", default=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw a bar on stderr for each pass over lazy events, on threads or on a cluster."""
    token = _SHOWN.set(True)
    try:
        yield
    finally:
        _SHOWN.reset(token)


def compute(collection: Any, scheduler: Any) -> Any:
    if not _SHOWN.get():
        return collection.compute(scheduler=scheduler)
    from dask.base import get_scheduler
    from dask.diagnostics import ProgressBar
    from distributed import Client, progress

    client = getattr(get_scheduler(scheduler=scheduler), "__self__", None)
    if not isinstance(client, Client):
        with ProgressBar(out=sys.stderr):
            return collection.compute(scheduler=scheduler)
    future = client.compute(collection)
    with redirect_stdout(sys.stderr):
        progress(future, notebook=False)
    return future.result()
