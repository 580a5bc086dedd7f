"""The blockwise map and the tree reduction, for arrays in memory and in Dask."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dquant.engine.columns import Column, column_behind, even_bounds
from dquant.engine.cutting import (
    Effort,
    Ranges,
    chunk_bounds,
    chunk_pieces,
    common_length,
    entered,
)
from dquant.engine.execution import ExecutionConfig
from dquant.engine.progress import compute, progress_bar, runs_on_threads
from dquant.engine.threads import map_in_threads, one_native_thread
from dquant.events.arrays import is_lazy
from dquant.events.block import Block, EventError

T = TypeVar("T")

SPLIT_EVERY = 8  # Fixed, because the shape of the tree decides the last bits of a sum.
_DEFAULTS, _LIGHT = ExecutionConfig(), Effort()


def reduce_blocks(
    function: Callable[[Block], T],
    merge: Callable[[T, T], T],
    arrays: Mapping[str, Any],
    *,
    label: str,
    execution: ExecutionConfig | None = None,
    bounds: Any = None,
    effort: Effort = _LIGHT,
    ranges: Ranges | None = None,
) -> T:
    """Apply `function` to every block of the arrays, and merge the results in event order.

    `function` sees at least one block, which may be empty. `bounds` fixes where blocks start and
    end, from 0 to the number of events. Otherwise lazy arrays are read chunk by chunk.
    `ranges` are the only events to read, of arrays that come straight from columns.
    """
    execution = execution or _DEFAULTS
    n_events = common_length(arrays)
    lazy = [array for array in arrays.values() if is_lazy(array)]
    if bounds is not None:
        block_events = max(n_events, 1)
    elif lazy:
        block_events = execution.chunk_events or effort.chunk_events(arrays.values())
        bounds = chunk_bounds(lazy[0])
    else:
        block_events = execution.chunk_events or effort.block_events(arrays.values(), n_events)
        if n_events <= block_events:
            return function(Block(0, arrays))
        bounds = even_bounds(n_events, block_events)
    job = _Reduction(function, merge, chunk_pieces(np.asarray(bounds), ranges), block_events)
    spans = effort.task_spans(len(job.pieces))
    if not lazy:
        run = partial(job.run, lambda start, stop: _rows(arrays, start, stop))
        return _reduce_here(run, merge, spans, label, execution)
    plan = _ColumnPlan.of(job, arrays, spans)
    if plan and len(plan.spans) <= SPLIT_EVERY and runs_on_threads(execution.scheduler):
        return _reduce_here(plan.run, merge, plan.spans, label, execution)  # A graph costs more.
    graph = _reduction_graph(job, plan, arrays, label)
    return compute(graph, execution.scheduler, label).item()


def map_blocks(
    function: Callable[[Any, int, NDArray[Any]], None],
    array: Any,
    *,
    width: int,
    dtype: DTypeLike,
    label: str,
    execution: ExecutionConfig | None = None,
    effort: Effort = _LIGHT,
) -> Any:
    """An (event, `width`) array, lazy if `array` is, filled by `function(rows, start, out)`."""
    execution = execution or _DEFAULTS
    n_events = common_length({label: array})
    if is_lazy(array):
        array = array.rechunk((execution.chunk_events or array.chunks[0], -1))
        return array.map_blocks(
            partial(_map_chunk, function, chunk_bounds(array), width, dtype),
            chunks=(array.chunks[0], (width,)),
            meta=np.empty((0, 0), dtype),
            dtype=dtype,
            name=_task_name(label),
        )
    out = np.empty((n_events, width), dtype)

    def fill(start: int) -> None:
        function(array[start : start + step], start, out[start : start + step])

    step = execution.chunk_events or effort.block_events([array], n_events)
    list(map_in_threads(fill, range(0, max(n_events, 1), step), execution))
    return out


@dataclass(frozen=True)
class _Reduction(Generic[T]):
    function: Callable[[Block], T]
    merge: Callable[[T, T], T]
    pieces: NDArray[np.int64]  # The start and stop of each chunk.
    block_events: int

    def run(self, read: Callable[[int, int], Mapping[str, Any]], chunks: range) -> T:
        """Reduce consecutive chunks, holding one at a time."""
        return _merge_pairwise(self.merge, (self._chunk(read, chunk) for chunk in chunks))

    def _chunk(self, read: Callable[[int, int], Mapping[str, Any]], chunk: int) -> T:
        start, stop = self.pieces[chunk].tolist()
        arrays = read(start, stop)
        for name, array in arrays.items():
            # Compiled kernels check no bounds, and Dask does not check what chunks claim.
            if array.shape[0] != stop - start:
                raise ValueError(
                    f"The chunk of {name!r} at event {start} has {array.shape[0]} rows, but its "
                    f"Dask array declares {stop - start}. Correct that array's `chunks`."
                )
        blocks = [
            Block(start + low, _rows(arrays, low, high))
            for low, high in pairwise(even_bounds(stop - start, self.block_events).tolist())
        ]
        # Outside a task, as a lone chunk is, its blocks share the cores.
        with closing(map_in_threads(self.function, blocks)) as results:
            return _merge_pairwise(self.merge, results)


def _reduce_here(
    run: Callable[[range], T],
    merge: Callable[[T, T], T],
    spans: Sequence[range],
    label: str,
    execution: ExecutionConfig,
) -> T:
    def counted() -> Iterator[T]:
        for result in results:
            if bar is not None:
                bar.update()
            yield result

    results = map_in_threads(run, spans, execution)
    with closing(results), progress_bar(label, len(spans)) as bar:
        return _merge_pairwise(merge, counted())


def _merge_pairwise(merge: Callable[[T, T], T], results: Iterable[T]) -> T:
    """Merge like with like. Folding from the left would copy a growing result again and again."""
    pending: list[T] = []
    for count, result in enumerate(results, 1):
        while count % 2 == 0:
            result, count = merge(pending.pop(), result), count // 2
        pending.append(result)
    return reduce(lambda later, earlier: merge(earlier, later), reversed(pending))


def _reduction_graph(
    job: _Reduction[Any], plan: "_ColumnPlan | None", arrays: Mapping[str, Any], label: str
) -> Any:
    import dask
    import dask.array as da

    # One key for the job: a fitted model then reaches each worker once, not with every task.
    shared = partial(dask.delayed, traverse=False)
    meta = np.empty(0, object)
    if plan:
        task: Any = _reduce_columns, shared(plan, name=_task_name("plan"))
        if len(plan.spans) <= SPLIT_EVERY:  # So few would all go to the worker that has the key.
            task = (partial(_reduce_columns, plan),)
        parts = da.map_blocks(
            *task,
            chunks=((1,) * len(plan.spans),),
            meta=meta,
            dtype=object,
            name=_task_name(label),
        )
    else:
        lengths = tuple(np.diff(job.pieces).ravel().tolist())
        aligned = [_aligned(array, lengths) for array in arrays.values()]
        # map_blocks pairs trailing axes, so events go last. Any contraction would undo fusion.
        ndim = max(array.ndim for array in aligned)
        meta = np.empty((0,) * ndim, object)
        parts = da.map_blocks(
            partial(_reduce_chunk, list(arrays)),
            shared(job, name=_task_name("plan")),
            *(array.T for array in aligned),
            chunks=(1,) * ndim,
            meta=meta,
            dtype=object,
            name=_task_name(label),
        )
    merge = partial(_merge_boxes, job.merge)
    return da.reduction(
        parts,
        _same,
        merge,
        keepdims=True,
        dtype=object,
        meta=meta,
        split_every={parts.ndim - 1: SPLIT_EVERY},
        name=label,
    )


@dataclass(frozen=True)
class _ColumnPlan:
    job: _Reduction[Any]
    columns: Mapping[str, Column]
    spans: Sequence[range]

    @classmethod
    def of(
        cls, job: _Reduction[Any], arrays: Mapping[str, Any], spans: list[range]
    ) -> "_ColumnPlan | None":
        """None unless every array comes straight from a column."""
        columns: Any = {name: is_lazy(a) and column_behind(a) for name, a in arrays.items()}
        if not all(columns.values()):
            return None
        return cls(job, columns, entered(spans, job.pieces, next(iter(columns.values()))))

    def run(self, chunks: range) -> Any:
        try:
            return self.job.run(self.read, chunks)
        except EventError as error:
            place = next(iter(self.columns.values())).locate(error.args[0])
            error.args = (*error.args[:3], place)
            raise

    def read(self, start: int, stop: int) -> dict[str, NDArray[Any]]:
        read: dict[Column, NDArray[Any]] = {}
        for kind in dict.fromkeys(type(column) for column in self.columns.values()):
            alike = [c for c in dict.fromkeys(self.columns.values()) if type(c) is kind]
            read.update(zip(alike, kind.read_together(alike, start, stop), strict=True))
        return {name: read[column] for name, column in self.columns.items()}


def _reduce_columns(plan: _ColumnPlan, block_id: tuple[int]) -> NDArray[Any]:
    with one_native_thread():
        return _box(plan.run(plan.spans[block_id[0]]))


def _reduce_chunk(
    names: list[str], job: _Reduction[Any], *chunks: Any, block_id: tuple[int, ...]
) -> NDArray[Any]:
    arrays = {name: chunk.T for name, chunk in zip(names, chunks, strict=True)}
    index = block_id[-1]
    with one_native_thread():
        return _box(job.run(lambda start, stop: arrays, range(index, index + 1)), len(block_id))


def _map_chunk(
    function: Callable[[Any, int, NDArray[Any]], None],
    bounds: NDArray[np.int64],
    width: int,
    dtype: DTypeLike,
    rows: NDArray[Any],
    block_id: tuple[int, int],
) -> NDArray[Any]:
    out = np.empty((len(rows), width), dtype)
    function(rows, int(bounds[block_id[0]]), out)
    return out


def _box(value: Any, ndim: int = 1) -> NDArray[Any]:
    """Dask's reduction moves arrays, so a partial result travels as the one item of an array."""
    box = np.empty(1, object)
    box[0] = value
    return box.reshape((1,) * ndim)


def _same(box: NDArray[Any], **_: Any) -> NDArray[Any]:
    return box


def _merge_boxes(merge: Callable[[Any, Any], Any], boxes: NDArray[Any], **_: Any) -> NDArray[Any]:
    with one_native_thread():
        return _box(_merge_pairwise(merge, boxes.flat), boxes.ndim) if boxes.size else boxes


def _aligned(array: Any, lengths: tuple[int, ...]) -> Any:
    import dask.array as da

    chunks = (lengths, *((width,) for width in array.shape[1:]))
    if not is_lazy(array):
        return da.from_array(array, chunks=chunks, name=_task_name("events"))
    return array if array.chunks == chunks else array.rechunk(chunks)


def _task_name(label: str) -> str:
    return f"{label}-{uuid.uuid4().hex}"


def _rows(arrays: Mapping[str, Any], start: int, stop: int) -> Mapping[str, Any]:
    return {name: a if stop - start == a.shape[0] else a[start:stop] for name, a in arrays.items()}
