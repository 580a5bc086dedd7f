"""Parquet and ROOT files, and what all table formats share."""

import pickle
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import pairwise

import awkward as ak
import fsspec
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import dquant as dq
from dquant.storage.files import list_files
from dquant.storage.tables import TableError, TableSource, csv, cursors, parquet
from dquant.table_options import TableOptions
from dquant.urls import checked_url, without_queries


def write(path, options=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **(options or {}))
    return path


def source_of(paths, **options):
    return TableSource(list_files(paths), TableOptions(**options))


def write_rows(path, rows, group=None):
    columns = {"x": rows * 0.5, "n": rows, "label": [f"c{row % 3}" for row in rows]}
    if path.suffix == ".csv":
        pd.DataFrame(columns).to_csv(path, index=False)
    elif path.suffix == ".parquet":
        write(path, {"row_group_size": group}, **columns)
    else:
        with uproot.recreate(path) as file:
            tree = file.mktree("events", {"x": "f8", "n": "i8", "label": "string"})
            for low in range(0, len(rows), group or len(rows)):
                high = low + (group or len(rows))
                tree.extend({name: ak.Array(values[low:high]) for name, values in columns.items()})
    return path


@given(
    files=st.lists(
        st.tuples(
            st.sampled_from(["parquet", "csv", "root"]), st.integers(0, 40), st.integers(1, 40)
        ),
        min_size=1,
        max_size=4,
    ),
    step=st.integers(1, 50),
    data=st.data(),
)
def test_any_range_of_any_split_reads_the_same_rows(tmp_path_factory, files, step, data):
    folder, paths, n = tmp_path_factory.mktemp("split"), [], 0
    for suffix, length, group in [("parquet", 1, 1), *files]:
        paths.append(write_rows(folder / f"{len(paths)}.{suffix}", np.arange(n, n + length), group))
        n += length
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "BATCH_ROWS", 7)
        patch.setattr(csv, "BLOCK_BYTES", 64)
        source = source_of(paths)
        columns = [source.matrix(["n", "x"]), source.column("label"), source.column("n")]
        columns = pickle.loads(pickle.dumps(columns))
        bounds = source.bounds(n, step)
        assert (bounds[0], bounds[-1]) == (0, n)
        assert 0 < np.diff(bounds).min() <= np.diff(bounds).max() <= 1.5 * step
        ranges = data.draw(st.lists(st.tuples(st.integers(0, n), st.integers(0, n)), max_size=5))
        for start, stop in [*map(sorted, ranges), *pairwise(bounds.tolist())]:
            matrix, labels, counts = type(columns[0]).read_together(columns, start, stop)
            rows = np.arange(start, stop)
            assert_array_equal(matrix, np.c_[rows, rows * 0.5])
            assert labels.tolist() == [f"c{row % 3}" for row in rows]
            assert_array_equal(counts, rows, strict=True)


def test_blocks_entries_and_places_follow_the_row_groups(tmp_path):
    write_rows(tmp_path / "a.parquet", np.arange(12), group=4)
    write_rows(tmp_path / "b.parquet", np.arange(30))
    source = source_of(tmp_path)
    assert source.starts.tolist() == [0, 12, 42]
    assert source.bounds(42, 10).tolist() == [0, 8, 12, 22, 32, 42]
    column = source.column("n")
    assert [column.entry(position) for position in (3, 4, 11, 41)] == [0, 4, 8, 12]
    assert column.locate(13) == f"row 2 of {tmp_path / 'b.parquet'}"


def test_a_block_spans_few_files(tmp_path):
    for number in range(70):
        write(tmp_path / f"{number}.parquet", x=[1.0])
    assert source_of(tmp_path).bounds(70, 1000).tolist() == [0, 64, 70]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_consecutive_reads_open_a_file_once_and_then_close_it(tmp_path, monkeypatch, suffix):
    path = write_rows(tmp_path / f"a.{suffix}", np.arange(100))
    column = source_of(path).column("n")
    kind, opened = type(column.table.parts[0]), []
    batches = kind.batches
    monkeypatch.setattr(kind, "batches", lambda *args: opened.append(1) or batches(*args))
    assert_array_equal(
        np.concatenate([column.read(i, i + 10) for i in range(0, 100, 10)]), range(100)
    )
    assert len(opened) == 1
    assert str(path) not in [file.path for file in psutil.Process().open_files()]


def test_abandoned_reads_keep_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr(cursors, "MAX_IDLE", 3)
    for number in range(10):
        write_rows(tmp_path / f"{number}.parquet", np.arange(10 * number, 10 * number + 10))
    column = source_of(tmp_path).column("n")
    starts = list(range(0, 100, 10)) * 4
    with ThreadPoolExecutor(4) as threads:
        read = list(threads.map(lambda start: column.read(start, start + 2).tolist(), starts))
    assert read == [[start, start + 1] for start in starts]
    assert sum(str(tmp_path) in file.path for file in psutil.Process().open_files()) == 3


