"""The options of the table readers. The command line reads them, so nothing heavy is imported."""

from dataclasses import dataclass, field
from typing import Any


def _option(kind: type, help: str) -> Any:
    return field(default=None, metadata={"type": kind, "help": help})


@dataclass(frozen=True)
class TableOptions:
    """What settles an ambiguous file. None detects; other formats ignore an option."""

    tree: str | None = _option(str, "ROOT: the TTree or RNTuple, if a file holds several")
    delimiter: str | None = _option(str, "CSV: the character between cells; \\t is a tab")
    decimal: str | None = _option(str, "CSV: the decimal mark, '.' or ','")
    header: bool | None = _option(bool, "CSV: whether the first row names the columns")
    skip_rows: int | None = _option(int, "CSV: how many lines stand above the table")
    date_format: str | None = _option(str, "CSV: how dates are written, in strptime codes")
    encoding: str | None = _option(str, "CSV: the text encoding, if it is not UTF-8")
    file_names: bool | None = _option(bool, "keep each file's name as the variable 'file'")

    def __post_init__(self) -> None:
        if self.delimiter == "\\t":  # A tab is hard to type in a shell.
            object.__setattr__(self, "delimiter", "\t")
        mark, skip = self.delimiter, self.skip_rows
        rules = {
            "delimiter": (
                isinstance(mark, str) and len(mark.encode()) == 1 and mark not in '\r\n"',
                "one ASCII character",
            ),
            "decimal": (self.decimal in (".", ","), "'.' or ','"),
            "header": (isinstance(self.header, bool), "True or False"),
            "skip_rows": (isinstance(skip, int) and skip >= 0, "an integer of at least 0"),
            "date_format": ("%" in str(self.date_format), "strptime codes, such as '%d/%m/%Y'"),
        }
        for name, (holds, expected) in rules.items():
            if (value := getattr(self, name)) is not None and not holds:
                raise ValueError(f"{name}= must be {expected}; received {value!r}.")
