"""What a file format must offer to be opened as events."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dquant.engine import Column, even_bounds
from dquant.storage.stacked import Stacked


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

    def matrix(self, names: Sequence[str]) -> Column:
        """Measured 1-D variables side by side."""
        return Stacked([self.column(name, measured=True) for name in names])

    def bounds(self, n_events: int, step: int) -> NDArray[np.int64]:
        """Where blocks of about `step` events are best cut."""
        return even_bounds(n_events, step)

    def default_features(self, taken: Collection[str]) -> list[str]:
        """The features, if the user names none and no variable has that name."""
        return []

    def spelled(self, names: Iterable[str]) -> Self:
        """This source with these names, where its own differ from them only in spelling."""
        return self

    def origin(self, names: Sequence[str]) -> tuple["Source", list[str]]:
        """The source and variables that hold these."""
        return self, list(names)

    def same_as(self, other: "Source") -> bool:
        """Whether both have the same events in the same places."""
        return self is other or (type(self), self.encoding) == (type(other), other.encoding)