def test_a_giant_row_group_is_not_loaded_whole(tmp_path):
    x = np.random.default_rng(0).random(2**22)
    options = {"row_group_size": len(x), "use_dictionary": False, "compression": None}
    column = source_of(write(tmp_path / "a.parquet", options, x=x)).column("x")
    cursors.POOL.trim()
    before = pa.total_allocated_bytes()
    assert_array_equal(column.read(2**21, 2**21 + 10), x[2**21 :][:10])
    assert pa.total_allocated_bytes() - before < x.nbytes / 4


def test_columns_are_unified_by_name(tmp_path):
    write(tmp_path / "a.parquet", x=[1, 2], run=[7, 8], tag=[1, 2], only=[0, 0], label=["s", None])
    write(tmp_path / "b.parquet", label=[None], tag=["z"], RUN=[9], x=pa.array([0.5], pa.float32()))
    write(tmp_path / "c.parquet", x=[None], run=[2**62 + 1], tag=[None], label=["b"])
    write(tmp_path / "empty.parquet", run=pa.array([], pa.string()))
    events = dq.open_events(tmp_path, features=["X"])
    assert_array_equal(events.features.sel(feature="X"), [1, 2, 0.5, np.nan])
    assert events.run.values.tolist() == [7, 8, 9, 2**62 + 1]
    assert events.label.values.tolist() == ["s", None, None, "b"]
    assert events.tag.values.tolist() == ["1", "2", "z", None]
    with pytest.raises(TableError, match=r"b\.parquet has no column 'only'"):
        events.only.compute()
    with pytest.raises(
        TableError, match=r"'tag' holds numbers in \S+a.parquet but not in \S+b.par"
    ):
        dq.open_events(tmp_path)
    with pytest.raises(TableError, match=r"'run' in \S+c\.parquet does not fit float64"):
        dq.open_events(tmp_path, features=["x", "run"]).features.compute()


def test_names_that_differ_only_in_case_stay_apart(tmp_path):
    write(tmp_path / "a.parquet", e=[1.0], E=[2.0])
    write(tmp_path / "b.parquet", E=[3.0])
    assert_array_equal(dq.open_events(tmp_path, features=["E"]).features, [[2], [3]])
    with pytest.raises(TableError, match="has no column 'e'"):
        dq.open_events(tmp_path).features.compute()


@pytest.mark.parametrize("statistics", [True, False])
def test_integers_stay_integers_unless_they_have_nulls(tmp_path, statistics):
    options = {"write_statistics": statistics, "row_group_size": 1}
    path = write(tmp_path / "a.parquet", options, x=[1, 2], run=[1, 2], label=[1, None])
    events = dq.open_events(path, features=["x"])
    assert_array_equal(events.run.values, np.array([1, 2]), strict=True)
    assert_array_equal(events.label, [1, np.nan])


def test_types_and_default_features(tmp_path):
    frame = pd.DataFrame(
        {
            "x": np.float32([1, 2]),
            "price": [Decimal("0.3"), None],
            "weight": [2, 3],
            "good": [True, False],
            "label": pd.Categorical(["a", "b"]),
            "time": pd.to_datetime(["2027-01-01T01:00+01:00", None]),
        },
        index=pd.Index([5, 3], name="id"),
    )
    frame.to_parquet(tmp_path / "a.parquet")
    events = dq.open_events(tmp_path).compute()
    assert events.feature.values.tolist() == ["x", "price"]
    assert_array_equal(events.features, [[1, 0.3], [2, np.nan]])
    assert_array_equal(events.time.values, np.array(["2027-01-01", "NaT"], "M8[ns]"), strict=True)
    assert events.label.values.tolist() == ["a", "b"]
    assert (events.good.dtype, events.id.values.tolist()) == (bool, [5, 3])
    assert dq.open_events(tmp_path, features=["x"]).features.dtype == np.float32


def test_fixed_size_lists_are_matrices_and_jagged_ones_are_refused(tmp_path):
    pairs = pa.array([[0.25, 0.75], [1, None]], pa.list_(pa.float32(), 2))
    path = write(tmp_path / "a.parquet", scores=pairs, hits=[[1], [2, 3]])
    events = dq.open_events(path, posteriors="scores")
    assert_array_equal(events.posteriors, [[0.25, 0.75], [1, np.nan]])
    assert "hits" not in events
    with pytest.raises(TableError, match="'hits' holds list"):
        dq.open_events(path, features="hits")


