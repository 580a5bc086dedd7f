"""Events and models on S3, played by moto's server."""

import subprocess
import sys
import uuid

import cloudpickle
import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from clusters import DQUANT, eventually, fractions_in, free_port, listening, running
from numpy.testing import assert_allclose, assert_array_equal
from zarr.storage import FsspecStore

import dquant as dq
from dquant.clusters import start_cluster
from dquant.storage import ChunkError
from dquant.storage.lease import HOLDER, Lease, _claim, exclusive
from dquant.storage.location import Location

s3fs = pytest.importorskip("s3fs")
pytest.importorskip("moto.server")

KEY, SECRET = "dummy-key-of-the-tests", "dummy-secret-of-the-tests"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    port, nowhere = free_port(), str(tmp_path_factory.mktemp("aws") / "absent")
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": nowhere,
        "AWS_SHARED_CREDENTIALS_FILE": nowhere,
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.delenv("AWS_PROFILE", raising=False)
        s3fs.S3FileSystem.clear_instance_cache()
        with running(command, stderr=subprocess.DEVNULL) as server:
            eventually(lambda: listening([server]))
            yield s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


@pytest.fixture(scope="module")
def events():
    simulated = dq.simulate(2500, [0.3, 0.7], n_features=2)[["features", "label"]].compute()
    return simulated.assign(day=("event", np.arange(2500) // 1250))


@pytest.fixture(scope="module")
def model():
    return dq.HDx().fit(dq.simulate(3000, [0.5, 0.5], n_features=2, seed=1))


def upload_parquet(s3, folder, events):
    pytest.importorskip("pyarrow")
    for day, part in events.groupby("day"):
        table = pd.DataFrame(part.features.values, columns=events.feature.values.astype(str))
        s3.pipe(f"{folder}/day={day}/part.parquet", table.to_parquet(row_group_size=500))
    s3.pipe(f"{folder}/_SUCCESS", b"")


def test_a_store_is_written_appended_to_and_read(bucket, events):
    url = f"{bucket}/events.zarr"
    dq.write_events(events.isel(event=slice(1500)), url, chunk_events=1000)
    before = dq.open_events(url)
    dq.write_events(events.isel(event=slice(1500, None)), url, append=True)
    assert_array_equal(before.features, events.features[:1500])
    for opened in (dq.open_events(url), xr.open_zarr(url)):
        for name in events:
            assert_array_equal(opened[name], events[name])
    with pytest.raises(FileExistsError):
        dq.write_events(events, url)


def test_a_lost_or_damaged_object_is_an_error(s3, bucket, events):
    dq.write_events(events, url := f"{bucket}/events.zarr", chunk_events=1000)
    first, _, last = sorted(key for key in s3.find(f"{url}/features") if "zarr.json" not in key)
    s3.rm(first)
    s3.pipe(last, s3.cat(last)[::-1])
    for rows in (slice(1000), slice(2000, None)):
        with pytest.raises(ChunkError, match="features"):
            dq.open_events(url).features[rows].compute()


def test_a_second_writer_is_refused_until_the_claim_is_gone(s3, bucket, events):
    dq.write_events(events, url := f"{bucket}/events.zarr")
    with exclusive(Location(url)), pytest.raises(BlockingIOError, match="Another process"):
        dq.write_events(events.isel(event=slice(10)), url, append=True)
    s3.pipe(f"{url}/{HOLDER}", b"a writer that was killed")
    with pytest.raises(BlockingIOError, match=f"delete {HOLDER}"):
        dq.write_events(events.isel(event=slice(10)), url, append=True)
    s3.rm(f"{url}/{HOLDER}")
    dq.write_events(events.isel(event=slice(10)), url, append=True)
    assert dq.open_events(url).sizes["event"] == 2510
    assert not s3.exists(f"{url}/{HOLDER}")


def test_the_writer_that_loses_a_race_leaves_the_claim_alone(s3, bucket, monkeypatch):
    location = Location(url := f"{bucket}/events.zarr")
    read = location.get

    def overtaken(key):
        if (found := read(key)) is None:
            s3.pipe(f"{url}/{HOLDER}", b"winner")
        return found

    monkeypatch.setattr(location, "get", overtaken)
    with pytest.raises(BlockingIOError):
        _claim(Lease(location, b"loser"))
    assert s3.cat(f"{url}/{HOLDER}") == b"winner"


def test_a_folder_of_parquet_files_is_read_with_its_new_files(s3, bucket, events):
    upload_parquet(s3, folder := f"{bucket}/tables", events.isel(event=slice(1250)))
    assert dq.open_events(folder).sizes["event"] == 1250
    upload_parquet(s3, folder, events)
    opened = dq.open_events(folder)
    assert_array_equal(opened.features, events.features)
    assert_array_equal(opened.day, events.day)


def test_no_credentials_travel_and_workers_use_their_own(s3, bucket, events, model):
    dq.write_events(events, url := f"{bucket}/events.zarr", chunk_events=1000)
    upload_parquet(s3, f"{bucket}/tables", events)
    store = FsspecStore.from_url(url, storage_options={"key": KEY, "secret": SECRET})
    assert SECRET.encode() in cloudpickle.dumps(store)
    with start_cluster("local") as client:
        for source in (store, url, f"{bucket}/tables/*/*.parquet"):
            sent = []

            def spy(graph, keys, sent=sent, **options):
                sent.append(cloudpickle.dumps(graph))
                return client.get(graph, keys, **options)

            opened = dq.open_events(source)
            with dask.config.set(scheduler=spy):
                fractions = model.predict(opened, by="day")
            assert_allclose(fractions, model.predict(events, by="day"), rtol=1e-9)
            assert bucket.removeprefix("s3://").encode() in b"".join(sent)
            assert not any(word.encode() in b"".join(sent) for word in (KEY, SECRET))


def test_the_command_ingests_and_estimates_with_everything_on_s3(s3, bucket, events, model):
    def dquant(*arguments):
        run = subprocess.run([DQUANT, *arguments], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        return run.stdout

    upload_parquet(s3, f"{bucket}/tables", events)
    model.save(f"{bucket}/model.dq")
    dquant("ingest", f"{bucket}/tables", f"{bucket}/events.zarr")
    printed = dquant(
        "estimate", f"{bucket}/model.dq", f"{bucket}/events.zarr", "--by=day", "--format=json"
    )
    assert_allclose(fractions_in(printed), model.predict(events, by="day").values.flat, rtol=1e-9)
