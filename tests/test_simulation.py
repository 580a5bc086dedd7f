import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import dquant as dq


def test_posteriors_are_calibrated_under_equal_priors():
    events = dq.simulate(300_000, [1 / 3] * 3, n_features=2).compute()
    for k in range(3):
        posterior = events.posteriors.values[:, k]
        cell = (5 * posterior).astype(int)
        residual = np.bincount(cell, (events.label.values == k) - posterior)
        assert (np.abs(residual) < 2 * np.sqrt(np.bincount(cell))).all()


def test_shapes_do_not_depend_on_seed_or_fractions():
    one, other = (
        dq.simulate(2e5, fractions, seed=seed).compute()
        for seed, fractions in enumerate([{"b": 0.7, "a": 0.3}, {"a": 0.6, "b": 0.4}])
    )
    assert_allclose((one.label == "a").mean(), 0.3, atol=0.005)
    means = (events.features.groupby(events.label).mean() for events in (one, other))
    assert_allclose(*means, atol=0.02)


def test_a_longer_run_begins_with_the_shorter_one(no_dask):
    longer, shorter = dq.simulate(10**9, [0.5, 0.5]), dq.simulate(300_000, [0.5, 0.5])
    start = longer.isel(event=slice(300_000)).compute(scheduler="sync")
    xr.testing.assert_allclose(start, shorter.compute(scheduler="sync"), rtol=1e-12)


@pytest.mark.parametrize("fractions", [[0.5, 0.6], [-0.1, 1.1], [np.nan, 1], [], 1])
def test_bad_fractions_raise(fractions):
    with pytest.raises(ValueError, match="fractions"):
        dq.simulate(10, fractions)
