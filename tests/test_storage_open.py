import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from stores import CountingStore
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, ShardingCodec, TransposeCodec
from zarr.storage import LocalStore

import dquant as dq
from dquant.engine.columns import column_behind
from dquant.storage import ChunkError

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")

X = np.random.default_rng(0).random((30, 4), "f4")
Y = np.arange(30) % 3
EVENTS = xr.Dataset({"features": (("event", "feature"), X), "label": ("event", Y)})

LAYOUTS = {
    "zstd": {},
    "raw": {"compressors": None},
    "blosc": {"compressors": BloscCodec()},
    "big-endian": {"serializer": BytesCodec(endian="big"), "compressors": Crc32cCodec()},
    "transposed": {"filters": TransposeCodec(order=(1, 0))},
    "split": {"chunks": (10, 3)},
    "sharded": {"chunks": (5, 2), "shards": (10, 4)},
    "index first": {
        "serializer": ShardingCodec(chunk_shape=(5, 4), index_location="start"),
        "compressors": None,
    },
    "format 2": {"zarr_format": 2},
    "format 2 blosc": {"zarr_format": 2, "compressors": {"id": "blosc"}, "order": "F"},
    "format 2 raw": {"zarr_format": 2, "compressors": None, "dtype": ">f4"},
}
DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-8]),
    "flipped": lambda file: file.write_bytes(
        bytes(byte ^ (place == 20) for place, byte in enumerate(file.read_bytes()))
    ),
}


def bare_array(path, values=X, **options):
    options = {"shape": values.shape, "dtype": values.dtype, "chunks": (10, 4)} | options
    array = zarr.create_array(path, **options)
    array[...] = values
    return array


def plain_group(path, **arrays):
    group = zarr.create_group(path)
    for name, values in arrays.items():
        group.create_array(name, data=values)
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_read_exactly_and_strictly(tmp_path, layout):
    array = bare_array(tmp_path, **LAYOUTS[layout])
    column = column_behind(dq.open_events(tmp_path).features.data)
    column = pickle.loads(pickle.dumps(column))
    for start, stop in [(0, 30), (3, 4), (9, 21), (30, 30)]:
        np.testing.assert_array_equal(column.read(start, stop), X[start:stop], strict=True)
    key = array.metadata.encode_chunk_key((1, 0))
    for damage in ("truncated", "emptied", "deleted"):
        DAMAGE[damage](tmp_path / key)
        with pytest.raises(ChunkError, match=f"Chunk {key} .*'features', events 1[05] to"):
            column.read(0, 30)


