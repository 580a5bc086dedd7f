"""A result as a table."""

import pandas as pd
import xarray as xr

from dquant.events.schema import COMPONENT


def to_table(result: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    """One row for each group and class, and a column for each key and variable.

    The covariance is left out, as are combinations of several keys that no event has.
    """
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "fraction")
    result = result.drop_dims(f"{COMPONENT}_other", errors="ignore")
    widest = max((variable.dims for variable in result.data_vars.values()), key=len)
    if not widest:
        return pd.DataFrame([{name: each.values.item() for name, each in result.variables.items()}])
    table = result.to_dataframe(widest).reset_index()
    if len(set(widest) - {COMPONENT, "method"}) > 1 and "n_events" in table:
        return table[table["n_events"] + table["n_omitted"] > 0]
    return table
