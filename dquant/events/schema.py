"""The names and shapes of an event Dataset."""

import xarray as xr

from dquant.checks import listing

EVENT = "event"
FEATURE = "feature"
COMPONENT = "component"

FEATURES = "features"
POSTERIORS = "posteriors"
LABEL = "label"
WEIGHT = "weight"

# In the encoding of features that are simply all of a table's numbers: a fit may use fewer.
UNCHOSEN = "dquant_unchosen"

ROLES = (FEATURES, POSTERIORS, LABEL, WEIGHT)
COLUMN_DIMENSION = {FEATURES: FEATURE, POSTERIORS: COMPONENT}


def check_variable(name: str, variable: xr.DataArray | xr.Variable) -> None:
    """Refuse a variable whose dimensions or dtype the schema does not allow under this name."""
    expected = [EVENT, COLUMN_DIMENSION[name]] if name in COLUMN_DIMENSION else [EVENT]
    if set(variable.dims) != set(expected):
        raise ValueError(
            f"{name!r} must have the dimensions ({listing(expected)}); it has "
            f"({listing(variable.dims)}). Rename them with .rename()."
        )
    if name in (FEATURES, POSTERIORS, WEIGHT) and variable.dtype.kind not in "biuf":
        raise ValueError(
            f"{name!r} must hold real numbers; its dtype is {variable.dtype}. "
            "Convert it with .astype(float)."
        )


def event_major(X: xr.Dataset | xr.DataArray, variable: str | None) -> xr.DataArray:
    """The array of values, with events along its first dimension."""
    if isinstance(X, xr.Dataset):
        variable = variable or (POSTERIORS if FEATURES not in X and POSTERIORS in X else FEATURES)
        if variable not in X:
            hint = ' For scored events, pass estimator="precomputed" to a method that takes it.'
            raise ValueError(
                f"The Dataset needs a variable {variable!r}; it has {listing(X.data_vars)}."
                + (hint if POSTERIORS in X and variable == FEATURES else "")
            )
        check_variable(variable, X[variable])
        X = X[variable]
    return X.transpose(EVENT, ...) if EVENT in X.dims and X.dims[0] != EVENT else X
