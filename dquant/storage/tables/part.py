"""What each format says about one file."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dquant.storage.files import File
from dquant.urls import without_queries

TEXT, TIME = np.dtype(object), np.dtype("M8[ns]")

Wanted = Mapping[str, np.dtype[Any]]  # Stored names, with the dtype that each will be put into.
Batches = Generator[Any, None, None]  # Of Arrow record batches.


class TableError(ValueError):
    """A file is damaged or ambiguous, or does not hold what was asked of it."""


class Field(NamedTuple):
    """A column of one file."""

    name: str
    dtype: np.dtype[Any] | None  # None if it holds only nulls.
    shape: tuple[int, ...] = ()  # Of one event's value.
    has_nulls: bool = False
    is_index: bool = False
    is_nan: bool = False  # With no dtype: its nulls are spelled out, as those of numbers are.
    left_out: str = ""  # Its type, if no variable can hold that.
    not_numbers: str = ""  # The error for measuring it, if it is text that was meant as numbers.
    unreadable: str = ""  # The error for reading it.


@dataclass(eq=False)
class Part(ABC):
    """One file's rows. Thousands are pickled together, so equal `fields` are shared."""

    file: File
    fields: Mapping[str, Field]
    borders: tuple[int, ...]  # Where its row groups start, then where the last ends.

    @property
    def n_rows(self) -> int:
        return self.borders[-1]

    def entry(self, row: int) -> int:
        """The row at which reading must begin to reach this one."""
        return self.borders[bisect_right(self.borders, row) - 1]

    @abstractmethod
    def batches(self, wanted: Wanted, start: int, stop: int) -> Batches:
        """The rows from `entry(start)` to `stop`, and beyond if starting there again is dear."""


def by_name(fields: Iterable[Field]) -> dict[str, Field]:
    fields = list(fields)
    counts = Counter(field.name for field in fields)
    repeated = "Several columns have that name. Rename all but one."
    return {f.name: f._replace(unreadable=repeated) if counts[f.name] > 1 else f for f in fields}


@contextmanager
def naming(file: File) -> Iterator[None]:
    """The libraries fail on damaged bytes in many ways, and seldom say in which file."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        file.require_unchanged()
        if isinstance(error, TableError | PermissionError):
            raise
        cause = (
            " ".join(without_queries(str(error)).split())[:300].rstrip(".") or type(error).__name__
        )
        raise TableError(
            f"Cannot read {file.name}: {cause}. If it is truncated or damaged, restore it or "
            "leave it out."
        ) from error
