"""Variables that run through many files."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from dask.tokenize import tokenize
from numpy.typing import NDArray

from dquant.engine import Column
from dquant.storage.tables.arrow import fill
from dquant.storage.tables.cursors import read_rows
from dquant.storage.tables.part import TEXT, Part, TableError, naming

Targets = Sequence[tuple[str, NDArray[Any]]]  # Names, each with the array that it is read into.


@dataclass(frozen=True, eq=False)
class Table:
    """The files end to end. All columns of a source share one."""

    token: str
    parts: Sequence[Part]
    starts: NDArray[np.int64]
    keys: Mapping[str, Any]  # For each hive key, an Arrow array of one value a file.

    def find(self, position: int) -> tuple[int, int]:
        """The file that holds an event, and its row there."""
        index = min(int(self.starts.searchsorted(position, "right")), len(self.parts)) - 1
        return index, position - int(self.starts[index])

    def read_into(self, targets: Targets, start: int, stop: int) -> None:
        position = start
        while position < stop:
            index, row = self.find(position)
            end = min(stop, int(self.starts[index + 1]))
            pieces = [(name, out[position - start : end - start]) for name, out in targets]
            with naming(self.parts[index].file):
                self._read_part(index, pieces, row, row + end - position)
            position = end

    def _read_part(self, index: int, targets: Targets, start: int, stop: int) -> None:
        part, stored = self.parts[index], []
        for name, out in targets:
            field = part.fields.get(name)
            if field is None and name in self.keys:
                _fill(part, name, out[:1], self.keys[name].slice(index, 1))
                out[1:] = out[0]
            elif field is None:
                raise TableError(
                    f"{part.file.name} has no column {name!r}, which other files have. Leave out "
                    "the file or the column."
                )
            elif field.unreadable:
                raise TableError(f"Cannot read {name!r} in {part.file.name}. {field.unreadable}")
            else:
                stored.append((field.name, out))
        if not stored:
            return
        wanted = {name: out.dtype for name, out in stored}
        done = 0
        with closing(read_rows(self.token, part, wanted, start, stop)) as batches:
            for batch in batches:
                for name, out in stored:
                    _fill(part, name, out[done : done + len(batch)], batch.column(name))
                done += len(batch)
        part.file.require_unchanged()


class TableColumn(Column):
    """One stored column, or with `stacked` several side by side."""

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        stacked: bool = False,
    ) -> None:
        self.table, self.names, self.stacked = table, names, stacked
        self.shape, self.dtype = shape, dtype
        self.token = tokenize(table.token, names, shape, str(dtype))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.read_together([self], start, stop)[0]

    @classmethod
    def read_together(cls, columns: Sequence[Self], start: int, stop: int) -> list[NDArray[Any]]:
        arrays = []
        targets: dict[Table, list[tuple[str, NDArray[Any]]]] = {}
        for column in columns:
            # Column-major, so that each stored column is one straight copy.
            shape = (stop - start, *column.shape[1:])
            out = np.empty(shape, column.dtype, "F" if column.stacked else "C")
            pairs = zip(column.names, out.T if column.stacked else [out], strict=True)
            targets.setdefault(column.table, []).extend(pairs)
            arrays.append(out)
        for table, its_targets in targets.items():
            table.read_into(its_targets, start, stop)
        return arrays

    def entry(self, position: int) -> int:
        index, row = self.table.find(position)
        part = self.table.parts[index]
        if not any(name in part.fields for name in self.names):  # A hive key needs no reading.
            return position
        return position - row + part.entry(row)

    def locate(self, position: int) -> str:
        index, row = self.table.find(position)
        return f"row {row + 1} of {self.table.parts[index].file.name}"


def _fill(part: Part, name: str, out: NDArray[Any], values: Any) -> None:
    try:
        fill(out, values)
    except pa.ArrowInvalid as error:
        kind = "text" if out.dtype == TEXT else out.dtype
        raise TableError(
            f"{name!r} in {part.file.name} does not fit {kind} without loss: {error}. Leave it "
            "out; an identifier is no feature, so list the others with features=."
        ) from None
