"""What a file format must offer to be opened as events."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from dquant.engine import Column


@dataclass(frozen=True)
class StoredVariable:
    dims: tuple[str | None, ...]  # None where the format does not name a dimension.
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    is_coordinate: bool = False


class Source(ABC):
    """Named variables that have no roles yet. Making one reads no events."""

    name: str  # For messages.
    variables: dict[str, StoredVariable]
    attrs: dict[str, Any]
    encoding: dict[str, Any]

    @abstractmethod
    def column(self, name: str, axis: int = 0, measured: bool = False) -> Column:
        """A variable with `axis` first. Features, posteriors and weights are `measured`."""