def test_hive_keys(tmp_path):
    top = tmp_path / "weight=9" / "data"
    write(top / "day=2027-01-02/run=10/site=7/a.parquet", x=[1.0, 2.0])
    write(top / "day=2027-01-03/run=__HIVE_DEFAULT_PARTITION__/site=a%2Fb/more/a.parquet", x=[3.0])
    events = dq.open_events(top)
    assert set(events) == {"features", "day", "run", "site"}
    assert events.feature.values.tolist() == ["x"]
    assert_array_equal(events.day, np.array(["2027-01-02"] * 2 + ["2027-01-03"], "M8[ns]"))
    assert_array_equal(events.run, [10, 10, np.nan])
    assert events.site.values.tolist() == ["7", "7", "a/b"]
    one = dq.open_events(top / "day=2027-01-02/run=10")
    assert set(one) == set(events)
    assert_array_equal(one.run.values, np.array([10, 10]), strict=True)


def test_estimates_by_a_hive_key_match_those_in_memory(tmp_path):
    model = dq.HDx().fit(dq.simulate(2000, [0.5, 0.5], n_features=2))
    x = dq.simulate(900, [0.3, 0.7], n_features=2, seed=1).features
    frame = pd.DataFrame(x.values, columns=x.feature.values.astype(str))
    frame.assign(day=np.arange(900) // 300).to_parquet(tmp_path, partition_cols=["day"])
    found = model.predict(dq.open_events(tmp_path), by="day")
    np.testing.assert_allclose(found, model.predict(x.values, by=np.arange(900) // 300))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_remote_files(tmp_path, suffix):
    url = f"memory://{uuid.uuid4().hex}"
    for run in (1, 2):
        with fsspec.open(f"{url}/run={run}/a.{suffix}", "wb") as remote:
            remote.write(write_rows(tmp_path / f"a.{suffix}", np.arange(run)).read_bytes())
    for source in (url, f"{url}/*/*.{suffix}"):
        events = dq.open_events(source)
        assert_array_equal(events.features, [[0, 0], [0, 0], [0.5, 1]])
        assert events.run.values.tolist() == [1, 2, 2]


def test_two_readers_of_a_file_in_memory_do_not_share_a_position():
    url = f"memory://{uuid.uuid4().hex}.csv"
    fsspec.filesystem("memory").pipe(url, b"abcd")
    [file] = list_files(url)
    first, second = file.open(), file.open()
    assert first.read(2) == second.read(2) == b"ab"


@pytest.mark.parametrize("suffix", ["parquet", "root"])
def test_a_truncated_file_is_named(tmp_path, suffix):
    write_rows(tmp_path / f"a.{suffix}", np.arange(50))
    path = write_rows(tmp_path / f"b.{suffix}", np.arange(50))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(TableError, match=rf"b\.{suffix}.*truncated"):
        dq.open_events(tmp_path)


def test_page_checksums_are_verified(tmp_path):
    options = {"write_page_checksum": True, "compression": None, "write_statistics": False}
    path = write(tmp_path / "a.parquet", options, x=[1.5, 2.5])
    path.write_bytes(path.read_bytes().replace(np.float64(2.5).tobytes(), bytes(8)))
    with pytest.raises(TableError, match=r"a\.parquet.*CRC"):
        dq.open_events(path).features.compute()


def test_a_changed_file_is_refused_and_gets_a_new_token(tmp_path):
    path = write(tmp_path / "a.parquet", x=[1.0])
    old = source_of(path).column("x")
    assert source_of(path).column("x").token == old.token
    assert source_of(path, decimal=",").column("x").token != old.token
    write(path, x=[2.0, 3.0])
    assert source_of(path).column("x").token != old.token
    with pytest.raises(OSError, match=r"a\.parquet changed"):
        old.read(0, 1)


@pytest.mark.parametrize("make", ["mktree", "mkrntuple"])
def test_root_trees(tmp_path, make):
    path = tmp_path / "a:b.root"
    arrays = {"x": np.float32([1, 2, 3]), "p": np.eye(3), "hits": ak.Array([[1.0], [], [2, 3]])}
    with uproot.recreate(path) as file:
        getattr(file, make)("dir/events", {"x": np.zeros(1)})
        getattr(file, make)("dir/events", arrays).extend(arrays)
    events = dq.open_events(path, features=["x"], posteriors="p")
    assert_array_equal(events.features.values, np.float32([[1], [2], [3]] * 2), strict=True)
    assert_array_equal(source_of(path).column("p").read(2, 4), [[0, 0, 1], [1, 0, 0]])
    with pytest.raises(TableError, match="'hits' holds"):
        dq.open_events(path, features=["x", "hits"])


def test_several_trees_need_a_choice(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("events", {"x": np.ones(2)})
        file.mkrntuple("runs", {"x": np.ones(5)})
    for tree in (None, "typo"):
        with pytest.raises(TableError, match=r"'events', 'runs'\. Choose one with tree="):
            dq.open_events(tmp_path, tree=tree)
    assert dq.open_events(tmp_path, tree="runs").sizes["event"] == 5


def test_listing(tmp_path):
    for name in ("b.parquet", "a[1].parquet", "_temporary/c.parquet", ".d.parquet", "far/e.pq"):
        write(tmp_path / "data" / name, x=[1])
    data = tmp_path / "data"
    (data / "far").rename(tmp_path / "far")
    (data / "link").symlink_to(tmp_path / "far")
    (data / "twin.parquet").symlink_to(data / "b.parquet")
    (data / "notes.txt").write_text("x")

    def names(sources):
        return [file.name.removeprefix(f"{data}/") for file in list_files(sources)]

    assert names(data) == ["a[1].parquet", "b.parquet", "link/e.pq"]
    assert names(data / "*.parquet") == ["a[1].parquet", "b.parquet"]
    assert names([data / "b.parquet", data / "a[1].parquet", data]) == [
        "b.parquet",
        "a[1].parquet",
        "link/e.pq",
    ]
    (data / "b.parquet").unlink()
    with pytest.raises(FileNotFoundError, match=r"twin\.parquet|b\.parquet"):
        list_files(data)
    (data / "twin.parquet").unlink()
    (data / "f.csv").write_text("x\n1\n")
    with pytest.raises(ValueError, match="formats 'csv', 'parquet'"):
        list_files(data)


def test_a_file_knows_its_format_and_content(tmp_path):
    [first] = list_files(write(tmp_path / "a.bin", x=[1]))
    [same] = list_files(write(tmp_path / "b.bin", x=[1]))
    [other] = list_files(write(tmp_path / "c.bin", x=[2]))
    assert first.format == "parquet"
    assert first.digest() == same.digest() != other.digest()


def test_a_list_holds_no_stores(tmp_path):
    dq.write_events(dq.simulate(5, [0.5, 0.5]), tmp_path / "a.zarr", chunk_events=8)
    assert dq.open_events([tmp_path / "a.zarr"]).sizes["event"] == 5
    with pytest.raises(ValueError, match=r"a\.zarr is a zarr store"):
        dq.open_events([write(tmp_path / "a.parquet", x=[1]), tmp_path / "a.zarr"])


def test_parquet_loads_no_other_reader_and_half_read_files_let_python_exit(tmp_path):
    write(tmp_path / "a.parquet", x=[1.0])
    code = """if True:
        import sys, fsspec, dquant
        dquant.open_events("a.parquet")
        assert not {"duckdb", "uproot"} & set(sys.modules)
        from dquant.storage.tables import csv
        csv.BLOCK_BYTES = 64
        fsspec.filesystem("memory").pipe("a.csv", b"x,y\\n" + b"1,2\\n" * 5000)
        from dquant.engine.columns import column_behind
        column_behind(dquant.open_events("memory://a.csv").features.data).read(0, 1)
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=120)
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]


def test_secrets_in_urls_go_no_further():
    assert without_queries("s3://bucket/run?/day=1") == "s3://bucket/run?/day=1"
    with pytest.raises(ValueError, match="token"):
        checked_url("https://SECRET@host/a.csv")
    assert (
        without_queries("No 'https://host/a.csv?sig=S&t=1' here?")
        == "No 'https://host/a.csv' here?"
    )


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text(tmp_path, encoding):
    options = {"use_dictionary": False, "column_encoding": {"kind": encoding}}
    write(tmp_path / "a.parquet", options, x=[1.0, 2.0], kind=["p", "q"])
    assert dq.open_events(tmp_path).kind.values.tolist() == ["p", "q"]


@pytest.mark.skipif(not hasattr(pa, "decimal32"), reason="This pyarrow has none.")
def test_short_decimals(tmp_path):
    write(tmp_path / "a.parquet", x=pa.array([Decimal(1), Decimal(2)], pa.decimal32(5, 0)))
    assert_array_equal(dq.open_events(tmp_path).features, [[1], [2]])


def test_an_ntuple_field_may_have_a_dot_in_its_name(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mkrntuple("t", ak.Array({"x": [1.0, 2.0], "jet.pt": [3.0, 4.0]}))
    events = dq.open_events(tmp_path, features=["x", "jet.pt"])
    assert_array_equal(events.features, [[1, 3], [2, 4]])