@pytest.mark.parametrize("wrap", [str, CountingStore])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_names_the_chunk(tmp_path, damage, wrap):
    dataset = EVENTS.assign(name=EVENTS.label.astype(str), day=EVENTS.label)
    dq.write_events(dataset, tmp_path, chunk_events=10)
    opened = dq.open_events(wrap(tmp_path), allow_missing_chunks=True)
    for name in dataset:
        key = f"{name}/c/1" + "/0" * (name == "features")
        DAMAGE[damage](tmp_path / key)
        message = f"{key} .*'{name}', events 10 to 19.*Restore"
        with pytest.raises(ChunkError, match=message) as caught:
            opened[name].compute()
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_lost_variable_is_noticed(tmp_path):
    dq.write_events(EVENTS, tmp_path, chunk_events=10)
    (tmp_path / "label/zarr.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"label/zarr\.json"):
        dq.open_events(tmp_path)


@pytest.mark.parametrize("shards", [None, (30, 4)])
def test_omitted_features_need_permission(tmp_path, shards):
    values = X.copy()
    values[10:20] = 0
    bare_array(tmp_path, values, shards=shards)
    with pytest.raises(ChunkError, match=r"events 10 to 19.*allow_missing_chunks"):
        dq.open_events(tmp_path).compute()
    allowed = dq.open_events(tmp_path, allow_missing_chunks=True)
    np.testing.assert_array_equal(allowed.features, values)


def test_omitted_labels_and_keys_are_fill_but_weights_are_not(tmp_path):
    plain_group(tmp_path, features=X, y=Y * 0, w=Y * 0, tag=np.full(30, "", "T"))
    assert not (tmp_path / "y/c").exists()
    opened = dq.open_events(tmp_path, label="y", weight="w")
    assert opened.label.values.tolist() == [0] * 30
    assert opened.tag.values.tolist() == [""] * 30
    with pytest.raises(ChunkError, match="allow_missing_chunks"):
        opened.weight.compute()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_encodings(tmp_path, zarr_format):
    time = pd.date_range("2024-01-01", periods=30, freq="6h").to_numpy().copy()
    time[3] = np.datetime64("NaT", "ns")
    dataset = EVENTS.assign(
        features=EVENTS.features.where(EVENTS.label > 0),
        weight=EVENTS.features[:, 0].where(EVENTS.label > 0),
        wait=("event", Y * np.timedelta64(1, "h")),
        good=EVENTS.label > 0,
        name=("event", Y.astype(str).astype(object)),
    ).assign_coords(time=("event", time), feature=list("abcd"))
    encoding = {
        "features": {"dtype": "i2", "scale_factor": 1e-4, "add_offset": 0.5, "_FillValue": -9999},
        "weight": {"_FillValue": -1.0},
        "label": {"_FillValue": -1},
    }
    dataset.to_zarr(tmp_path, zarr_format=zarr_format, encoding=encoding)
    opened = dq.open_events(tmp_path)
    xr.testing.assert_allclose(opened.compute(), dataset, atol=1e-4)
    assert opened.label.dtype == opened.label.values.dtype == Y.dtype
    assert (opened.good.dtype, opened.name.dtype) == (bool, object)
    assert not opened.features.attrs


def test_default_fill_of_format_2_masks_nothing(tmp_path):
    bare_array(tmp_path, X.round(), zarr_format=2, attributes={"_ARRAY_DIMENSIONS": ["i", "j"]})
    np.testing.assert_array_equal(dq.open_events(tmp_path).features, X.round())


def test_other_dimension_names_in_either_order(tmp_path):
    xr.Dataset(
        {"p": (("class", "row"), X.T), "y": ("row", Y), "unrelated": ("bin", np.arange(30))},
        {"class": [3, 2, 1, 0]},
    ).chunk({"row": 7, "class": 3}).to_zarr(tmp_path)
    expected = EVENTS.rename(features="posteriors", feature="component")
    opened = dq.open_events(tmp_path, posteriors="p", label="y")
    xr.testing.assert_identical(opened.compute(), expected.assign_coords(component=[3, 2, 1, 0]))


def test_vectors_stack_into_labelled_columns(tmp_path):
    plain_group(tmp_path, a=X[:, 0], b=Y, p=X[:, 1], q=X[:, 2], run=Y, edges=np.arange(4))
    opened = dq.open_events(tmp_path, features=["b", "a"], posteriors=("p", "q"))
    expected = xr.Dataset(
        {
            "features": (("event", "feature"), np.c_[Y, X[:, 0]]),
            "posteriors": (("event", "component"), X[:, 1:3]),
            "run": ("event", Y),
        },
        {"feature": ["b", "a"], "component": ["p", "q"]},
    )
    xr.testing.assert_identical(opened.compute(), expected)


def test_a_bare_array_can_be_posteriors(tmp_path):
    bare_array(tmp_path)
    assert list(dq.open_events(tmp_path, posteriors="scores")) == ["posteriors"]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({}, "features='x'"),
        ({"features": "typo"}, "'typo'.*Choose from 'name', 'short', 'x', 'y'"),
        ({"features": ["y", "y"]}, "each variable once"),
        ({"features": ["x", "y"]}, "a list of 1-D"),
        ({"features": ["y", "name"]}, "Leave out 'name'"),
        ({"features": "x", "weight": "name"}, "'weight' must hold real numbers"),
        ({"features": "y", "label": "x"}, "label= needs one 1-D"),
        ({"features": "x", "label": "short"}, "'x' has 30 events but 'short' has 5"),
    ],
)
def test_wrong_roles(tmp_path, roles, message):
    plain_group(tmp_path, x=X, y=Y, short=Y[:5], name=Y.astype("T"))
    with pytest.raises(ValueError, match=message):
        dq.open_events(tmp_path, **roles)


def test_a_mistyped_path_creates_nothing(tmp_path):
    for source in (tmp_path / "typo", CountingStore(tmp_path / "typo"), tmp_path, "memory://typo"):
        with pytest.raises(FileNotFoundError, match="no zarr store"):
            dq.open_events(source)
    assert not list(tmp_path.iterdir())


