import json
import os
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client
from stores import CountingStore
from zarr.storage import FsspecStore, LocalStore, MemoryStore

import dquant as dq
from dquant.engine import chunk_length
from dquant.engine.columns import column_behind
from dquant.storage import ChunkError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.zarr"


def events(n=23):
    rng = np.random.default_rng(n)
    index = np.arange(n)
    time = np.datetime64("2024-01-01", "ns") + index * np.timedelta64(10**12 + 1, "ns")
    time[1::7] = np.datetime64("NaT", "ns")
    return xr.Dataset(
        {
            "features": (("event", "feature"), rng.random((n, 3), "f4"), {"units": "GeV"}),
            "posteriors": (("event", "component"), rng.dirichlet([1, 1], n)),
            "label": ("event", np.array(["e", "µ"])[index % 2]),
            "weight": ("event", rng.normal(size=n)),
            "good": ("event", index % 3 == 0),
            "big": ("event", index + 2**62),
            "zero": ("event", np.zeros(n, "i1")),
            "time": ("event", time),
            "wait": ("event", time - np.datetime64("2024-01-02", "ns")),
        },
        {"feature": ["a", "b", "c"], "component": ["e", "µ"], "run": ("event", index // 5)},
        {"site": "north", "cuts": {"energy": [1, 2.5]}},
    )


def vector(values, name="x"):
    return xr.Dataset({name: ("event", values)})


def files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def assert_holds(store, expected):
    xr.testing.assert_identical(dq.open_events(store).compute(), expected)
    xr.testing.assert_equal(xr.open_zarr(store).compute(), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [0, 1, 20, 23])
def test_round_trip(path, n):
    dq.write_events(events(n), path, chunk_events=10)
    assert_holds(path, events(n))
    xr.testing.assert_equal(xr.open_zarr(path, consolidated=False).compute(), events(n))
    opened = dq.open_events(path)
    for name in events(n).drop_vars("label").data_vars:
        assert opened[name].dtype == opened[name].values.dtype == events(n)[name].dtype


def test_any_chunking_and_order_of_dimensions(path):
    lazy = events().chunk(event=(3, 0, 16, 4), feature=1).transpose("feature", "component", ...)
    dq.write_events(lazy.assign(weight=events().weight), path, chunk_events=10)
    assert_holds(path, events())


@pytest.mark.parametrize("kind", ["url", "memory", "file url"])
def test_other_kinds_of_store(path, kind):
    store = {"url": f"memory://{path}", "memory": MemoryStore(), "file url": path.as_uri()}[kind]
    dq.write_events(events().isel(event=slice(7)), store, append=True, chunk_events=10)
    dq.write_events(events().isel(event=slice(7, None)), store, append=True)
    assert_holds(store, events())


def test_pandas_and_unusual_dtypes(path):
    dataset = vector(pd.Categorical(["b", "a"]), "kind")
    dataset["name"] = "event", pd.array(["x", "y"])
    dataset["time"] = "event", pd.to_datetime(["2024-01-01T01:00+01:00", None]).array
    dataset["swapped"] = "event", np.array([1, 2], ">i4")
    dataset["boxed"] = "event", np.array([3, 4], object)
    dataset["raw"] = "event", np.array([b"p", b"q"])
    dq.write_events(dataset, path, chunk_events=4)
    opened = dq.open_events(path).compute()
    assert [opened[name].values.tolist() for name in ("kind", "name", "swapped", "raw")] == [
        ["b", "a"],
        ["x", "y"],
        [1, 2],
        ["p", "q"],
    ]
    np.testing.assert_array_equal(opened.boxed, [3, 4], strict=True)
    np.testing.assert_array_equal(opened.time, np.array(["2024-01-01", "NaT"], "M8[ns]"))


def test_small_first_write_keeps_long_chunks_and_little_disk(path):
    extra = {f"x{i}": ("event", np.arange(7.0)) for i in range(10)}
    dq.write_events(dq.simulate(7, [0.5, 0.5]).assign(extra), path)
    arrays = dict(zarr.open_group(path, mode="r").arrays())
    assert arrays["features"].chunks == (chunk_length(32), 8)
    assert arrays["label"].chunks == arrays["x0"].chunks == (chunk_length(32),)
    assert sum(file.stat().st_blocks * 512 for file in files(path)) < 2**20


def test_every_chunk_is_written_and_checksummed(path):
    dq.write_events(events(), path, chunk_events=10)
    for name, array in zarr.open_group(path, mode="r").arrays():
        codecs = [codec["name"] for codec in array.metadata.to_dict()["codecs"]]
        assert codecs[-1] == "crc32c"
        assert array.nchunks_initialized == array.nchunks
        assert name != "features" or codecs == ["bytes", "crc32c"]


def test_an_index_is_kept_only_if_it_says_more_than_position(tmp_path):
    counted = vector([5, 6, 7]).assign_coords(event=[0, 1, 2])
    dq.write_events(counted, tmp_path / "a")
    dq.write_events(counted.assign_coords(event=[3, 4, 5]), tmp_path / "a", append=True)
    assert_holds(tmp_path / "a", vector([5, 6, 7] * 2))
    numbered = counted.assign_coords(event=[9, 4, 2])
    with pytest.raises(ValueError, match="drop_vars"):
        dq.write_events(numbered, tmp_path / "a", append=True)
    dq.write_events(numbered, tmp_path / "b")
    dq.write_events(counted, tmp_path / "b", append=True)
    ids = ("event", [9, 4, 2, 0, 1, 2])
    assert_holds(tmp_path / "b", vector([5, 6, 7] * 2).assign_coords(event_id=ids))


def test_levels_of_a_multi_index_are_kept(path):
    plain = vector([5, 6]).assign_coords(run=("event", [1, 1]), slot=("event", [3, 4]))
    dq.write_events(plain.set_index(event=["run", "slot"]), path)
    assert_holds(path, plain)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (np.zeros((3, 2)), "xarray.Dataset"),
        (xr.Dataset(), "nothing to write"),
        (events().rename(event="row"), "no 'event' dimension"),
        (events().assign_coords(day=3), "'day' has no 'event'"),
        (events().rename(features="image"), "'image' must have the dimensions"),
        (vector([1], "feature"), "kept for column labels"),
        (events().rename(good="a/b"), "'a/b' cannot name"),
        (events().assign_coords(feature=["a", "a", "b"]), "repeat 'a'"),
        (events().assign_attrs(made=object()), "no JSON form"),
        (xr.Dataset({"x": ("event", [1], {"scale_factor": 2})}), "'scale_factor' of 'x'"),
        (vector(da.arange(4)[da.arange(4) > 1]), "compute_chunk_sizes"),
    ],
)
def test_bad_input_creates_nothing(path, dataset, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dq.write_events(dataset, path)
    assert not path.exists()


@pytest.mark.parametrize(
    "values", [np.array(["a", "b", None]), np.array(["2000", "NaT", "3000"], "M8[s]")]
)
def test_values_that_cannot_be_stored_name_their_event(path, values):
    with pytest.raises(ValueError, match="'x' at event 2"):
        dq.write_events(vector(da.from_array(values, chunks=3)), path, chunk_events=2)


@pytest.mark.parametrize("append", [False, True])
def test_never_overwrites(tmp_path, append):
    (tmp_path / "notes.txt").write_text("mine")
    vector([1]).to_zarr(tmp_path / "foreign", consolidated=False)
    before = files(tmp_path)
    for target in (tmp_path, tmp_path / "notes.txt", tmp_path / "foreign"):
        with pytest.raises(FileExistsError, match="Choose a new path"):
            dq.write_events(vector([2]), target, append=append)
    assert files(tmp_path) == before


def test_a_second_write_needs_append_and_a_writable_store(path):
    dq.write_events(vector([1]), path)
    with pytest.raises(FileExistsError, match="append=True"):
        dq.write_events(vector([2]), path)
    with pytest.raises(PermissionError, match="writable"):
        dq.write_events(vector([2]), LocalStore(path, read_only=True), append=True)


def test_append_keeps_times_exact(path):
    times = pd.date_range("2024-01-01", periods=21, freq="6h").to_numpy()
    whole = vector(np.arange(21.0)).assign(time=("event", times))
    dq.write_events(whole.isel(event=[0]), path, chunk_events=10)
    dq.write_events(whole.isel(event=slice(1, None)).chunk(event=3), path, append=True)
    assert_holds(path, whole)


def test_append_matches_columns_by_label(path):
    dq.write_events(events().isel(event=slice(7)), path, chunk_events=10)
    rest = events().isel(event=slice(7, None), feature=[2, 0, 1], component=[1, 0])
    dq.write_events(rest.isel(event=slice(0)), path, append=True)
    dq.write_events(rest, path, append=True)
    assert_holds(path, events())


def test_append_takes_longer_strings_and_narrower_numbers(path):
    dq.write_events(vector(["a"]).assign(y=("event", [0.5])), path, chunk_events=4)
    dq.write_events(vector(["longer"]).assign(y=("event", [3])), path, append=True)
    with pytest.raises(ValueError, match="'y' at event 0 is 9007199254740993"):
        dq.write_events(vector(["b"]).assign(y=("event", [2**53 + 1])), path, append=True)
    assert_holds(path, vector(["a", "longer"]).assign(y=("event", [0.5, 3])))


def test_mismatched_append_changes_nothing(path):
    good = events()
    dq.write_events(good, path, chunk_events=10)
    before = files(path)
    for batch, message in [
        (good.drop_vars("weight"), "lack 'weight'"),
        (good.assign(more=good.weight), "unexpected 'more'"),
        (good.assign_coords(component=["e", "τ"]), "lack 'µ' and have the unexpected 'τ'"),
        (good.isel(feature=[0]).drop_vars("feature"), "1 columns, but the store has 3"),
        (good.assign(zero=good.big), "'zero' is int64, but the store holds it as int8"),
        (good.assign(features=good.features.astype(float)), "as float32"),
        (good.assign(label=good.big), "as str"),
        (good.assign(time=good.big), "as datetime64"),
    ]:
        with pytest.raises(ValueError, match=message):
            dq.write_events(batch, path, append=True)
    assert files(path) == before


def test_append_does_not_bury_a_lost_last_chunk(path):
    dq.write_events(vector([1, 2, 3]), path, chunk_events=2)
    (path / "x/c/1").unlink()
    with pytest.raises(ChunkError, match="x/c/1"):
        dq.write_events(vector([4]), path, append=True)


def test_an_open_dataset_keeps_its_events_and_a_reopened_one_gets_new_keys(path):
    dq.write_events(vector([1, 2, 3]), path, chunk_events=2)
    first = dq.open_events(path)
    assert dq.open_events(path).x.data.name == first.x.data.name
    dq.write_events(first, path, append=True)
    assert dq.open_events(path).x.data.name != first.x.data.name
    assert first.x.values.tolist() == [1, 2, 3]
    assert_holds(path, vector([1, 2, 3] * 2))


def test_newer_format_is_refused(path):
    dq.write_events(vector([1]), path)
    root = json.loads((path / "zarr.json").read_text())
    root["attributes"]["dquant_format_version"] += 1
    (path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        dq.open_events(path)
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        dq.write_events(vector([1]), path, append=True)


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Object at lock")
def test_changes_made_with_xarray_are_not_hidden(path, tmp_path):
    dq.write_events(vector([1, 2, 3]), path, chunk_events=2)
    (xr.open_zarr(path).isel(event=slice(2)) * 0).assign_attrs(xr.open_zarr(path).attrs).to_zarr(
        tmp_path / "copy"
    )
    assert_holds(tmp_path / "copy", vector([0, 0]))

    added = xr.open_zarr(path).assign(y=("event", [7, 8, 9])).compute()
    added[["y"]].to_zarr(path, mode="a")
    assert dq.open_events(path).y.values.tolist() == [7, 8, 9]
    with pytest.raises(ValueError, match="added 'y'"):
        dq.write_events(added, path, append=True)

    added.to_zarr(path, append_dim="event")
    with pytest.raises(ValueError, match="resized 'x'"):
        dq.open_events(path)
    dq.write_events(xr.open_zarr(path), tmp_path / "accepted")
    assert dq.open_events(tmp_path / "accepted").x.values.tolist() == [1, 2, 3] * 2


def test_files_reach_the_disk_before_the_commit(path, monkeypatch):
    synced, fsync = set(), os.fsync

    def record(descriptor):
        root = path / "zarr.json"
        if not root.exists() or not json.loads(root.read_text())["attributes"]["dquant_commit"]:
            synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    dq.write_events(vector([1, 2, 3]), path, chunk_events=2)
    needed = [path / "zarr.json", path / "x", *(path / "x").rglob("*")]
    assert {file.stat().st_ino for file in needed} <= synced


def test_columns_travel_without_credentials(path):
    url = f"memory://{path}"
    dq.write_events(events(), url, chunk_events=10)
    store = FsspecStore.from_url(url, {"secret": "hunter2", "client_kwargs": {"token": "hunter2"}})
    assert b"hunter2" in pickle.dumps(store)
    for source in (store, CountingStore(store)):
        pickled = pickle.dumps(column_behind(dq.open_events(source).features.data))
        assert b"hunter2" not in pickled
        assert len(pickled) < 5000
        np.testing.assert_array_equal(pickle.loads(pickled).read(5, 15), events().features[5:15])
    with pytest.raises(ValueError, match="password"):
        dq.open_events("memory://me:hunter2@store")


def test_cluster_writes_reads_and_reports_damage(path, monkeypatch):
    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None):
        monkeypatch.chdir(path.parent)
        dq.write_events(events().chunk(event=6), path.name, chunk_events=10)
        held = dq.open_events(path.name).persist()
        dq.write_events(dq.open_events(path), path, append=True)
        xr.testing.assert_equal(dq.open_events(path).compute(), xr.concat([held] * 2, "event"))

        memory = MemoryStore()
        dq.write_events(events().chunk(event=6), memory, chunk_events=10)
        xr.testing.assert_equal(dq.open_events(memory).compute(), events())

        (path / "features/c/1/0").unlink()
        with pytest.raises(ChunkError, match="features/c/1/0"):
            dq.open_events(path).features.compute()
