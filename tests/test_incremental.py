"""`state=`: every event is counted once, whatever happens between and during runs."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from stores import CountingStore
from tables import table, write

import dquant as dq
from dquant.mixture import incremental
from dquant.storage import SourceChanged, files

BY = "time:day"


@pytest.fixture(scope="module")
def model():
    return dq.HDx([4, 8]).fit(table(1000, 99)[["x0", "x1", "label"]])


def dataset(frame):
    features = xr.DataArray(frame[["x0", "x1"]], dims=("event", "feature")).drop_vars("event")
    return xr.Dataset({"features": features, "time": ("event", frame.time.to_numpy())})


def assert_covers(result, model, frames):
    expected = model.estimate(dataset(pd.concat(frames)), by=BY)
    xr.testing.assert_allclose(result, expected, rtol=1e-9)


@pytest.fixture
def opened(monkeypatch):
    """The names of the table files that are opened."""
    from dquant.storage.tables import source

    names, survey = [], source._survey

    def spy(file, options):
        names.append(file.name.rpartition("/")[2])
        return survey(file, options)

    monkeypatch.setattr(source, "_survey", spy)
    return names


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_truncated_file_is_repaired(model, suffix, tmp_path, opened):
    frames = [table(seed=i, first_day=i) for i in range(3)]
    paths = [write(frame, tmp_path / "in" / f"{i}.{suffix}") for i, frame in enumerate(frames)]
    sound = paths[1].read_bytes()
    paths[1].write_bytes(
        sound[: sound.index(b"signal", len(sound) // 2) if suffix == "csv" else 999]
    )
    options = {"by": BY, "state": tmp_path / "state"}
    with pytest.raises((OSError, ValueError), match=f"1.{suffix}"):
        model.estimate(tmp_path / "in", **options)
    paths[1].write_bytes(sound)
    assert_covers(model.estimate(tmp_path / "in", **options), model, frames)
    opened.clear()
    before = (tmp_path / "state/state.dq").stat()
    assert_covers(model.estimate(tmp_path / "in", **options), model, frames)
    assert not opened
    assert (tmp_path / "state/state.dq").stat().st_mtime_ns == before.st_mtime_ns


def test_only_new_files_are_opened_and_late_rows_join_their_day(model, tmp_path, opened):
    frames = []
    for name, n, first_day in (("m", 300, 5), ("z", 0, 0), ("a", 200, 4), ("n", 50, 0)):
        frames.append(table(n, len(frames), first_day))
        write(frames[-1], tmp_path / "in" / f"{name}.parquet")
        opened.clear()
        assert_covers(model.estimate(tmp_path / "in", by=BY, state=tmp_path / "s"), model, frames)
        assert opened == [f"{name}.parquet"]
    frames.append(table(seed=7))
    write(frames[-1], tmp_path / "in/b.parquet")
    events = dq.open_events(tmp_path / "in", features=["x1", "x0"])
    assert_covers(model.estimate(events, by=BY, state=tmp_path / "s"), model, frames)


def test_a_store_is_read_from_where_the_last_run_stopped(model, tmp_path):
    frames = [table(1000), table(30, 1)]
    store, options = CountingStore(tmp_path / "run.zarr"), {"by": BY, "state": tmp_path / "s"}
    for count, chunks in ((1, set(range(10))), (2, {7, 8, 9, 10}), (2, set())):
        if chunks:
            dq.write_events(dataset(frames[count - 1]), store, append=True, chunk_events=100)
        store.reads.clear()
        assert_covers(model.estimate(dq.open_events(store), **options), model, frames[:count])
        assert {int(k.split("/")[2]) for k in store.reads if k.startswith("features/c")} == chunks


@given(st.sampled_from(["parquet", "csv", "zarr"]), st.lists(st.integers(0, 3), max_size=4))
def test_runs_that_die_keep_their_checkpoints(model, tmp_path_factory, kind, lifetimes):
    folder, frames = tmp_path_factory.mktemp("run"), [table(seed=i) for i in range(3)]
    for i, frame in enumerate(frames):
        if kind == "zarr":
            dq.write_events(dataset(frame), folder / "in", append=True, chunk_events=64)
        else:
            write(frame, folder / "in" / f"{i}.{kind}")
    tally_events, read = incremental.tally_events, []

    def mortal(jobs, label, ranges):
        if not budget.pop():
            raise KeyboardInterrupt
        read.append(sum(stop - start for start, stop in ranges))
        return tally_events(jobs, label, ranges)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(incremental, "tally_events", mortal)
        patch.setattr(incremental, "FIRST_ROUND_EVENTS", 70)
        patch.setattr(incremental, "GROWTH", 1)
        for rounds in lifetimes:
            budget = [False] + [True] * rounds
            with pytest.raises(KeyboardInterrupt):
                model.estimate(folder / "in", by=BY, state=folder / "s")
        budget = [True] * 99
        assert_covers(model.estimate(folder / "in", by=BY, state=folder / "s"), model, frames)
    assert sum(read) == 900


def test_overlapping_runs_count_once(model, tmp_path):
    frames = [table(seed=i) for i in range(3)]
    paths = [write(frame, tmp_path / f"{i}.parquet") for i, frame in enumerate(frames)]
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(model.estimate, paths, by=BY, state=tmp_path / "s") for _ in range(4)]
    for run in runs:
        assert_covers(run.result(), model, frames)


def test_on_a_cluster_with_several_methods(model, tmp_path, client):
    methods = {"a": model, "b": dq.GPACC().fit(table(500, 9)[["x0", "x1", "label"]])}
    for i in range(2):
        write(table(seed=i), tmp_path / "in" / f"{i}.parquet")
        found = dq.estimate(tmp_path / "in", methods, where="x0 > 0", state=tmp_path / "s")
        expected = dq.estimate(tmp_path / "in", methods, where="x0 > 0")
        xr.testing.assert_allclose(found, expected)
        assert found.n_rejected == expected.n_rejected > 0


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("change", ["removed", "rewritten", "backdated"])
def test_a_changed_file_is_refused(model, change, long, tmp_path, monkeypatch):
    if long:
        monkeypatch.setattr("dquant.storage.ledger.WHOLE_DIGEST_BYTES", 0)
    paths = [write(table(seed=i), tmp_path / "in" / f"{i}.csv") for i in range(2)]
    model.estimate(tmp_path / "in", state=tmp_path / "s")
    stamp = paths[0].stat()
    paths[0].write_text(paths[0].read_text().replace("1", "2").replace("x2", "x1"))
    if change == "removed":
        paths[0].unlink()
    elif change == "backdated":
        os.utime(paths[0], ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    for events in (tmp_path / "in", dq.open_events(tmp_path / "in", features=["x0", "x1"])):
        with pytest.raises(SourceChanged, match=r"0\.csv.*new state folder"):
            model.estimate(events, state=tmp_path / "s")


def test_a_file_that_changes_while_it_is_read_is_not_recorded(model, tmp_path, monkeypatch):
    path, digest = write(table(), tmp_path / "0.parquet"), files.File.digest
    with monkeypatch.context() as patch, pytest.raises(OSError, match="changed while"):
        patch.setattr(files.File, "digest", lambda f: write(table(99), path) and digest(f))
        model.estimate(path, state=tmp_path / "s")
    assert model.estimate(path, state=tmp_path / "s").n_events == 99


def test_a_copied_folder_is_the_same(model, tmp_path, opened):
    write(table(), tmp_path / "in/0.parquet")
    model.estimate(tmp_path / "in", state=tmp_path / "s")
    shutil.copytree(tmp_path / "in", tmp_path / "moved", copy_function=shutil.copy)
    assert model.estimate(tmp_path / "moved", state=tmp_path / "s").n_events == 300
    assert len(opened) == 1


@pytest.mark.parametrize("change", ["replaced", "restored", "forked"])
def test_another_store_is_refused(model, change, tmp_path):
    store = tmp_path / "run.zarr"
    dq.write_events(dataset(table()), store, chunk_events=64)
    shutil.copytree(store, tmp_path / "backup")
    dq.write_events(dataset(table(seed=1)), store, append=True)
    model.estimate(store, state=tmp_path / "s")
    shutil.rmtree(store)
    if change != "replaced":
        (tmp_path / "backup").rename(store)
    if change != "restored":
        dq.write_events(dataset(table(700, 2)), store, append=True, chunk_events=64)
    with pytest.raises(SourceChanged, match=r"run\.zarr"):
        model.estimate(store, state=tmp_path / "s")


@pytest.mark.filterwarnings("ignore")
def test_another_programs_store_may_grow_but_not_change(model, tmp_path):
    frames, store = [table(900), table(seed=1)], tmp_path / "run.zarr"
    dataset(frames[0]).chunk(event=64).to_zarr(store)
    model.estimate(store, by=BY, state=tmp_path / "s")
    dataset(frames[1]).to_zarr(store, append_dim="event")
    assert_covers(model.estimate(store, by=BY, state=tmp_path / "s"), model, frames)
    dataset(table(64, 5)).drop_vars("feature").to_zarr(store, region={"event": slice(128, 192)})
    with pytest.raises(SourceChanged, match="has changed"):
        model.estimate(store, by=BY, state=tmp_path / "s")


def test_another_request_is_refused(model, tmp_path):
    path, state = write(table(), tmp_path / "0.parquet"), tmp_path / "s"
    model.estimate(path, by="run", state=state)
    refit = dq.HDx([4, 8]).fit(table(1000, 98)[["x0", "x1", "label"]])
    swapped = dq.open_events(path, features={"x0": "x1", "x1": "x0"})
    for run, message in (
        (lambda: refit.estimate(path, by="run", state=state), "another model"),
        (lambda: model.estimate(path, by=BY, state=state), "another `by`"),
        (lambda: model.estimate(path, by="run", where="x0 > 0", state=state), "another `where`"),
        (lambda: model.estimate(path, "run", by="run", state=state), "'run'"),
        (lambda: model.estimate(swapped, by="run", state=state), "another choice of columns"),
        (lambda: model.estimate(swapped.isel(event=slice(9)), by="run", state=state), "straight"),
        (lambda: model.estimate(np.ones((9, 2)), state=tmp_path / "t"), "straight"),
        (lambda: model.estimate(path, by=np.ones(300), state=state), "as text"),
    ):
        with pytest.raises(ValueError, match=message):
            run()
    assert model.tally(path, by="run", state=state)["n_events"].tolist() == [300]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ({"k": "EU"}, {"k": "NA"}, {"by": "k"}),
        ({"k": "A01"}, {"k": "007"}, {"by": "k"}),
        ({"k": "eu"}, {"k": None}, {"where": "k == 'eu'"}),
        ({}, {"time": None}, {"by": BY}),
        ({"time": None}, {}, {"by": BY}),
    ],
)
def test_a_new_file_is_typed_as_part_of_the_whole(first, second, options, tmp_path):
    model = dq.HDx(4, nan_policy="omit").fit(table()[["x0", "x1", "label"]])
    for i, columns in enumerate((first, second)):
        write(table(seed=i).assign(**columns), tmp_path / "in" / f"{i}.csv")
        found = model.estimate(tmp_path / "in", state=tmp_path / "s", **options)
    xr.testing.assert_identical(found, model.estimate(tmp_path / "in", **options))


@pytest.mark.parametrize(("keys", "fine"), [("x 10", True), ("01 1", False), ("10 10b", False)])
def test_hive_keys_keep_one_type(model, keys, fine, tmp_path):
    first, second = keys.split()
    write(table(), tmp_path / "in" / f"v={first}" / "a.parquet")
    model.estimate(tmp_path / "in", by="v", state=tmp_path / "s")
    write(table(seed=1), tmp_path / "in" / f"v={second}" / "a.parquet")
    with (
        nullcontext() if fine else pytest.raises(SourceChanged, match="'v' was counted as numbers")
    ):
        found = model.estimate(tmp_path / "in", by="v", state=tmp_path / "s")
        assert found.v.values.tolist() == ["10", "x"]


def test_a_renamed_file_is_the_same_unless_its_name_is_a_key(model, tmp_path):
    path = write(table(), tmp_path / "in/a.parquet")
    model.estimate(path.parent, state=tmp_path / "s")
    model.estimate(path.parent, by="file", state=tmp_path / "t")
    path.rename(path.with_name("b.parquet"))
    assert model.estimate(path.parent, state=tmp_path / "s").n_events == 300
    with pytest.raises(SourceChanged, match=r"a\.parquet"):
        model.estimate(path.parent, by="file", state=tmp_path / "t")


def test_a_store_whose_events_run_along_its_second_dimension(model, tmp_path):
    frames = [table(50, seed) for seed in (1, 2)]
    for count, frame in enumerate(frames, 1):
        values = {"features": (("c", "row"), frame[["x0", "x1"]].to_numpy().T)}
        written = xr.Dataset(values | {"label": ("row", np.ones(50, int))})
        written.to_zarr(tmp_path / "s", consolidated=False, append_dim="row" if count > 1 else None)
        found = model.estimate(dq.open_events(tmp_path / "s"), state=tmp_path / "state")
        xr.testing.assert_allclose(found, model.estimate(dataset(pd.concat(frames[:count]))))