def test_opening_reads_no_events_and_a_pass_reads_each_chunk_once(tmp_path):
    n = 150_000
    dataset = xr.Dataset(
        {"features": (("event", "feature"), np.ones((n, 32), "f4")), "label": ("event", [1] * n)},
        {"event": np.arange(n) + 5},
    )
    chunks = {"features": (10_000, 16), "label": (15_000,), "event": (30_000,)}
    dataset.to_zarr(tmp_path, encoding={name: {"chunks": size} for name, size in chunks.items()})
    store = CountingStore(tmp_path)
    opened = dq.open_events(store)
    assert not store.reads
    assert not opened.indexes
    assert opened.chunks == {"event": (60_000, 60_000, 30_000), "feature": (32,)}
    np.testing.assert_array_equal(opened.compute().event_id, dataset.event)
    assert list(store.reads.values()) == [1] * (30 + 10 + 5)


@pytest.mark.parametrize("wrap", [str, CountingStore])
def test_own_chunks_are_viewed_in_place(tmp_path, wrap):
    dq.write_events(EVENTS, tmp_path, chunk_events=10)
    values = column_behind(dq.open_events(wrap(tmp_path)).features.data).read(10, 20)
    assert values.flags.aligned and values.flags.c_contiguous
    assert not values.flags.writeable  # Only a view of the bytes that were read is read-only.


def test_foreign_changes_are_seen_despite_consolidated_metadata(tmp_path):
    EVENTS.to_zarr(tmp_path)
    old = dq.open_events(tmp_path)
    zarr.open_array(tmp_path / "label")[0] = 9
    assert dq.open_events(tmp_path).label.data.name != old.label.data.name
    zarr.open_array(tmp_path / "label").append(Y)
    with pytest.raises(ValueError, match="30 events but 'label' has 60"):
        dq.open_events(tmp_path)
    zarr.open_array(tmp_path / "features").append(X)
    assert dq.open_events(tmp_path).sizes["event"] == 60


def test_a_store_that_refuses_listing_opens_by_its_consolidated_names(tmp_path):
    class Unlisted(LocalStore):
        def list_dir(self, prefix):
            raise PermissionError("403")

    EVENTS.to_zarr(tmp_path)
    xr.testing.assert_equal(dq.open_events(Unlisted(tmp_path)).compute(), EVENTS)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("mask", "masked"),
    [
        ({"missing_value": "NA"}, []),
        ({"_FillValue": None}, []),
        ({"_FillValue": "NaN"}, []),
        ({"missing_value": "-9"}, [1]),
        ({"missing_value": [-9, 2]}, [1, 2]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*multiple fill values")
def test_masks_as_other_programs_spell_them(tmp_path, zarr_format, mask, masked):
    group = zarr.create_group(tmp_path, zarr_format=zarr_format)
    group.create_array("features", data=X[:3])
    group.create_array("weight", data=np.array([1.0, -9, 2]), attributes=mask)
    assert np.flatnonzero(np.isnan(dq.open_events(tmp_path).weight)).tolist() == masked


@pytest.mark.filterwarnings("ignore:Combining a .sharding_indexed")
def test_a_gap_in_a_compressed_shard_is_not_read_as_zeros(tmp_path):
    options = {"chunks": (20, 2), "serializer": ShardingCodec(chunk_shape=(10, 2))}
    zarr.create_array(tmp_path, shape=(20, 2), dtype="f8", **options)[:10] = 1
    assert_array_equal(dq.open_events(tmp_path).features[9:11, 0], [1, np.nan])
    assert dq.open_events(tmp_path, allow_missing_chunks=True).features.sum() == 20


@pytest.mark.skipif(
    zarr.config.get("array.rectilinear_chunks", None) is None, reason="This zarr has none."
)
def test_chunks_of_unequal_size_matter_only_where_they_are_read(tmp_path):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        group = zarr.open_group(plain_group(tmp_path, features=X[:5]))
        group.create_array("other", data=np.arange(9), chunks=[[4, 5]])
        assert_array_equal(dq.open_events(tmp_path).features, X[:5])
        group.create_array("weight", data=np.ones(5), chunks=[[1, 4]])
        with pytest.raises(ValueError, match=r"'weight' in .* unequal size"):
            dq.open_events(tmp_path)
