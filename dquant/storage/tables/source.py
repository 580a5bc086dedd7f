"""Table files as one source of variables."""

import copy
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
from dask.tokenize import tokenize
from numpy.typing import NDArray

from dquant.engine import Column
from dquant.storage.files import FILE, File
from dquant.storage.source import Source, StoredVariable
from dquant.storage.tables.arrow import field_of
from dquant.storage.tables.columns import Table, TableColumn
from dquant.storage.tables.part import TEXT, Field, Part, TableError, naming
from dquant.storage.tables.schema import align_names, folded, hive_keys, unify
from dquant.table_options import TableOptions

FILES_PER_BLOCK = 64  # So that many tiny files still spread over the workers.
FEWEST_ROWS = 2**14  # So do a few small ones, in blocks of at least this many.
SURVEY_THREADS = 8


class TableSource(Source):
    """The rows of these files, end to end. Making one reads metadata, and counts CSV files.

    To be read as part of a larger table, they take their hive keys' types from all its `siblings`,
    and allow for the `known` dtypes of its columns.
    """

    def __init__(
        self,
        files: Sequence[File],
        options: TableOptions,
        siblings: Sequence[File] = (),
        known: Mapping[str, str] | None = None,
    ) -> None:
        self.files, self.options = list(files), options
        others = f" (and {len(files) - 1} more)" if len(files) > 1 else ""
        self.name = files[0].name + others
        self._on_request: set[str] = set()
        self.attrs, self.encoding = {}, {"source": self.name}
        parts = _survey_all(self.files, options)
        self.starts = np.cumsum([0, *(part.n_rows for part in parts)], dtype=np.int64)
        dtypes = {folded(name): np.dtype(dtype) for name, dtype in (known or {}).items()}
        text = [name for name, dtype in dtypes.items() if dtype == TEXT]
        own = {name for file in files for name in file.partition}
        keys = hive_keys([*files, *siblings], text)
        keys = {name: values[: len(files)] for name, values in keys.items() if name in own}
        sightings = align_names(parts)
        if FILE not in map(folded, [*keys, *sightings]):
            keys[FILE], self._on_request = pa.array([file.stem for file in files]), {FILE}
        self._table = Table(_token(files, options), parts, self.starts, keys)
        for name, values in self._table.keys.items():
            # A file's own column wins over its folder's name.
            bare = [i for i, part in enumerate(parts) if part.n_rows and name not in part.fields]
            if bare or name not in sightings:
                nulls = any(not values[index].is_valid for index in bare)
                field = field_of(name, values.type)._replace(has_nulls=nulls)
                sightings.setdefault(name, []).append((field, files[bare[0] if bare else 0]))
        for name, seen in sightings.items():
            if (dtype := dtypes.get(folded(name))) is not None:
                seen.append((Field(name, dtype), seen[0][1]))
        self._describe({name: unify(name, seen) for name, seen in sightings.items()})
        if not self.variables:
            raise TableError(f"{self.name} has no column of numbers, text or times.")

    def spelled(self, names: Iterable[str]) -> Self:
        """This source, with these names on the columns that differ only in case or padding.

        A name that leads to a jagged or nested column is refused.
        """
        names = list(names)
        renamed: dict[str, str] = {}
        for name in names:
            near = [known for known in self._fields if folded(known) == folded(name)]
            found = [name] if name in self._fields else [n for n in near if n not in names]
            if len(found) == 1:
                renamed.setdefault(found[0], name)
                if kind := self._fields[found[0]].left_out:
                    raise TableError(
                        f"{name!r} holds {kind}. Only numbers, text, times and fixed-size arrays "
                        "of numbers can be read: flatten it into such columns."
                    )
        source = copy.copy(self)
        source._on_request = self._on_request - renamed.keys()
        source._describe({renamed.get(name, name): f for name, f in self._fields.items()})
        return source

    def dtypes(self, names: Iterable[str]) -> dict[str, str]:
        """Of those of these columns that hold any value, for a later source to be `known`."""
        fields = {name: self._fields[name] for name in names}
        return {name: field.dtype.str for name, field in fields.items() if field.dtype is not None}

    def same_as(self, other: Source) -> bool:
        return isinstance(other, TableSource) and self._table.token == other._table.token

    def column(self, name: str, axis: int = 0, measured: bool = False) -> Column:
        field, shape = self._fields[name], self.variables[name].shape
        return TableColumn(self._table, [field.name], shape, _dtype(field, measured))

    def matrix(self, names: Sequence[str]) -> Column:
        fields = [self._fields[name] for name in names]
        dtype = np.result_type(*{_dtype(field, measured=True) for field in fields})
        shape = (int(self.starts[-1]), len(names))
        return TableColumn(self._table, [f.name for f in fields], shape, dtype, stacked=True)

    def bounds(self, n_events: int, step: int) -> NDArray[np.int64]:
        cuts, n_files, share = [0], 0, max(n_events // 8, FEWEST_ROWS)
        for first, part in zip(self.starts.tolist(), self._table.parts, strict=False):
            if n_files == FILES_PER_BLOCK or first - cuts[-1] >= share:
                cuts, n_files = _cut(cuts, first), 0
            for low, high in pairwise(first + border for border in part.borders):
                if high - cuts[-1] > step:
                    cuts, n_files = _cut(cuts, low), 0
                    pieces = round((high - low) / step)
                    if pieces > 1:
                        cuts += [low + (high - low) * (i + 1) // pieces for i in range(pieces)]
            n_files += 1
        return np.array(_cut(cuts, n_events) if n_events else [0, 0], np.int64)

    def default_features(self, taken: Collection[str]) -> list[str]:
        def is_numeric(field: Field) -> bool:
            if field.dtype is None:
                return field.is_nan or not self.starts[-1]
            # Numbers with a bad cell stay in, so that the cell is reported, not the column lost.
            return field.dtype.kind in "iuf" or bool(field.not_numbers)

        return [
            name
            for name, field in self._fields.items()
            if is_numeric(field)
            and not (field.shape or field.is_index or field.left_out)
            and name not in taken
            and field.name not in self._table.keys
        ]

    def _describe(self, fields: dict[str, Field]) -> None:
        self._fields = fields
        self.variables = {}
        for name, field in fields.items():
            if not field.left_out and name not in self._on_request:
                shape = (int(self.starts[-1]), *field.shape)
                # Any block length will do here: `bounds` knows where the files are best cut.
                self.variables[name] = StoredVariable((None,) * len(shape), shape, (1, *shape[1:]))


def _dtype(field: Field, measured: bool) -> np.dtype[Any]:
    if measured and field.not_numbers:
        raise TableError(
            f"{field.not_numbers} If it is not a measurement, list the others with features=."
        )
    dtype = field.dtype or np.dtype(np.float64)
    if measured and dtype.kind in "biuf":
        return np.result_type(dtype, np.float32)
    return np.dtype(np.float64) if field.has_nulls and dtype.kind in "biu" else dtype


def _cut(cuts: list[int], position: int) -> list[int]:
    if position > cuts[-1]:
        cuts.append(position)
    return cuts


def _survey(file: File, options: TableOptions) -> Part:
    with naming(file):
        # Each format brings its own library, which the others should not pay for.
        return import_module(f"{__package__}.{file.format}").survey(file, options)


def _survey_all(files: Sequence[File], options: TableOptions) -> list[Part]:
    with ThreadPoolExecutor(SURVEY_THREADS) as threads:
        return list(threads.map(partial(_survey, options=options), files))


def _token(files: Sequence[File], options: TableOptions) -> str:
    if not all(file.modified or file.touched for file in files):
        return uuid.uuid4().hex  # Nothing says whether such a file has changed.
    return tokenize(repr((list(files), options)))
