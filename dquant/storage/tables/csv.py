"""CSV files. DuckDB detects the dialect, and pyarrow streams the rows, refusing ragged ones."""

import io
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dquant.storage.files import File
from dquant.storage.tables.arrow import open_stream
from dquant.storage.tables.csv_cells import ColumnSurvey, as_flags, as_numbers, as_text, as_times
from dquant.storage.tables.csv_layout import COMMENT, Layout, find_layout
from dquant.storage.tables.part import TEXT, TIME, Batches, Field, Part, TableError, Wanted, by_name
from dquant.table_options import TableOptions

HEAD_LINES, HEAD_CHARACTERS = 30, 2**15  # The layout is found from at least this much.
BLOCK_BYTES = 2**20  # The longest row.
_COMPRESSION = {".gz": "gzip", ".zst": "zstd"}


@dataclass(eq=False)
class CsvPart(Part):
    layout: Layout
    date_formats: Mapping[str, str]
    has_empty_rows: bool

    def batches(self, wanted: Wanted, start: int, stop: int) -> Batches:
        names = _names(self.layout)
        fields = [field for field in self.fields.values() if field.name in wanted]
        # Only all of its cells show that a row is empty.
        places = range(len(names)) if self.has_empty_rows else [names.index(n) for n in wanted]
        with closing(_parse(self.file, self.layout, places)) as batches:
            for batch in map(_without_empty_rows, batches) if self.has_empty_rows else batches:
                cells = {f: batch.column(str(names.index(f.name))) for f in fields}
                yield pa.record_batch(
                    {f.name: self._typed(f, cells[f], wanted[f.name] == TEXT) for f in fields}
                )

    def _typed(self, field: Field, cells: Any, text: bool) -> Any:
        if text:
            return as_text(cells)
        if field.dtype is None:
            return pa.nulls(len(cells))
        if field.dtype == TIME:
            return as_times(cells, self.date_formats[field.name])
        if field.dtype.kind == "b":
            return as_flags(cells)
        return as_numbers(cells, self.layout.decimal, field.dtype.kind == "i")


def survey(file: File, options: TableOptions) -> Part:
    head = _head(file, options)
    layout = find_layout(head, file.name, options)
    names = _names(layout)
    columns = [ColumnSurvey(n, file.name, layout.decimal, options.date_format) for n in names]
    n_rows, has_empty_rows = 0, False
    if len(head) > layout.skip:
        with closing(_parse(file, layout, range(len(names)))) as batches:
            for parsed in batches:
                batch = _without_empty_rows(parsed)
                for column, cells in zip(columns, batch.columns, strict=True):
                    column.see(cells)
                    if column.dtype is not None and column.dtype == TEXT:
                        _refuse_swallowed_rows(cells, n_rows, file, layout)
                n_rows += len(batch)
                has_empty_rows |= len(batch) < len(parsed)
    fields = [column.field() for column in columns]
    if layout.has_header and layout.names[0] in ("", "Unnamed: 0"):  # An index that pandas saved.
        fields[0] = fields[0]._replace(is_index=True)
    # A delimiter at the end of each row makes no column.
    fields = [f for f, name in zip(fields, layout.names, strict=True) if name or f.dtype]
    formats = {column.name: column.formats[0] for column in columns if column.formats}
    return CsvPart(file, by_name(fields), (0, n_rows), layout, formats, has_empty_rows)


def _names(layout: Layout) -> list[str]:
    return [name or f"column{place}" for place, name in enumerate(layout.names)]


def _open(file: File) -> Any:
    compression = _COMPRESSION.get(PurePosixPath(file.name).suffix.lower())
    return pa.input_stream(open_stream(file), compression)


def _head(file: File, options: TableOptions) -> list[str]:
    try:
        with _open(file) as stream:
            text = io.TextIOWrapper(stream, options.encoding or "utf-8", newline="")
            lines = list(islice(text, (options.skip_rows or 0) + HEAD_LINES))
            lines += text.readlines(HEAD_CHARACTERS)
    except (UnicodeError, LookupError) as error:
        raise _encoding_error(file, error) from None
    return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []


def _parse(file: File, layout: Layout, places: Sequence[int]) -> Batches:
    """The cells of these columns as text, each column named by its place."""
    names = list(map(str, range(len(layout.names))))
    reading = pyarrow.csv.ReadOptions(
        use_threads=False,
        block_size=BLOCK_BYTES,
        skip_rows=layout.skip,
        column_names=names,
        encoding=layout.encoding,
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.delimiter,
        escape_char=layout.escape or False,
        newlines_in_values=True,
        invalid_row_handler=partial(_judge_ragged, layout.delimiter),
    )
    converting = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        include_columns=[names[place] for place in places],
        null_values=[""],
        strings_can_be_null=True,
    )
    try:
        with _open(file) as stream:
            yield from pyarrow.csv.open_csv(stream, reading, parsing, converting)
    except UnicodeError as error:
        raise _encoding_error(file, error) from None
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise _encoding_error(file, error) from None
        raise TableError(
            f"Cannot read {file.name}: {' '.join(str(error).split())}. Mend the row if the file "
            "is truncated or damaged, or say how it is written with delimiter= or skip_rows=."
        ) from None


def _encoding_error(file: File, error: Exception) -> TableError:
    return TableError(
        f"Cannot read {file.name} as text: {error}. If it is a CSV file, name its encoding, as "
        "in encoding='cp1252' or encoding='utf-16'."
    )


def _judge_ragged(delimiter: str, row: Any) -> str:
    empty = not row.text.replace(delimiter, "").strip()
    return "skip" if empty or row.text.startswith(COMMENT) else "error"


def _without_empty_rows(batch: Any) -> Any:
    empty = pa.repeat(True, len(batch))
    for cells in batch.columns:
        empty = pc.and_(empty, pc.utf8_is_space(cells).fill_null(True))
        if not empty.true_count:
            return batch
    return batch.filter(pc.invert(empty))


def _refuse_swallowed_rows(cells: Any, first: int, file: File, layout: Layout) -> None:
    """A quote that is never closed turns the rows below into one cell, and still parses."""
    mark = f"\\x{ord(layout.delimiter):02x}"
    cell = rf"[^\r\n{mark}]*"
    row = rf"[\r\n]{cell}({mark}{cell}){{{min(len(layout.names) - 1, 500)}}}"
    numbers = rf"[\r\n].*(\d{mark}|{mark}-?\d)"  # Prose has line breaks and commas too.
    suspects = cells.filter(pc.match_substring_regex(cells, row))
    if len(swallowed := suspects.filter(pc.match_substring_regex(suspects, numbers))):
        place = pc.index(cells, swallowed[0]).as_py()
        raise TableError(
            f"A quote opens in row {first + place + 1} of {file.name}, and its cell takes in "
            "whole rows. Close the quote."
        )
