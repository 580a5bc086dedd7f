"""What every method promises, whatever it computes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from samples import ADJUSTING, MATCHING, METHODS, ON_POSTERIORS, make, reference, sample, values
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import dquant as dq

each_method = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize("method", ADJUSTING)
@pytest.mark.parametrize("truth", [(0.15, 0.85), (0.1, 0.2, 0.7), (0.1, 0.1, 0.2, 0.25, 0.35)])
def test_default_settings_find_the_truth(method, truth):
    fitted = method().fit(reference(len(truth), 12_000))
    assert_allclose(fitted.predict(sample(truth, 12_000)), truth, atol=0.05)


@each_method
def test_every_kind_of_input_agrees(method):
    known, events = reference(), sample()
    X, y, new = values(method, known), known.label.values, values(method, events)
    expected = make(method).fit(X, y).predict(new)
    assert type(expected) is np.ndarray
    kinds = [
        (pd.DataFrame, np.ndarray),
        (np.asfortranarray, np.ndarray),
        (lambda a: da.from_array(a, chunks=(250, 2)), xr.DataArray),
        (lambda a: xr.DataArray(a.T, dims=("column", "event")), xr.DataArray),
    ]
    for convert, returned in kinds:
        found = make(method).fit(convert(X), y).predict(convert(new))
        assert type(found) is returned
        assert_allclose(found, expected, atol=1e-9)
    found = make(method).fit(known.chunk(event=400)).predict(events.chunk(event=77))
    assert_allclose(found.sel(component=[0, 1, 2]), expected, atol=1e-9)


@pytest.mark.parametrize("method", [m for m in METHODS if m is not dq.TemplateFit])
def test_integer_weights_repeat_rows_and_their_scale_changes_yields_alone(method):
    known, events, rng = reference(), sample(), np.random.default_rng(0)
    known["weight"] = "event", rng.integers(0, 4, 900)
    events["weight"] = "event", rng.integers(0, 4, 600)

    def repeated(dataset):
        rows = np.repeat(np.arange(dataset.sizes["event"]), dataset.weight)
        return dataset.drop_vars("weight").isel(event=rows)

    expected = make(method).fit(repeated(known)).estimate(repeated(events))
    for scale in (1, 1e-6):
        fitted = make(method).fit(known, sample_weight=known.weight * scale)
        found = fitted.estimate(events, events.weight * scale)
        assert_allclose(found.fraction, expected.fraction, atol=1e-7)
        assert_allclose(found["yield"], scale * expected["yield"], rtol=1e-6)


@pytest.mark.parametrize("method", MATCHING)
@pytest.mark.parametrize("truth", [(1 - 1e-4, 1e-4), (1e-4, 0.4, 0.6 - 1e-4), (0, 0.4, 0.6)])
@pytest.mark.parametrize("n", [900, 6000])
def test_an_exact_mixture_of_the_reference_is_recovered(method, truth, n):
    known = reference(len(truth), n)
    weight = (truth / np.bincount(known.label))[known.label]
    assert_allclose(method().fit(known).predict(known, weight), truth, rtol=1e-4)


@each_method
def test_columns_are_matched_by_label(method):
    dim = "component" if method in ON_POSTERIORS else "feature"
    known, events = reference(), sample()
    expected = make(method).fit(known).predict(events)
    fitted = make(method).fit(known.isel({dim: [1, 2, 0]}))
    assert_allclose(fitted.predict(events.isel({dim: [2, 1, 0]})), expected, atol=1e-7)
    with pytest.raises(ValueError, match=r"lack '?x?1"):
        fitted.predict(events.isel({dim: [0, 2]}))
    with pytest.raises(ValueError, match="unexpected 'other'"):
        fitted.predict(events.assign_coords({dim: ["other", "1", "2"]}))
    with pytest.raises(ValueError, match="has 2 columns, but 3"):
        fitted.predict(values(method, events)[:, :2])


@each_method
def test_a_reference_sorted_by_class_is_as_good_as_a_shuffled_one(method):
    known, events = reference(n=3000), sample()
    expected = method().fit(known).predict(events)
    assert_allclose(method().fit(known.sortby("label")).predict(events), expected, atol=1e-7)


@each_method
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_missing_values_are_named_or_omitted(method, bad):
    name = "posteriors" if method in ON_POSTERIORS else "features"
    known, events = reference(), sample()
    clean = make(method).fit(known.drop_isel(event=500)).predict(events.drop_isel(event=500))
    fitted = make(method).fit(known)
    known[name][500, 1] = events[name][500, 1] = bad
    for call, data in ((fitted.predict, events), (make(method).fit, known)):
        with pytest.raises(ValueError, match=f"'{name}'.*event 500"):
            call(data.chunk(event=70))
    result = make(method, nan_policy="omit").fit(known).estimate(events.chunk(event=70))
    assert (result.n_events, result.n_omitted) == (599, 1)
    assert_allclose(result.fraction, clean, atol=1e-7)


@each_method
def test_references_with_no_answer_name_the_class(method):
    known = reference()
    known["label"] = "event", np.array(["ant", "bee", "cat"])[known.label]
    with pytest.raises(ValueError, match="only the class 'bee'"):
        method().fit(known.isel(event=known.label == "bee"))
    with pytest.raises(ValueError, match="'cat' has a total weight of 0"):
        method().fit(known, sample_weight=known.label != "cat")
    few = known.drop_isel(event=np.flatnonzero(known.label == "cat")[3:])
    result = method().fit(few).estimate(sample())
    assert "cat" in result.unidentifiable or np.isclose(result.fraction.values.sum(), 1)


@each_method
def test_estimator_conventions(method):
    quantifier = method(nan_policy="omit")
    assert clone(quantifier).get_params() == quantifier.get_params()
    assert hasattr(quantifier, "aggregate") == (method in ON_POSTERIORS)
    with pytest.raises(NotFittedError):
        quantifier.predict(sample())
    before = quantifier.get_params()
    assert_array_equal(quantifier.fit(reference()).classes_, [0, 1, 2])
    assert quantifier.get_params() == before
    with pytest.raises(ValueError, match="empty"):
        quantifier.predict(np.empty((0, 3)))


def test_numpy_input_builds_no_graph(no_dask):
    known = reference()
    fitted = dq.HDy().fit(known.features.values, known.label.values)
    assert fitted.predict(np.tile(known.features.values, (2000, 1))).shape == (3,)
