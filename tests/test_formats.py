"""Files that earlier releases wrote. Every later release must open them whole."""

import json
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray as xr

import dquant as dq
from dquant.mixture import persistence

ARCHIVES = sorted((Path(__file__).parent / "formats").glob("*.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def old(request, tmp_path):
    zipfile.ZipFile(request.param).extractall(tmp_path)
    yield tmp_path
    fsspec.filesystem("memory").store.clear()


def test_a_store_opens_and_grows(old):
    events = dq.open_events(old / "events.zarr").compute()
    assert events.features.values[-1].tolist() == [-0.3088764548301697, -0.12454304099082947]
    assert events.label.values[:3].tolist() == ["b", "a", "b"]
    assert (events.time == np.datetime64("2027-01-01") + np.arange(120).astype("m8[h]")).all()
    hdx, options = dq.load(old / "models/HDx.dq"), {"by": "time:day"}
    dq.write_events(events, old / "events.zarr", append=True)
    kept = hdx.estimate(old / "events.zarr", state=old / "state-of-store", **options)
    xr.testing.assert_allclose(kept, hdx.estimate(xr.concat([events] * 2, "event"), **options))


def test_models_give_their_results(old):
    events = dq.open_events(old / "events.zarr").compute()
    for name, fractions in json.loads((old / "results.json").read_text()).items():
        found = dq.load(old / "models" / f"{name}.dq").estimate(events)
        np.testing.assert_allclose(found.fraction, fractions, atol=1e-6, err_msg=name)


def test_a_tally_merges_with_a_new_one(old):
    hdx, stored = dq.load(old / "models/HDx.dq"), dq.load(old / "tally.dq")
    new = hdx.tally(old / "events.zarr", by=["time:day", "label"])
    np.testing.assert_array_equal((stored + new)["total"], 2 * new["total"])


def test_ledgers_know_their_files(old):
    table = (old / "0.csv").read_bytes()
    fsspec.filesystem("memory").pipe({"/formats/0.csv": table, "/formats/1.csv": table})
    hdx = dq.load(old / "models/HDx.dq")
    assert hdx.estimate("memory://formats", state=old / "state-of-files").n_events == 240
    assert dq.ingest("memory://formats", old / "ingested.zarr", append=True).n_skipped == 1


def test_the_stored_models_hold_nearly_every_type_that_can_be_saved(tmp_path):
    zipfile.ZipFile(ARCHIVES[-1]).extractall(tmp_path)
    text = "".join(
        zipfile.ZipFile(p).read("dquant.json").decode() for p in tmp_path.glob("models/*")
    )
    assert {name for name in persistence._HOME if f'{{"{name}":' not in text} == {"GKDEyML"}
