"""Chunks, groups, merging and schedulers."""

import operator
import pickle
from functools import cache, reduce

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunkings, reference, sample
from stores import CountingStore

import dquant as dq


@cache
def fitted():
    return dq.HDx([5, 8]).fit(reference())


def weighted_days():
    rng = np.random.default_rng(0)
    return sample().assign(
        weight=("event", rng.normal(1, 0.6, 600)),
        day=("event", np.sort(rng.integers(0, 5, 600))),
        site=("event", rng.choice(["north", "east"], 600)),
    )


@given(chunkings(600), chunkings(600), st.sampled_from([None, "day", ["site", "day"]]))
def test_chunks_do_not_matter(chunks, weight_chunks, by):
    events = weighted_days()
    lazy = events.chunk(event=chunks, feature=2)
    lazy["weight"] = "event", da.from_array(events.weight.values, chunks=(weight_chunks,))
    expected = fitted().estimate(events, by=by)
    xr.testing.assert_allclose(fitted().estimate(lazy, by=by), expected, rtol=1e-7, atol=1e-9)


@given(chunkings(900), st.sampled_from(["auto", "quantile"]))
def test_chunks_of_a_sampled_reference_do_not_matter(chunks, bin_edges):
    representation = dq.HistogramRepresentation(bin_edges=bin_edges)
    quantifier = dq.Quantifier(representation, estimator="precomputed", max_train=100)
    known = reference().sortby("label")
    tally = quantifier.fit(known).tally(sample())
    expected = quantifier.solve(tally)
    xr.testing.assert_allclose(quantifier.fit(known.chunk(event=chunks)).solve(tally), expected)


@given(chunkings(600), st.randoms(), st.sampled_from([None, "day", ["site", "day"]]))
def test_tallies_merge_in_any_order(chunks, random, by):
    events, bounds = weighted_days(), np.cumsum([0, *chunks])
    parts = [events.isel(event=slice(*bounds[i : i + 2])) for i in range(len(chunks))]
    tallies = [fitted().tally(part, by=by) for part in parts]
    random.shuffle(tallies)
    expected = fitted().estimate(events, by=by)
    xr.testing.assert_allclose(fitted().solve(sum(tallies)), expected, rtol=1e-7, atol=1e-9)


@given(
    st.sampled_from(
        [
            np.array([7, -3, 2**40]),
            np.array([0.5, -1.0, 3.0]),
            np.array(["b", "a", "ccc"]),
            np.array(["b", "a", "ccc"], object),
            np.array(["2020-01-02", "2020-01-01", "2021-01-01"], "M8[ns]"),
        ]
    ),
    st.booleans(),
    st.integers(0, 99),
)
def test_groups_equal_a_loop(names, in_runs, seed):
    events, places = weighted_days(), np.random.default_rng(seed).integers(0, 3, 600)
    keys = names[np.sort(places) if in_runs else places]
    found = fitted().predict(events.chunk(event=250), by=keys)
    assert found.dims == ("group", "component")
    assert_array_equal(found.group, np.sort(names))
    for name in names:
        assert_allclose(found.sel(group=name), fitted().predict(events.isel(event=keys == name)))


def test_one_bad_group_does_not_stop_the_others():
    events = weighted_days()
    events.weight[events.day == 1] = 0
    events = events.isel(event=(events.day != 2) | (events.site != "east"))
    result = fitted().estimate(events, by=["day", "site"])
    empty = (result.day == 1) | ((result.day == 2) & (result.site == "east"))
    assert_array_equal(result.status == "empty", empty)
    assert_array_equal(result.fraction.isnull().all("component"), empty)
    assert result.n_events.sum() == events.sizes["event"]


def test_table_columns_serve_as_label_weight_and_key():
    def table(events):
        return pd.DataFrame(events.features.values, columns=["u", "v", "w"])

    known, events = reference(), weighted_days()
    quantifier = dq.HDx([5, 8]).fit(table(known).assign(label=known.label.values))
    new = table(events).assign(label=0, day=events.day.values, scale=events.weight.values)
    assert_allclose(quantifier.predict(new, "scale", by="day"), fitted().predict(events, by="day"))


@pytest.mark.parametrize("name", ["weight", "day"])
def test_missing_weights_and_keys_are_named_or_counted(name):
    events = weighted_days()
    events[name] = events[name].where(np.arange(600) != 432)
    with pytest.raises(ValueError, match=f"'{name}'.*event 432"):
        fitted().predict(events.chunk(event=100), by="day")
    result = dq.HDx(nan_policy="omit").fit(reference()).estimate(events, by="day")
    assert result.n_events.sum() == 599
    assert result.n_omitted.sum() + result.n_ungrouped == 1


def test_a_tables_weight_column_and_default_labels():
    known, events = reference(), weighted_days()
    table = pd.DataFrame(events.features.values)
    quantifier = dq.HDx([5, 8]).fit(pd.DataFrame(known.features.values), known.label)
    shuffled = table[[2, 0, 1]].assign(weight=events.weight.values)
    assert_allclose(quantifier.predict(shuffled), fitted().predict(events))
    with pytest.raises(ValueError, match="may be a feature or"):
        dq.HDx().fit(shuffled, events.label)


