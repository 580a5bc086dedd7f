"""Gives stored variables their roles, and makes the lazy Dataset. Knows no file format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import lcm, prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import listing
from dquant.engine import Column, chunk_length, lazy_array
from dquant.engine.columns import column_behind
from dquant.events.arrays import is_lazy
from dquant.events.schema import (
    COLUMN_DIMENSION,
    EVENT,
    FEATURE,
    FEATURES,
    LABEL,
    ROLES,
    UNCHOSEN,
    check_variable,
)
from dquant.storage.source import Source, StoredVariable
from dquant.storage.unstacked import Unstacked

Names = str | Sequence[str] | Mapping[Any, str] | None  # A mapping goes from label to name.

EVENT_ID = "event_id"  # Takes the values of an index on `event`, which xarray would load whole.
MAX_STRETCH = 8  # How far a block may outgrow its ideal size to line up with stored chunks.


@dataclass(frozen=True)
class _Variable:
    column: Column
    names: list[str]
    chunk_events: int
    attrs: dict[str, Any]
    labels: NDArray[Any] | None = None


@dataclass(frozen=True)
class Origin:
    """Where a variable comes from: `names` as the user sees them, held in `stored` variables."""

    source: Source
    stored: list[str]
    names: list[str]

    def name(self, column: int | None) -> str:
        """Of the variable, or of one column of it."""
        return self.names[0] if column is None else self.names[column]


_ORIGINS: WeakKeyDictionary[Column, Origin] = WeakKeyDictionary()


def origin_of(array: Any) -> Origin | None:
    """None unless the array is just as `assemble` made it."""
    column = column_behind(array) if is_lazy(array) else None
    return None if column is None else _ORIGINS.get(column)


def assemble(
    source: Source,
    requested: Mapping[str, Names],
    expected: Mapping[str, Sequence[Any]] | None = None,
) -> xr.Dataset:
    """The event Dataset of `source`, given the stored names that the user chose for each role.

    For a role that the user left open, the `expected` columns are picked by name.
    """
    given = {role: _labelled(names) for role, names in requested.items() if names is not None}
    hoped = [str(label) for labels in (expected or {}).values() for label in labels]
    source = source.spelled(
        [*(n for names in given.values() for n in names.values()), *hoped, *ROLES]
    )
    stored_labels = _feature_labels(source)
    for role, labels in (expected or {}).items():
        spelled = list(map(str, labels))
        if not spelled or role in given:
            continue
        if role not in source.variables:
            _require_expected(source, role, spelled)
            given[role] = _labelled(spelled)
        elif role == FEATURES and set(spelled) < set(stored_labels):
            given[role] = _labelled(spelled)
    wanted = {name for names in given.values() for name in names.values()}
    if wanted.difference(source.variables).intersection(stored_labels):
        source = Unstacked(source, stored_labels)
    roles = _roles(source, given)
    used = [name for names in roles.values() for name in names.values()]
    axes = _event_axes(source, used)
    variables = {role: _play(source, role, names, axes) for role, names in roles.items()}
    coordinates = []
    for name in axes:
        stored = source.variables[name]
        if name in used or name in roles or name in COLUMN_DIMENSION.values():
            continue
        if len(stored.shape) == 1:
            alias = EVENT_ID if name == EVENT else name
            if alias == name or alias not in axes:
                variables[alias] = _Variable(
                    source.column(name), [name], stored.chunks[0], stored.attrs
                )
                if stored.is_coordinate or stored.dims == (name,):
                    coordinates.append(alias)
        elif not roles.keys() & COLUMN_DIMENSION.keys():
            raise ValueError(
                f"{source.name} has no 'features' or 'posteriors'. Name one of its variables, as "
                f"in features={name!r}; it holds {listing(source.variables)}."
            )

    n_events = next(iter(variables.values())).column.shape[0]
    bounds = source.bounds(n_events, _step(variables.values()))
    dataset = xr.Dataset(attrs=source.attrs)
    for name, variable in variables.items():
        dims = (EVENT, COLUMN_DIMENSION[name]) if name in COLUMN_DIMENSION else (EVENT,)
        dataset[name] = dims, lazy_array(variable.column, bounds, f"read-{name}"), variable.attrs
        check_variable(name, dataset[name])
        _ORIGINS[variable.column] = _origin(source, variable)
        if variable.labels is not None:
            dataset.coords[dims[-1]] = variable.labels
    if FEATURES in roles and FEATURES not in {*given, *source.variables}:
        dataset[FEATURES].encoding[UNCHOSEN] = True
    dataset = dataset.set_coords(coordinates)
    dataset.encoding = dict(source.encoding)
    return dataset


def column_labels(source: Source, name: str) -> NDArray[Any]:
    """The values of a small variable that names the columns of another."""
    column = source.column(name)
    labels = column.read(0, column.shape[0])
    return labels.astype(str) if labels.dtype == object else labels.copy()


def _labelled(names: Any) -> dict[Any, str]:
    if isinstance(names, Mapping):
        return dict(names)
    listed = [names] if isinstance(names, str) else list(names)
    if len(set(listed)) < len(listed):
        raise ValueError(f"The columns must name each variable once; received {listed}.")
    return {name: name for name in listed}


def _feature_labels(source: Source) -> list[str]:
    stored = source.variables.get(FEATURES)
    if stored is None or stored.dims != (EVENT, FEATURE):
        return []
    labels = _labels_of(source, stored, 1, FEATURE)
    return labels.tolist() if labels is not None and labels.dtype.kind == "U" else []


def _require_expected(source: Source, role: str, names: list[str]) -> None:
    if missing := [name for name in names if name not in source.variables]:
        raise ValueError(
            f"The model needs the {role} {listing(missing)}, which {source.name} does not have. "
            f"It has {listing(source.variables, 50)}; say which is which with {role}=."
        )


def _roles(source: Source, given: Mapping[str, dict[Any, str]]) -> dict[str, dict[Any, str]]:
    """For each role, the stored name behind each label."""
    roles = dict(given)
    for role, names in roles.items():
        if unknown := [name for name in names.values() if name not in source.variables]:
            raise ValueError(
                f"{role}= names {listing(unknown)}, which {source.name} does not have. Choose "
                f"from {listing(source.variables, 50)}."
            )
        if not names:
            raise ValueError(f"{role}= must name each variable once; received none.")
    taken = {name for names in roles.values() for name in names.values()}
    free = source.variables.keys() - taken
    roles |= {role: {role: role} for role in ROLES if role not in roles and role in free}
    open_roles = {FEATURES} if isinstance(source, Unstacked) else COLUMN_DIMENSION.keys()
    if not roles.keys() & open_roles and (features := source.default_features({*taken, *roles})):
        roles[FEATURES] = _labelled(features)
    return {role: roles[role] for role in ROLES if role in roles}


def _origin(source: Source, variable: _Variable) -> Origin:
    names, shape = variable.names, variable.column.shape
    if shape[1:] and len(source.variables[names[0]].shape) == 2:
        labels = range(shape[1]) if variable.labels is None else variable.labels.tolist()
        names = [str(label) for label in labels]
    return Origin(*source.origin(variable.names), names)


def _event_axes(source: Source, used: list[str]) -> dict[str, int]:
    """The variables that run along events, each with its event axis."""
    stored = {name: variable for name, variable in source.variables.items() if variable.shape}
    named = [name for name in stored if EVENT in stored[name].dims]
    # A vector with a role shows which dimension the events are; a matrix may be transposed.
    guides = sorted((name for name in used if name in stored), key=lambda n: len(stored[n].shape))
    guides = guides or named or sorted(stored, key=lambda name: -prod(stored[name].shape))
    if not guides:
        raise ValueError(
            f"{source.name} holds no arrays. If they are in a subgroup, add its name to the path."
        )
    guide = stored[guides[0]]
    transposed = guide.dims[-1] == EVENT or guide.dims[0] in COLUMN_DIMENSION.values()
    dim, n_events = guide.dims[-transposed], guide.shape[-transposed]

    axes = {}
    for name, variable in stored.items():
        on_dimension = dim is not None and dim in variable.dims
        axis = variable.dims.index(dim) if on_dimension else 0
        fits = variable.shape[axis] == n_events
        if not fits and (on_dimension or name in used):
            raise ValueError(
                f"In {source.name}, {name!r} has {variable.shape[axis]} events but {guides[0]!r} "
                f"has {n_events}. If a write was interrupted, write the store again."
            )
        if fits and (on_dimension or name in used or None in (dim, variable.dims[0])):
            axes[name] = axis
    return axes


def _play(source: Source, role: str, chosen: dict[Any, str], axes: Mapping[str, int]) -> _Variable:
    names = list(chosen.values())
    stored = [source.variables[name] for name in names]
    ranks = [len(variable.shape) for variable in stored]
    wide = role in COLUMN_DIMENSION
    if not (ranks == [1] or (wide and (ranks == [2] or set(ranks) == {1}))):
        needs = "one 2-D variable or a list of 1-D variables" if wide else "one 1-D variable"
        shapes = ", ".join(f"{n!r} has the shape {source.variables[n].shape}" for n in names)
        raise ValueError(f"{role}= needs {needs}, but {shapes}.")
    columns = [source.column(name, axes[name], measured=role != LABEL) for name in names]
    chunk_events = max(source.variables[name].chunks[axes[name]] for name in names)
    if not wide:
        return _Variable(columns[0], names, chunk_events, stored[0].attrs)
    if ranks == [2]:
        labels = _labels_of(source, stored[0], 1 - axes[names[0]], COLUMN_DIMENSION[role])
        return _Variable(columns[0], names, chunk_events, stored[0].attrs, labels)
    if others := [n for n, c in zip(names, columns, strict=True) if c.dtype.kind not in "biuf"]:
        raise ValueError(f"{role}= needs real numbers. Leave out {listing(others)}.")
    return _Variable(source.matrix(names), names, chunk_events, {}, np.array(list(chosen)))


def _labels_of(
    source: Source, matrix: StoredVariable, axis: int, default: str
) -> NDArray[Any] | None:
    name = matrix.dims[axis] or default
    found = name in source.variables and source.variables[name].shape == (matrix.shape[axis],)
    return column_labels(source, name) if found else None


def _step(variables: Iterable[_Variable]) -> int:
    """A block length that is a whole number of stored chunks, for the widest variables first."""

    def row_bytes(variable: _Variable) -> int:
        return variable.column.dtype.itemsize * prod(variable.column.shape[1:])

    widest, *others = sorted(variables, key=lambda v: (-len(v.column.shape), -row_bytes(v)))
    ideal, step = chunk_length(row_bytes(widest)), widest.chunk_events
    for variable in others:
        common = min(lcm(step, variable.chunk_events), max(widest.column.shape[0], step))
        if common <= MAX_STRETCH * ideal:
            step = common
    return step * max(ideal // step, 1)
