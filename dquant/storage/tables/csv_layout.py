"""Where the table in a CSV file begins, and how it is written, from its first lines."""

import csv
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import Any, NamedTuple

import duckdb

from dquant.storage.tables.csv_cells import MISSING, marks_that_fit
from dquant.storage.tables.part import TableError
from dquant.table_options import TableOptions

COMMENT = "# "
_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
}
# Only the dialect is asked for. Left to find the table too, DuckDB skips every row above one
# that is too long, and takes a first event with a missing value for the header.
_SNIFF = """
    SELECT Delimiter, Escape FROM sniff_csv(
        ?, all_varchar = true, header = false, quote = '"', comment = '',
        ignore_errors = true {}
    )
"""


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]  # Empty where the header leaves one out, or there is no header.
    has_header: bool
    skip: int  # Lines above the first event.
    delimiter: str
    escape: str | None
    decimal: str | None  # None if no number shows it.
    encoding: str


class _Row(NamedTuple):
    start: int  # In lines, of which a row with quoted line breaks has several.
    stop: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return 1 + sum(map(bool, self.cells[1:]))  # pandas leaves its index unnamed.

    @property
    def numbers(self) -> list[str]:
        return list(filter(marks_that_fit, self.cells))


def find_layout(lines: list[str], path: str, options: TableOptions) -> Layout:
    skip = options.skip_rows or 0
    if not "".join(lines[skip:]).strip():
        raise TableError(f"{path} is empty{' below skip_rows=' if skip else ''}. Leave it out.")
    delimiter, escape = _dialect(lines[skip:], options.delimiter)
    reader = csv.reader(lines[skip:], delimiter=delimiter, escapechar=escape)
    rows, start = [], skip
    for cells in reader:
        if delimiter == " " and cells[:1] == ["#"]:  # The space of a comment parts no cells.
            cells[:2] = [" ".join(cells[:2])]
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(_Row(start, skip + reader.line_num, cells))
        start = skip + reader.line_num
    if not rows:
        raise TableError(f"{path} begins with nothing but empty rows. Pass them with skip_rows=.")
    if options.skip_rows is None:
        rows = rows[_titles(rows, path) :]
    top, *below = rows
    has_header = _is_header(top, below) if options.header is None else options.header
    if has_header is None:
        raise TableError(
            f"Line {top.start + 1} of {path} may be a header or an event: "
            f"{_shown(lines[top.start])}. Give header=True or header=False."
        )
    if not (has_header or options.delimiter) and (inner := re.search("[;\t]", "".join(top.cells))):
        raise TableError(
            f"The cells of {path} may be parted by {delimiter!r} or by {inner[0]!r}: "
            f"{_shown(lines[top.start])}. Give delimiter=."
        )
    names = [top.cells[0].removeprefix(COMMENT), *top.cells[1:]]  # As numpy.savetxt writes it.
    return Layout(
        tuple(name.strip('"') if has_header else "" for name in names),
        has_header,
        top.stop if has_header else top.start,
        delimiter,
        escape,
        options.decimal or _decimal(below if has_header else rows, delimiter, path),
        options.encoding or "utf-8",
    )


@cache  # Starting one takes ten times as long as a sniff.
def _database() -> Any:
    return duckdb.connect(config=_OFFLINE)


def _dialect(lines: list[str], given: str | None) -> tuple[str, str | None]:
    # A copy under a plain name: DuckDB takes paths as globs, and would fetch URLs by itself.
    with tempfile.TemporaryDirectory() as folder, _database().cursor() as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("\n".join(line.rstrip("\r\n") for line in lines), "utf-8")
        query = _SNIFF.format(", delim = ?" if given else "")
        found = database.execute(query, [str(sample), *filter(None, [given])])
        [(delimiter, escape)] = found.fetchall()
    last = next(line for line in reversed(lines) if line.strip())
    inner = re.search("[;\t]", last)
    if delimiter == "," and inner and not re.search(r"\D,|,\D", f" {last}"):
        delimiter = inner[0]  # DuckDB often takes decimal commas for delimiters.
    elif delimiter not in last:  # It never tries a space, and a title may hide another mark.
        parting = (m for m in "| " if m in last and any(map(marks_that_fit, last.strip().split(m))))
        delimiter = next(parting, delimiter)
    return given or delimiter, escape if escape == "\\" else None


def _titles(rows: Sequence[_Row], path: str) -> int:
    """How many rows stand above the table."""
    width = max(multimode(len(row.cells) for row in rows))
    filled = max(multimode(row.filled for row in rows))
    full = (i for i, row in enumerate(rows) if len(row.cells) == width and 2 * row.filled > filled)
    top = next(full, 0)
    if _is_header(rows[top], rows[top + 1 :]):
        for row in rows[:top]:
            if len(row.numbers) > 1 and not row.cells[0].startswith(COMMENT):
                raise TableError(
                    f"Line {row.start + 1} of {path} looks like an event, but the table begins "
                    f"on line {rows[top].start + 1}. To drop what is above it, give "
                    f"skip_rows={rows[top].start}."
                )
        return top
    # With no header to part them from the events, only plain titles and comments may go.
    for index, row in enumerate(rows[:top]):
        apart = rows[top - 1].stop < rows[top].start
        if not (row.cells[0].startswith(COMMENT) or (apart and len(row.numbers) < row.filled < 3)):
            if len(row.cells) == width:
                return index
            raise TableError(
                f"Line {row.start + 1} of {path} has {len(row.cells)} cells, but most have "
                f"{width}. Mend it, or drop what is above the table with "
                f"skip_rows={rows[top].start}."
            )
    return top


def _is_header(top: _Row, below: Sequence[_Row]) -> bool | None:
    """None if it could be either."""
    numeric = [
        cell
        for place, cell in enumerate(top.cells)
        if any(marks_that_fit(other) for row in below[:20] for other in row.cells[place:][:1])
    ]
    words = [cell for cell in numeric if not marks_that_fit(cell) and cell.lower() not in MISSING]
    if not (numbers := top.numbers):
        return bool(words) or not numeric
    counts = len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))  # From pandas.
    return None if words or counts else False


def _decimal(rows: Sequence[_Row], delimiter: str, path: str) -> str | None:
    marked = [(row, cell) for row in rows for cell in row.cells if "." in cell or "," in cell]
    telling = (marks for _, cell in marked if len(marks := marks_that_fit(cell)) == 1)
    votes = Counter(islice(telling, 200))
    if votes["."] or votes[","]:
        return max(".,", key=votes.__getitem__)
    for row, cell in marked:
        # Those who write 1.234 for a thousand part their cells with semicolons.
        if marks_that_fit(cell) and ("," in cell or delimiter == ";"):
            raise TableError(
                f"In {cell!r}, on line {row.start + 1} of {path}, the mark may start decimals or "
                "group thousands. Give decimal='.' or decimal=','."
            )
    return None


def _shown(line: str) -> str:
    return repr(line.strip()[:60])
