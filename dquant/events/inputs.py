"""One form for every kind of event input: NumPy, SciPy sparse, pandas, Dask and xarray."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import listing
from dquant.events.arrays import as_matrix, as_numeric, is_lazy, is_path, table_values
from dquant.events.fields import Field, Selection
from dquant.events.groups import coded
from dquant.events.lookup import Lookup, lists_names, per_event, variables
from dquant.events.schema import (
    FEATURES,
    LABEL,
    UNCHOSEN,
    WEIGHT,
    event_major,
)

GROUP = "group"
MANY_EVENTS = 2**17  # Fewer are one block, or two.


@dataclass(frozen=True)
class Events:
    """Arrays with one row an event, each in memory or in Dask. Nothing has been read."""

    name: str  # What messages call `values`.
    values: Any
    columns: NDArray[Any] | None  # Labels of the columns of `values`.
    weight: Any | None
    keys: Mapping[Any, Field] = field(default_factory=dict)  # What to group by.
    others: Mapping[str, Any] = field(default_factory=dict)  # The arrays of keys and of the cut.
    selection: Selection | None = None
    spare: Collection[Any] = ()  # Columns that are there for a key or the cut, if not as values.

    @classmethod
    def keyed(cls, name: str, values: Any, weight: Any, key: str, keys: Any) -> "Events":
        return cls(name, values, None, weight, {key: Field(key)}, {key: keys})

    @property
    def arrays(self) -> dict[str, Any]:
        weight = {} if self.weight is None else {WEIGHT: self.weight}
        return {self.name: self.values, **weight, **self.others}


def is_plain(X: Any) -> bool:
    """Whether results go back as NumPy arrays rather than labelled ones."""
    return not (isinstance(X, xr.Dataset | xr.DataArray) or is_lazy(X) or is_path(X))


def as_events(
    X: Any,
    variable: str | None,
    sample_weight: Any = None,
    by: Any = None,
    columns: Any = None,
    where: Any = None,
) -> Events:
    """`variable` is taken from a Dataset; None takes its features, or else its posteriors.

    A table's label, weight, key and cut columns are no values, unless they are among `columns`.
    """
    if by is None:
        given = []
    elif isinstance(by, str):
        given = [(by, by)]
    elif lists_names(X, by):
        given = [(name, name) for name in by]
    else:
        given = [(GROUP, by)]
    wanted = () if columns is None else list(columns)
    events = _assemble(X, variable, sample_weight, given, where, wanted)
    return _with_coded_text(events) if given and events.values.shape[0] >= MANY_EVENTS else events


def _with_coded_text(events: Events) -> Events:
    if any(map(is_lazy, events.arrays.values())):
        return events
    plain = (key.slot for key in events.keys.values() if key.period is None)
    text = {s: coded(events.others[s]) for s in plain if events.others[s].dtype.kind in "OUT"}
    return replace(events, others={**events.others, **text})


def as_reference(
    X: Any, variable: str | None, y: Any, sample_weight: Any, where: Any = None
) -> Events:
    """Labelled events, whose one key is the class."""
    if y is None and not (isinstance(X, xr.Dataset | xr.DataArray | pd.DataFrame)):
        raise ValueError(
            "fit needs each event's class. Pass y, or a Dataset with a 'label', as open_events "
            "gives for a path."
        )
    table = isinstance(X, pd.DataFrame) and y is not None and not isinstance(y, str)
    if table and sample_weight is None and WEIGHT in X:
        raise ValueError(
            "The column 'weight' may be a feature or the events' weights. Pass "
            'sample_weight="weight" for the latter, or rename the column.'
        )
    return _assemble(X, variable, sample_weight, [(LABEL, LABEL if y is None else y)], where)


def _assemble(
    X: Any,
    variable: str | None,
    weight: Any,
    by: list[tuple[str, Any]],
    where: Any,
    wanted: Any = (),
) -> Events:
    is_feature = isinstance(X, pd.DataFrame) and WEIGHT in wanted
    if weight is None and WEIGHT in variables(X) and not is_feature:
        weight = WEIGHT
    lookup = Lookup(X)
    keys = dict(lookup.key(name, given) for name, given in by)
    if len(keys) < len(by):
        raise ValueError("by names one variable twice. Name each once.")
    named = [*lookup.used, *([weight] if isinstance(weight, str) else [])]
    selection = None if where is None or where is True else lookup.selection(where)
    if weight is not None:
        weight = as_numeric(per_event(X, weight, WEIGHT), WEIGHT)
    name, columns, spare = variable or FEATURES, None, lookup.used
    if isinstance(X, xr.Dataset | xr.DataArray):
        array = event_major(X, variable)
        name = str(array.name) if isinstance(X, xr.Dataset) else name
        if array.ndim == 2 and array.dims[1] in array.coords:
            columns = array[array.dims[1]].values
            spare = columns.tolist() if array.encoding.get(UNCHOSEN) else spare
        if not wanted and (among := [each for each in named if each not in variables(X)]):
            raise ValueError(
                f"{listing(among)} is among the {name}, so it cannot also label the events. "
                "Open them again with label= or features=."
            )
        X = array.data
    elif isinstance(X, pd.DataFrame):
        named += [LABEL] if wanted and LABEL in X else []
        # A measurement that is cut on stays a feature, unless the fit says otherwise.
        named += [n for n in lookup.used if wanted or X[n].dtype.kind not in "iuf"]
        X = X.drop(columns=[n for n in named if n not in wanted]) if named else X
        columns = None if X.columns.equals(pd.RangeIndex(X.shape[1])) else X.columns.to_numpy()
        X = table_values(X)
    return Events(name, as_matrix(X, name), columns, weight, keys, lookup.arrays, selection, spare)
