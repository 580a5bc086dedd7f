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
