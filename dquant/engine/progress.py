"""Running a graph, with a progress bar where someone is watching."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

QUIET_SECONDS = 2.0  # Unasked, shorter work shows no bar.

_SHOWN: ContextVar[bool | None] = ContextVar("dquant_progress", default=None)
_STYLE: dict[str, Any] = {
    "bar_format": "{desc}: {percentage:3.0f}% |{bar:12}| {elapsed}, {remaining} left",
    "mininterval": 0.25,
    "miniters": 0,
    "smoothing": 0,
    "ncols": 79,  # A terminal that reports no size would get no bar.
    "nrows": 24,
}


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Draw a bar for every pass over events, or with False for none.

    Otherwise a bar appears in a terminal or a notebook once a pass has taken two seconds.
    """
    token = _SHOWN.set(shown)
    try:
        yield
    finally:
        _SHOWN.reset(token)


@contextmanager
def progress_bar(label: str, total: int | None = None) -> Iterator[Any]:
    """A tqdm bar, or None if nobody would see it. Passes within the block draw no others."""
    asked, notebook = _SHOWN.get(), hasattr(sys.stdout, "parent_header")  # As ipykernel's has.
    if not (asked or (asked is None and (notebook or (sys.stderr and sys.stderr.isatty())))):
        yield None
        return
    from tqdm import tqdm

    file, delay = sys.stdout if notebook else sys.stderr, 0 if asked else QUIET_SECONDS
    bar = tqdm(desc=label, total=total, file=file, delay=delay, **_STYLE)
    with bar, show_progress(False):
        yield bar


def runs_on_threads(scheduler: Any) -> bool:
    """Whether Dask would fall back on its default, there being no client and no other choice."""
    from dask.base import get_scheduler

    return get_scheduler(scheduler=scheduler) is None


def compute(collection: Any, scheduler: Any, label: str) -> Any:
    with progress_bar(label, 1) as bar:
        if bar is None:
            return collection.compute(scheduler=scheduler)
        from dask.base import get_scheduler

        client = getattr(get_scheduler(scheduler=scheduler), "__self__", None)
        if client is None:
            return _compute_here(collection, scheduler, bar)
        future = client.compute(collection)
        _watch(future, bar)
        return future.result()


def _compute_here(collection: Any, scheduler: Any, bar: Any) -> Any:
    from dask.callbacks import Callback

    def count(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        bar.total = sum(len(state[name]) for name in ("finished", "running", "ready", "waiting"))
        bar.update()

    with Callback(posttask=count):
        return collection.compute(scheduler=scheduler)


def _watch(future: Any, bar: Any) -> None:
    from distributed import wait
    from distributed.diagnostics.progressbar import TextProgressBar

    class Relay(TextProgressBar):
        def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
            bar.total = max(all, 1)
            bar.update(bar.total - remaining - bar.n)

        def _draw_stop(self, **_: Any) -> None:
            pass

    with suppress(TimeoutError):  # Following the scheduler would delay a short job.
        wait(future, timeout=0.5)
    if not future.done():
        Relay([future])
    if future.status != "error":
        bar.update(bar.total - bar.n)