def test_tallies_of_other_fits_or_keys_refuse():
    events = weighted_days()
    tally = fitted().tally(events)
    other = dq.HDx([5, 8]).fit(reference().assign(features=lambda d: 2 * d.features))
    with pytest.raises(ValueError, match="differently fitted"):
        tally + other.tally(events)
    with pytest.raises(ValueError, match="differently fitted"):
        other.solve(tally)
    with pytest.raises(ValueError, match="same `by`"):
        tally + fitted().tally(events, by="day")
    with pytest.raises(ValueError, match="different types"):
        fitted().tally(events, by=events.day) + fitted().tally(events, by=events.site)


def test_weighted_and_plain_tallies_merge_and_counts_are_integers():
    events = sample()
    plain = fitted().tally(events)
    assert plain["total"].dtype == plain["n_events"].dtype == np.int64
    merged = pickle.loads(pickle.dumps(plain + fitted().tally(events, np.full(600, 2.0))))
    assert (merged["weight"], merged["weight_squared"]) == (1800, 3000)
    assert_array_equal(merged["total_squared"], 5 * plain["total"])


def test_mismatched_lengths_are_refused():
    X = sample().features.values
    with pytest.raises(ValueError, match="features has 600, weight has 599"):
        fitted().predict(X, np.ones(599))
    lying = da.from_array(X, chunks=(300, 3)).map_blocks(lambda block: block[1:], dtype=X.dtype)
    with pytest.raises(ValueError, match="299 rows"):
        fitted().predict(lying, np.ones(600))
    lazy = da.from_array(X)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        fitted().predict(lazy[lazy[:, 0] > 0])


def test_a_key_for_every_event_is_refused():
    with pytest.raises(ValueError, match="limit of 4 GiB"):
        dq.HDx().fit(reference()).predict(np.zeros((500_000, 3)), by=np.arange(500_000))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "events.zarr"
    events = dq.simulate(700_000, [0.2, 0.3, 0.5], n_features=3)
    dq.write_events(events.assign(day=("event", np.arange(700_000) // 300_000)), path)
    return path


def counted(path):
    store = CountingStore(path)
    events = dq.open_events(store)
    assert not any(
        key.startswith(("features", "posteriors", "label", "day")) for key in store.reads
    )
    store.reads.clear()
    return store, events


@pytest.mark.parametrize("derived", [False, True])
def test_many_quantifiers_read_each_needed_chunk_once(store, derived):
    known = reference()
    quantifiers = {"x": fitted(), "y": dq.HDy().fit(known), "s": dq.DyS("precomputed").fit(known)}
    counter, events = counted(store)
    if derived:
        events["weight"] = events.features[:, 0].drop_vars("feature") * 0 + 1
    result = dq.estimate(events, quantifiers, by="day")
    assert counter.reads == {
        f"{name}/c/{chunk}{tail}": 1
        for name, tail in (("features", "/0"), ("posteriors", "/0"), ("day", ""))
        for chunk in range(3)
    }
    for name, quantifier in quantifiers.items():
        assert_allclose(result.fraction.sel({"method": name}), quantifier.predict(events, by="day"))


def test_lazy_calls_read_nothing(store):
    counter, events = counted(store)
    ratios = dq.ratios_from_posteriors(events, [1 / 3] * 3)
    scores = dq.MixtureParameterization([0.2, 0.3, 0.5]).scores(ratios)
    assert not counter.reads
    assert_allclose(scores.mean("event"), 0, atol=0.01)
    assert set(counter.reads.values()) == {1}


def test_persisted_events_are_not_read_again(store):
    counter, events = counted(store)
    events = events.persist()
    counter.reads.clear()
    fitted().predict(events)
    assert not counter.reads


def test_derived_arrays_fuse_into_one_task_a_chunk():
    tasks = []
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        fitted().predict(da.ones((6400, 3), chunks=(100, 3)) * 2, da.ones(6400, chunks=100))
    assert len(tasks) < 80


def test_a_cluster_agrees_with_threads(store, client, capfd):
    events = dq.open_events(store)
    with dq.show_progress():
        on_cluster = dq.HDy(max_train=5000).fit(events).estimate(events, by="day")
    assert "100%" in capfd.readouterr().err
    with dask.config.set(scheduler="threads"):
        on_threads = dq.HDy(max_train=5000).fit(events).estimate(events, by="day")
    xr.testing.assert_allclose(on_cluster, on_threads, rtol=1e-9)
    assert_allclose(on_cluster.fraction, [[0.2, 0.3, 0.5]] * 3, atol=0.005)


def test_the_local_cluster_listens_on_loopback_alone(client):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = reduce(operator.add, (process.net_connections() for process in processes))
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": pd.DataFrame({"x0": [1.0], "x1": ["a"], "x2": [1.0]})}, "'x1' do not hold numbers"),
        ({"X": np.array([["a"] * 3])}, "must hold real numbers"),
        ({"X": np.ones((2, 3, 1))}, "a row for each event"),
        ({"X": np.ma.masked_equal(np.eye(3), 1)}, "missing, NaN or infinite at event 0"),
        ({"X": np.array([[1, None, 2]], object)}, "missing, NaN or infinite at event 0"),
        ({"X": np.eye(3), "by": np.ones((3, 2))}, "one value for each event"),
        ({"X": np.eye(3), "by": dd.from_pandas(pd.Series(list("abc")), 1)}, "Convert a Dask table"),
    ],
)
def test_unusable_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dq.HDx().fit(reference()).predict(**options)
