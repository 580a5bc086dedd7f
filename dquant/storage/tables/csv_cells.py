"""The text of CSV cells as numbers, times and flags. A type must fit every cell of a file."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from dquant.events.fields import utc_times
from dquant.storage.tables.part import TEXT, TIME, Field

# Only among numbers, times and flags: as a label, "NA" or "None" may be a class.
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?")
ISO = "ISO8601"
NUMERIC_SHARE = 0.1  # Text with this many numbers in it was meant as numbers.

_GROUP_MARKS = {".": ", \u00a0\u202f'", ",": ". \u00a0\u202f'"}
_NEARLY_A_NUMBER = r"^[-+(<>\x{2212}\p{Sc} ]*[.,]?\pN[\pN.,;'\pZ]*([eE][-+]?\d+)?[-)%\p{Sc} ]*$"
_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d\d|[A-Za-z]{3,9} \d\d?, \d{4}|\d{4}/")
_SHORT_DATE = re.compile(r"\d\d?/\d\d?/\d\d\b|\d\d\.\d\d\.\d\d$")


class BadCell(ValueError):
    def __init__(self, values: Any, bad: Any) -> None:
        self.place = pc.index(bad, True).as_py()
        self.text = values[self.place].as_py()
        super().__init__(f"{self.text!r} is not what the file held when it was opened")


def number_pattern(decimal: str | None) -> str:
    """Digits may be grouped in threes only once the decimal mark is known."""
    point = re.escape(decimal or ".")
    grouped = rf"|[1-9]\d?\d?([{_GROUP_MARKS[decimal]}]\d\d\d)+" if decimal else ""
    return rf"^[-+−]?(((\d+{grouped})({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf(inity)?))$"  # noqa: RUF001


_NUMBERS = {mark: re.compile(number_pattern(mark), re.ASCII) for mark in ".,"}


def marks_that_fit(cell: str) -> str:
    """The decimal marks under which this is a number."""
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.match(cell))


def as_text(values: Any) -> Any:
    values = pc.utf8_trim_whitespace(values)
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        # macOS spells accents as separate characters, which would split a class in two.
        coded = values.dictionary_encode()
        words = [unicodedata.normalize("NFC", word) for word in coded.dictionary.to_pylist()]
        values = pa.array(words, pa.string()).take(coded.indices)
    return pc.if_else(pc.equal(values, ""), None, values)


def as_numbers(values: Any, decimal: str | None, integers: bool) -> Any:
    """int64 if `integers` allows it and all are whole, else float64."""
    with suppress(pa.ArrowInvalid):
        if integers or decimal != ",":
            return _cast(values, values, pa.int64() if integers else pa.float64())
    values = _present(values)
    _require(values, pc.match_substring_regex(values, number_pattern(decimal)))
    plain = pc.replace_substring(pc.utf8_ltrim(values, "+"), "\u2212", "-")
    if decimal:
        plain = pc.replace_substring_regex(plain, f"[{_GROUP_MARKS[decimal]}]", "")
        plain = pc.replace_substring(plain, decimal, ".")
    with suppress(pa.ArrowInvalid):
        if integers:
            return plain.cast(pa.int64())
    return _cast(values, plain, pa.float64())


def as_times(values: Any, date_format: str) -> Any:
    coded = _present(values).dictionary_encode()
    words = coded.dictionary.to_pylist()
    times = pa.array(utc_times(words, date_format, "coerce"), from_pandas=True).take(coded.indices)
    _require(values, pc.equal(times.is_valid(), coded.is_valid()))
    return times


def as_flags(values: Any) -> Any:
    words = pc.utf8_lower(_present(values))
    flags = pc.equal(words, "true")
    _require(values, pc.or_(flags, pc.equal(words, "false")))
    return flags


class ColumnSurvey:
    """Sees every cell of a column, and keeps the readings that none of them rules out."""

    def __init__(self, name: str, path: str, decimal: str | None, date_format: str | None) -> None:
        self.name, self.path, self.decimal, self.given_format = name, path, decimal, date_format
        self.dtype: np.dtype[Any] | None = None
        self.formats: list[str] = []
        self.n_rows = self.n_cells = self.n_numbers = 0
        self.has_nulls = self.is_nan = False
        self.bad_cell = self.unreadable = self.ambiguous = ""

    def see(self, values: Any) -> None:
        for cells in (values[:16], values):
            if self.dtype is None and len(present := _present(cells).drop_null()):
                self._begin(present[0].as_py())
        try:
            self._check(values)
        except BadCell as bad:
            self.bad_cell = f"{self.name!r} holds {bad.text!r} in {self._row(bad.place)}"
            if self.dtype == TIME:
                self.unreadable = (
                    f"{self.bad_cell}, which is not a date of a form that fits all its rows. "
                    "Mend the cell, or give the form, as in date_format='%d/%m/%y'."
                )
            self.dtype = TEXT
        if self.dtype is not None and self.dtype == TEXT:
            present = _present(values).drop_null()
            self.n_cells += len(present)
            self.n_numbers += pc.match_substring_regex(present, _NEARLY_A_NUMBER).true_count
        self.n_rows += len(values)

    def field(self) -> Field:
        not_numbers = ""
        if self.bad_cell and not self.unreadable and self.n_numbers >= NUMERIC_SHARE * self.n_cells:
            not_numbers = (
                f"{self.bad_cell}, which is no number that can be read without loss. Mend the "
                "cell, or say how the file is written with decimal=, delimiter= or skip_rows=."
            )
        unreadable = self.unreadable or (self.ambiguous if len(self.formats) > 1 else "")
        return Field(
            self.name,
            self.dtype,
            has_nulls=self.has_nulls,
            is_nan=self.is_nan,
            not_numbers=not_numbers,
            unreadable=unreadable,
        )

    def _begin(self, first: str) -> None:
        self.formats = _date_formats(first, self.given_format)
        if self.formats:
            self.dtype = TIME
        elif first.lower() in ("true", "false"):
            self.dtype = np.dtype(bool)
        else:
            self.dtype = np.dtype(np.float64 if (self.decimal or ".") in first else np.int64)

    def _check(self, values: Any) -> None:
        if self.dtype is None:
            self.has_nulls |= len(values) > 0
            self.is_nan |= as_text(values).null_count < len(values)
        elif self.dtype == TIME:
            self._check_times(values)
        elif self.dtype.kind == "b":
            self.has_nulls |= as_flags(values).null_count > 0
        elif self.dtype != TEXT:
            numbers = as_numbers(values, self.decimal, self.dtype.kind == "i")
            self.dtype = np.dtype(numbers.type.to_pandas_dtype())
            self.has_nulls |= numbers.null_count > 0
            self.n_cells = self.n_numbers = self.n_cells + len(numbers) - numbers.null_count

    def _check_times(self, values: Any) -> None:
        readings, faults = {}, []
        for date_format in self.formats:
            try:
                readings[date_format] = as_times(values, date_format)
            except BadCell as bad:
                faults.append(bad)
        if not readings:
            raise max(faults, key=lambda bad: bad.place)
        self.formats = list(readings)
        if len(readings) > 1 and not self.ambiguous:
            place = pc.index(pc.not_equal(*readings.values()), True).as_py()
            if place >= 0:
                choices = " or ".join(f"date_format={form!r}" for form in readings)
                self.ambiguous = (
                    f"In {values[place].as_py()!r}, in {self._row(place)}, the day or the month "
                    f"may come first. Give {choices}."
                )

    def _row(self, place: int) -> str:
        return f"row {self.n_rows + place + 1} of {self.path}"


def _date_formats(text: str, given: str | None) -> list[str]:
    if given and not pd.isna(time := pd.to_datetime(text, format=given, errors="coerce")):
        # '%Y%m%d' also parses many a plain number, but does not write it back.
        return [given] if not marks_that_fit(text) or time.strftime(given) == text else []
    if re.match(r"\d{4}-\d\d-\d\d($|[T ]\d)", text):
        return [ISO]
    if not _DATE.match(text) or marks_that_fit(text):
        return []
    with warnings.catch_warnings(action="ignore"):  # It warns of the order that did not fit.
        orders = [False] if text[:4].isdigit() else [True, False]
        guesses: Iterable[Any] = [guess_datetime_format(text, dayfirst=first) for first in orders]
    formats = [form for form in dict.fromkeys(guesses) if form and "%Y" in form]
    # With two digits for the year any order is possible: this fails, and asks for the form.
    return formats or (["%d/%m/%Y"] if _SHORT_DATE.match(text) else [])


def _present(values: Any) -> Any:
    values = pc.utf8_trim_whitespace(values)
    return pc.if_else(pc.is_in(pc.ascii_lower(values), pa.array(MISSING)), None, values)


def _cast(values: Any, plain: Any, kind: Any) -> Any:
    plain[:8].cast(kind)  # A cast that fails still works through every value.
    numbers = plain.cast(kind)
    if kind == pa.float64() and (huge := pc.greater_equal(pc.abs(numbers), 2.0**53)).true_count:
        whole = pc.match_substring_regex(plain, r"^[-+]?\d+$")
        _require(values, pc.invert(pc.and_(huge, whole)))
    return numbers


def _require(values: Any, good: Any) -> None:
    if good.false_count:
        raise BadCell(values, pc.invert(good))
