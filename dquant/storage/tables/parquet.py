"""Parquet files, through pyarrow."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dquant.engine import chunk_length
from dquant.storage.files import File
from dquant.storage.tables.arrow import field_of, open_stream
from dquant.storage.tables.part import TEXT, Batches, Field, Part, Wanted, by_name
from dquant.table_options import TableOptions

BATCH_ROWS = 2**16
BUFFER_BYTES = 2**20  # Of each column. Without a buffer, a whole row group is loaded.


class ParquetPart(Part):
    def batches(self, wanted: Wanted, start: int, stop: int) -> Batches:
        groups = range(bisect_right(self.borders, start) - 1, bisect_left(self.borders, stop))
        text = [name for name, dtype in wanted.items() if dtype == TEXT]
        footer = _footer(self.file) if text or len(self.borders) > 2 else None
        text = _without_deltas(text, footer, groups) if text else text
        with _open(self.file) as stream:
            reader = _reader(stream, metadata=footer, read_dictionary=text)
            yield from _batches(reader, list(wanted), groups)


def survey(file: File, options: TableOptions) -> Part:
    with _open(file) as stream:
        reader = _reader(stream)
        footer, schema = reader.metadata, reader.schema_arrow
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        fields = _fields(
            schema.remove_metadata().serialize().to_pybytes(),
            tuple(name for name in index if isinstance(name, str)),
        )
        # Other dtypes have a value for "missing" anyway.
        whole = {name for name, f in fields.items() if f.dtype and f.dtype.kind in "biu"}
        if holed := _with_nulls(reader, groups, whole):
            fields = fields | {name: fields[name]._replace(has_nulls=True) for name in holed}
        return ParquetPart(file, fields, (0, *accumulate(group.num_rows for group in groups)))


@lru_cache(maxsize=16)  # Thousands of files share a schema.
def _fields(schema: bytes, index: tuple[str, ...]) -> dict[str, Field]:
    return by_name(
        field_of(column.name, column.type)._replace(is_index=column.name in index)
        for column in pa.ipc.read_schema(pa.py_buffer(schema))
        if not column.name.startswith("__index_level_")  # Row numbers that pandas saved.
    )


def _with_nulls(reader: Any, groups: list[Any], names: set[str]) -> set[str]:
    holed, unknown = set(), set()
    for place, (name, *_) in enumerate(reader.reader.column_paths):
        if name in names and reader.schema.column(place).max_definition_level:
            counts = [group.column(place).statistics for group in groups if group.num_rows]
            if not all(count is not None and count.has_null_count for count in counts):
                unknown.add(name)
            elif any(count.null_count for count in counts):
                holed.add(name)
    # The dtype depends on the answer, so a file without statistics has to be read for it.
    for batch in _batches(reader, list(unknown), range(len(groups))) if unknown else ():
        holed |= {
            name
            for name, values in zip(batch.schema.names, batch.columns, strict=True)
            if values.null_count or (values.type.num_fields and values.flatten().null_count)
        }
    return holed & names


def _without_deltas(names: list[str], footer: Any, groups: range) -> list[str]:
    """pyarrow cannot read delta-encoded text as a dictionary."""
    places = {footer.schema.column(i).path: i for i in range(footer.num_columns)}

    def encodings(name: str) -> str:
        return str([footer.row_group(group).column(places[name]).encodings for group in groups])

    return [name for name in names if name in places and "DELTA" not in encodings(name)]


def _batches(reader: Any, names: list[str], groups: range) -> Iterator[Any]:
    width = sum(getattr(c.type, "list_size", 1) for c in reader.schema_arrow if c.name in names)
    rows = min(BATCH_ROWS, chunk_length(8 * width))
    return reader.iter_batches(rows, groups, names, use_threads=False)  # Dask has the threads.


@lru_cache(maxsize=4)  # A file of many row groups is opened for many blocks, and has a long one.
def _footer(file: File) -> Any:
    with _open(file) as stream:
        return _reader(stream).metadata


def _open(file: File) -> Any:
    # Reads jump from column to column, so fsspec's read-ahead would be fetched and thrown away.
    return open_stream(file, cache_type="none")


def _reader(stream: Any, **options: Any) -> Any:
    return pq.ParquetFile(
        stream,
        buffer_size=BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, far dates wrap around in silence.
        **options,
    )
