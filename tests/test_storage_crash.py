import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from stores import FailingStore
from zarr.storage import LocalStore

import dquant as dq

# Writes three chunks, then hangs with the lock held.
HANGING_WRITER = """
import itertools, sys, time, dask, numpy as np, xarray as xr, dquant as dq
from dquant.engine import Column, even_bounds, lazy_array

reads = itertools.count()

class Hanging(Column):
    token, shape, dtype = "hanging", (30,), np.dtype(int)

    def read(self, start, stop):
        if next(reads) == 3:
            print("hanging", flush=True)
            time.sleep(60)
        return -np.arange(start, stop)

dask.config.set(scheduler="synchronous")
dataset = xr.Dataset({"x": ("event", lazy_array(Hanging(), even_bounds(Hanging.shape[0], 4), "x"))})
dq.write_events(dataset, sys.argv[1], append=True, chunk_events=4)
"""


def rows(start, stop):
    x = np.arange(start, stop)
    return xr.Dataset(
        {"features": (("event", "feature"), np.c_[x, -x] / 2), "label": ("event", x.astype(str))},
        {"feature": ["a", "b"]},
    )


def vector(values):
    return xr.Dataset({"x": ("event", values)})


def assert_holds(store, expected):
    xr.testing.assert_equal(dq.open_events(store).compute(), expected)
    xr.testing.assert_equal(xr.open_zarr(store).compute(), expected)


def failed_writes(folder, dataset, start=None):
    """A store for each write after which `write_events` can fail."""
    for allowed in count():
        path = folder / str(allowed)
        if start:
            shutil.copytree(start, path)
        store = FailingStore(LocalStore(path), allowed)
        try:
            with dask.config.set(scheduler="synchronous"):
                dq.write_events(dataset, store, append=bool(start), chunk_events=4)
        except OSError:
            yield path
        else:
            # Even the last write raised, but it was the commit: success is the true answer.
            assert store.allowed == 0
            assert allowed > 6
            return


def test_append_fails_after_each_write(tmp_path):
    dq.write_events(rows(0, 6), tmp_path / "start", chunk_events=4)
    for path in failed_writes(tmp_path, rows(100, 107), tmp_path / "start"):
        assert_holds(path, rows(0, 6))
        dq.write_events(rows(6, 9), path, append=True)
        assert_holds(path, rows(0, 9))


def test_first_write_fails_after_each_write(tmp_path):
    for path in failed_writes(tmp_path, rows(0, 6)):
        with pytest.raises(FileNotFoundError, match=r"no zarr store|has not finished"):
            dq.open_events(path)
        if (path / "zarr.json").exists():
            assert not xr.open_zarr(path).variables
        dq.write_events(vector([1, 2]), path, chunk_events=3)
        assert_holds(path, vector([1, 2]))
        assert {entry.name for entry in path.iterdir()} == {"x", "zarr.json", "_dquant"}


def test_killed_writers_block_nothing(tmp_path):
    before = {tmp_path / "new": [], tmp_path / "old": [1, 2, 3]}
    dq.write_events(vector([1, 2, 3]), tmp_path / "old", chunk_events=4)
    command = [sys.executable, "-c", HANGING_WRITER]
    writers = [subprocess.Popen([*command, path], stdout=subprocess.PIPE) for path in before]
    for writer in writers:
        with writer:
            said = writer.stdout.readline()
            writer.send_signal(signal.SIGKILL)
        assert said == b"hanging\n"
    assert_holds(tmp_path / "old", vector([1, 2, 3]))
    for path, values in before.items():
        assert len(list(path.glob("x/c/*"))) >= 3
        dq.write_events(vector([7, 8]), path, append=True)
        assert_holds(path, vector([*values, 7, 8]))


def test_concurrent_appenders_take_turns(tmp_path):
    def append(value):
        for _ in range(4):
            dq.write_events(vector([value] * 5), tmp_path, append=True, chunk_events=3)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(append, [1, 2]))
    batches = dq.open_events(tmp_path).x.values.reshape(-1, 5).tolist()
    assert sorted(batches) == [[1] * 5] * 4 + [[2] * 5] * 4


def test_a_task_that_outlives_its_failed_write_changes_nothing(tmp_path):
    started, resume = threading.Event(), threading.Event()

    def block(block_id):
        if block_id == (0,):
            started.set()
            resume.wait(10)
            return np.full(2, -1)
        started.wait(10)
        raise RuntimeError("bad input")

    doomed = vector(da.map_blocks(block, chunks=((2, 2),), meta=np.empty(0, int)))
    with ThreadPoolExecutor(2) as pool:
        with dask.config.set(pool=pool), pytest.raises(RuntimeError, match="bad input"):
            dq.write_events(doomed, tmp_path, chunk_events=2)
        dq.write_events(vector([1, 2]), tmp_path, chunk_events=2)
        resume.set()
    assert_holds(tmp_path, vector([1, 2]))


def test_a_remote_store_refuses_a_second_writer(tmp_path):
    url = f"memory://{tmp_path}"
    dq.write_events(vector([1]), url, chunk_events=2)

    def intrude():
        dq.write_events(vector([9]), url, append=True)

    batch = vector(da.from_delayed(dask.delayed(intrude)(), (1,), int))
    with pytest.raises(BlockingIOError, match="delete _dquant/writer"):
        dq.write_events(batch, url, append=True)
    dq.write_events(vector([2]), url, append=True)
    assert_holds(url, vector([1, 2]))
