"""Lifts functions of NumPy blocks to whole datasets. Nothing else builds a Dask graph."""

from dquant.engine.columns import Column, chunk_length, even_bounds, lazy_array
from dquant.engine.cutting import Effort, Ranges
from dquant.engine.execution import ExecutionConfig
from dquant.engine.lift import map_blocks, reduce_blocks
from dquant.engine.progress import show_progress

__all__ = [
    "Column",
    "Effort",
    "ExecutionConfig",
    "Ranges",
    "chunk_length",
    "even_bounds",
    "lazy_array",
    "map_blocks",
    "reduce_blocks",
    "show_progress",
]
