"""The unit of work: consecutive events, in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Block:
    """Rows of several event variables, and the position of the first in the whole dataset."""

    start: int
    arrays: Mapping[str, Any]

    def __len__(self) -> int:
        return next(iter(self.arrays.values())).shape[0]


class EventError(ValueError):
    """Something is wrong with one event. `place` is its file and row, if it came from a table."""

    def __init__(self, event: int, before: str, after: str, place: str = "") -> None:
        super().__init__(event, before, after, place)

    def __str__(self) -> str:
        event, before, after, place = self.args
        return f"{before} at event {event}{place and f' ({place})'}{after}"
