"""Simulated events as table files."""

import numpy as np
import pandas as pd

import dquant as dq

CLASSES = {"background": 0.7, "signal": 0.3}


def table(n=300, seed=0, first_day=0, fractions=CLASSES):
    """Three days of events, with a run number that is no feature."""
    events = dq.simulate(n, fractions, n_features=2, seed=seed).compute(scheduler="sync")
    hours = 24 * first_day + np.arange(n) * 72 // max(n, 1)
    return pd.DataFrame(events.features.values, columns=["x0", "x1"]).assign(
        label=events.label.values,
        run=seed,
        time=np.datetime64("2027-01-01", "ns") + hours.astype("m8[h]"),
    )


def write(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        frame.astype(dict.fromkeys(frame.select_dtypes("float32"), float)).to_csv(path, index=False)
    else:
        frame.to_parquet(path, index=False, row_group_size=128)
    return path
