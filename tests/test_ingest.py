"""Table files into a store."""

import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from stores import FailingStore
from tables import table, write
from zarr.storage import LocalStore

import dquant as dq
from dquant.storage import SourceChanged


def assert_holds(store, frames):
    expected, found = pd.concat(frames), xr.open_zarr(store)
    np.testing.assert_array_equal(found.features.sel(feature=["x0", "x1"]), expected[["x0", "x1"]])
    assert found.label.values.tolist() == expected.label.tolist()
    np.testing.assert_array_equal(found.time, expected.time)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_each_file_goes_in_once(suffix, tmp_path):
    frames, store = [], tmp_path / "run.zarr"
    for i in range(3):
        frames.append(table(seed=i))
        write(frames[-1].iloc[:, :: (-1) ** i], tmp_path / "in" / f"{i}.{suffix}")
        added = dq.ingest(tmp_path / "in", store, append=True)
        assert (added.n_events, added.n_files, added.n_skipped) == (300, 1, i)
    dq.write_events(dq.open_events(store).isel(event=slice(300)).compute(), store, append=True)
    shutil.move(tmp_path / "in", tmp_path / "done")
    assert dq.ingest(tmp_path / "done", store, append=True).n_events == 0
    assert_holds(store, [*frames, frames[0]])
    assert len(list(store.glob("_dquant/ledger-*"))) == 2
    with pytest.raises(FileExistsError, match="append=True"):
        dq.ingest(tmp_path / "done", store)


def test_an_append_keeps_the_roles_and_takes_other_kinds_of_number(tmp_path):
    (tmp_path / "a.csv").write_text("x,w,y,note\n1,1,0,\n2,1,1,fine\n")
    (tmp_path / "b.csv").write_text("y,x,w,note\n1,0.5,1.5,so\n")
    dq.ingest(tmp_path / "a.csv", tmp_path / "s", label="y", weight="w")
    dq.ingest(tmp_path / "b.csv", tmp_path / "s", append=True)
    found = {name: v.values.tolist() for name, v in dq.open_events(tmp_path / "s").items()}
    assert found == {
        "features": [[1], [2], [0.5]],
        "label": [0, 1, 1],
        "weight": [1, 1, 1.5],
        "note": ["", "fine", "so"],
    }
    (tmp_path / "c.csv").write_text("y,x,w,note\n1,1,1,a\n0.5,1,1,b\n")
    with pytest.raises(ValueError, match=r"'label' .*row 2 of .*c\.csv\) is 0.5"):
        dq.ingest(tmp_path / "c.csv", tmp_path / "s", append=True)


def test_a_store_can_be_opened_with_other_roles(tmp_path):
    frame = table(seed=4)
    dq.ingest(write(frame, tmp_path / "a.parquet"), tmp_path / "s")
    events = dq.open_events(tmp_path / "s", features=["x1"], weight="run")
    np.testing.assert_array_equal(events.features[:, 0], frame.x1)
    assert (events.weight == 4).all() and (events.x0 == frame.x0.to_numpy()).all()


def test_a_changed_file_is_refused(tmp_path):
    dq.ingest(write(table(), tmp_path / "a.parquet"), tmp_path / "s")
    with pytest.raises(SourceChanged, match=r"a\.parquet has changed"):
        dq.ingest(write(table(301), tmp_path / "a.parquet"), tmp_path / "s", append=True)


def test_a_bad_file_leaves_no_trace(tmp_path):
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    with pytest.raises((OSError, ValueError), match=r"a\.parquet"):
        dq.ingest(tmp_path / "a.parquet", tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_a_failure_at_any_write_then_a_rerun(tmp_path):
    frames = [table(seed=i) for i in range(2)]
    paths = [write(frame, tmp_path / f"{i}.parquet") for i, frame in enumerate(frames)]
    dq.ingest(paths[0], tmp_path / "first", features=["x0", "x1"])
    for n_writes in range(99):
        store = shutil.copytree(tmp_path / "first", tmp_path / f"copy{n_writes}")
        try:
            dq.ingest(paths, FailingStore(LocalStore(store), n_writes), append=True)
            break
        except OSError:
            dq.ingest(paths, store, append=True)
        finally:
            assert_holds(store, frames)
    assert 8 < n_writes < 98


def test_overlapping_ingests(tmp_path):
    path = write(table(), tmp_path / "a.parquet")
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(dq.ingest, path, tmp_path / "s", append=True) for _ in range(3)]
    assert sorted(run.result().n_events for run in runs) == [0, 0, 300]
    assert_holds(tmp_path / "s", [table()])


def test_housekeeping_doubles_nothing(tmp_path):
    path, store = write(table(), tmp_path / "in/part.csv"), tmp_path / "s"
    dq.ingest(tmp_path / "in", store)
    path.with_name("latest.csv").symlink_to(path)
    write(table(seed=1), tmp_path / "in/.d=1.tmp.csv")
    assert dq.ingest(tmp_path / "in", store, append=True).n_events == 0
    path.with_name("latest.csv").unlink()
    done = path.rename(path.with_name("part.done.csv"))
    assert dq.ingest(tmp_path / "in", store, append=True).n_events == 0
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(done.read_bytes()))
    with pytest.raises(SourceChanged, match=r"part\.csv\.gz may be"):
        dq.ingest(tmp_path / "in", store, append=True)


def test_an_append_reads_columns_as_the_store_has_them(tmp_path):
    for i, columns in enumerate(({"k": "A"}, {"k": "007"}, {"k": "NA", "time": None})):
        path = write(table(1).assign(**columns), tmp_path / f"v={'x12'[i]}" / f"{i}.csv")
        dq.ingest(path, tmp_path / "s", append=True, file_names=not i or None)
    events = dq.open_events(tmp_path / "s")
    assert events.k.values.tolist() == ["A", "007", "NA"]
    assert events.v.values.tolist() == list("x12") and events.file.values.tolist() == list("012")
    assert np.isnat(events.time.values).tolist() == [False, False, True]
