"""SIGKILL and a full disk during the command, each followed by a rerun.

DQUANT_KILLS sets how many random moments are tried.
"""

import multiprocessing
import os
import shutil
import subprocess
import time

import numpy as np
import pytest
import xarray as xr
from tables import table, write

import dquant as dq
from dquant.cli import main
from dquant.mixture import incremental

KILLS = int(os.environ.get("DQUANT_KILLS", 6))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Files, and a store and a state that cover the first of them."""
    folder = tmp_path_factory.mktemp("kills")
    dq.HDx(8).fit(table(2000, 99)[["x0", "x1", "label"]]).save(folder / "model.dq")
    for i in range(9):
        write(table(2000, i, i), folder / "events" / f"{i}.parquet")
        if not i:
            first = dq.open_events(folder / "events", features=["x0", "x1"])
            dq.write_events(first.isel(event=slice(0)), folder / "ingest", chunk_events=1500)
            assert main([*line("ingest", folder, folder / "ingest"), "--features", "x0,x1"]) == 0
            assert main(line("estimate", folder, folder / "estimate")) == 0
    return folder


def line(command, folder, target):
    if command == "ingest":
        return ["ingest", f"{folder}/events", str(target), "--append"]
    inputs = f"{folder}/model.dq", f"{folder}/events"
    return ["estimate", *inputs, "--by", "time:day", "--state", str(target), "--out", os.devnull]


def child(arguments, folder, ready):
    incremental.FIRST_ROUND_EVENTS, incremental.GROWTH = 1500, 1  # A checkpoint at every step.
    dq.load(folder / "model.dq").estimate(np.ones((9, 2), "f4"))  # Loads the kernels.
    ready.set()
    main(arguments)


def assert_a_rerun_is_clean(command, folder, target):
    assert main(line(command, folder, target)) == 0
    clean = dq.open_events(folder / "events", features=["x0", "x1"])
    if command == "ingest":
        xr.testing.assert_equal(dq.open_events(target), clean)
        return
    model = dq.load(folder / "model.dq")
    kept = model.tally(folder / "events", by="time:day", state=target)
    np.testing.assert_array_equal(kept["total"], model.tally(clean, by="time:day")["total"])
    assert sorted(path.name for path in target.iterdir()) in (["lock", "state.dq"], ["state.dq"])


@pytest.mark.parametrize("command", ["ingest", "estimate"])
def test_sigkill(command, folder, tmp_path):
    # Forking from a warm process puts the kills into the work, not into the imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["dquant.cli.estimate", "dquant.cli.ingest", "dquant.storage.tables.parquet", "dask.array"]
    )
    rng, duration, n_killed = np.random.default_rng(0), None, 0
    for attempt in range(10 * KILLS):
        target, ready = shutil.copytree(folder / command, tmp_path / str(attempt)), context.Event()
        process = context.Process(target=child, args=(line(command, folder, target), folder, ready))
        process.start()
        assert ready.wait(120)
        started = time.monotonic()
        process.join(duration and rng.uniform(0, duration))
        if process.exitcode is not None:
            duration = time.monotonic() - started
        process.kill()
        process.join()
        n_killed += process.exitcode == -9
        assert_a_rerun_is_clean(command, folder, target)
        if n_killed == KILLS:
            return
    pytest.fail("The runs ended before they could be killed.")


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Mounting a small disk needs root.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize(("command", "room"), [("ingest", 150_000), ("estimate", 8000)])
def test_a_full_disk(command, room, folder, small_disk, capsys):
    for free in np.linspace(0, room, KILLS).astype(int):
        target = shutil.copytree(folder / command, small_disk / "target")
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - free))
        assert main(line(command, folder, target)) == 2
        assert "No space left" in capsys.readouterr().err
        (small_disk / "filler").unlink()
        assert_a_rerun_is_clean(command, folder, target)
        shutil.rmtree(target)
