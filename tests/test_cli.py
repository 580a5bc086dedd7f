"""The `dquant` command, as a user of a shell meets it."""

import csv
import io
import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import table, write

import dquant as dq
from dquant.cli import main

COMMAND = str(Path(sys.executable).with_name("dquant"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shell")
    write(table(4000, 99).drop(columns="run"), folder / "reference.csv")
    for run, signal in ((1, 0.1), (2, 0.5)):
        fractions = {"background": 1 - signal, "signal": signal}
        frame = table(3000, run, 3 * run, fractions).drop(columns="label")
        write(frame, folder / "events" / f"site=s{run}" / "0.parquet")
    assert main(["fit", str(folder / "reference.csv"), "--out", str(folder / "model.dq")]) == 0
    return folder


@pytest.fixture
def dquant(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def run(line, code=0):
        try:
            found = main(shlex.split(line))
        except SystemExit as stop:
            found = stop.code
        captured = capsys.readouterr()
        assert found == code, captured.err
        return captured

    return run


def test_json_holds_the_librarys_result(dquant):
    records = json.loads(dquant("estimate model.dq events --by site --format json").out)
    expected = dq.load("model.dq").estimate("events", by="site")
    assert len(records) == 4
    for record in records:
        own = expected.sel(site=record.pop("site"), component=record.pop("component"))
        assert record.keys() == own.data_vars.keys()
        for name, value in record.items():
            np.testing.assert_array_equal(np.nan if value is None else value, own[name])
    np.testing.assert_allclose(expected.fraction[:, 1], [0.1, 0.5], atol=0.05)


def test_from_files_to_days(dquant, tmp_path):
    store, state, out = (tmp_path / name for name in ("run.zarr", "state", "days.csv"))
    assert "6,000 events of 2 files" in dquant(f"ingest events {store} --append").err
    assert "the other 2 already" in dquant(f"ingest events {store} --append").err
    direct = dquant("estimate model.dq events --by time:day --by run --format csv").out
    assert not dquant(
        f"estimate model.dq {store} --by time:day,run --state {state} --out {out}"
    ).out
    stored = pd.read_csv(out)
    pd.testing.assert_frame_equal(stored, pd.read_csv(io.StringIO(direct)))
    assert stored.time[::2].tolist() == [f"2027-01-0{day}" for day in range(4, 10)]
    assert "verified: 6000 events" in dquant(f"inspect {store} --verify").out
    assert "groups: 6 by 'time', 'run'" in dquant(f"inspect {state}").out
    assert "classes: 'background', 'signal'" in dquant("inspect model.dq").out
    (store / "features/c/0/0").write_bytes(b"\0" * 99)
    assert "features/c/0/0" in dquant(f"inspect {store} --verify", 2).err


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("--by site --alert 'signal>0.3'", 4, "Alert: signal > 0.3, in 's2'."),
        ("--by site --alert 'signal<0.3' --last 1", 0, ""),
        ("--by site --alert 'signal<0.1' --alert-on interval", 0, ""),
        ("--by site --alert 'signal<0.2' --alert-on interval", 4, "in 's1'"),
        ("--where 'abs(x0) > 1.5'", 3, "Poor fit"),
        ("--where 'run > 5'", 5, "6,000 events failed the cut.\nNo answer: empty."),
    ],
)
def test_exit_codes(dquant, arguments, code, said):
    captured = dquant(f"estimate model.dq events {arguments}", code)
    assert said in captured.err and "signal" in captured.out


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("estimate model.dq nowhere", "nowhere"),
        ("estimate none.dq events", "none.dq"),
        ("estimate reference.csv events", "no file that dquant saved"),
        ("estimate model.dq events --by week", "no variable 'week'"),
        ("estimate model.dq events --where 'x0 >'", "The cut"),
        ("estimate model.dq events --level 95", "level"),
        ("estimate model.dq events --alert 'muon>0.1'", "'muon'"),
        ("estimate model.dq events --alert signal", "signal>0.1"),
        ("estimate model.dq events --out model.dq", "among the inputs"),
        ("estimate model.dq events --out events/site=s1/0.parquet", "as text"),
        ("estimate model.dq 'event*' --out events/site=s1/new.tsv", "among the inputs"),
        ("estimate model.dq events --state s --out s/state.dq", "among the inputs"),
        ("estimate model.dq events --where 'FSC-A > 0'", "backticks"),
        ("estimate model.dq events --weight w", "--weight names 'w'"),
        ("estimate model.dq events --cluster none.yaml", "none.yaml"),
        ("estimate model.dq", "EVENTS"),
        ("fit events --out new.dq", "--label"),
        ("fit reference.csv --out reference.csv", "holds no model"),
        ("fit reference.csv --out new.dq --method best", "TemplateFit"),
        ("fit reference.csv --out new.dq --set depth=2", "depth"),
        ("fit reference.csv --out new.dq --method hdx --classifier forest", "uses features"),
        ("ingest events reference.csv", "reference.csv"),
        ("closure events --priors 0.5 0.5", "--posteriors"),
        ("closure events --priors half", "--priors"),
    ],
)
def test_a_mistake_gives_one_line(dquant, line, said):
    captured = dquant(line, 2)
    assert said in captured.err and captured.err.count("\n") == 1 and not captured.out


def test_a_nan_is_located_or_omitted(dquant, tmp_path):
    frame = table()
    frame.loc[41, "x1"] = np.nan
    path = write(frame, tmp_path / "gap.parquet")
    said = dquant(f"estimate model.dq {path}", 2).err
    assert f"row 42 of {path}" in said and "--nan-policy" in said
    assert "1 events were omitted" in dquant(f"estimate model.dq {path} --nan-policy omit").err


def test_scored_tables(dquant, tmp_path):
    for name, fractions in (("even", [0.5, 0.5]), ("skewed", [0.2, 0.8])):
        events = dq.simulate(20_000, fractions).compute()
        frame = pd.DataFrame(events.posteriors, columns=["p0", "p1"]).assign(y=events.label)
        write(frame, tmp_path / f"{name}.parquet")
    even, skewed, model = (tmp_path / name for name in ("even.parquet", "skewed.parquet", "m"))
    roles = "--posteriors 0=p0,1=p1"
    dquant(
        f"fit {even} {roles} --label y --where 'y < 2' "
        f"--method templatefit --set bins=5 --out {model}"
    )
    assert dq.load(model).bins == 5
    records = json.loads(dquant(f"estimate {model} {skewed} {roles} --format json").out)
    assert records[0]["fraction"] == pytest.approx(0.2, abs=0.02)
    dquant(f"closure {even} {roles} --priors 1=0.5 0=0.5")
    said = dquant(f"closure {skewed} --posteriors p0,p1 --priors 0.5,0.5 --format json", 3)
    normalizers = [record["normalizer"] for record in json.loads(said.out)]
    np.testing.assert_allclose(normalizers, 2 * frame[["p0", "p1"]].astype(float).mean(), 1e-6)


def test_a_file_for_each_class_and_for_each_sample(dquant, tmp_path):
    for name, rows in table(2000, 5).groupby("label"):
        write(rows[["x0", "x1"]], tmp_path / "known" / f"{name}.csv")
        write(rows.drop(columns="label")[:300], tmp_path / "new" / f"all {name}.parquet")
    dquant(f"fit {tmp_path}/known --label file --method HDx --out {tmp_path}/m")
    records = json.loads(
        dquant(f"estimate {tmp_path}/m {tmp_path}/new --by file --format json").out
    )
    assert len(records) == 4
    for record in records:
        assert (record["fraction"] > 0.5) == (record["file"] == f"all {record['component']}")
    opened = dq.open_events(tmp_path / "new", file_names=True)  # Its features include the run.
    assert dq.load(tmp_path / "m").predict(opened, by="file")[0, 0] == records[0]["fraction"]


def test_a_wrong_clock_does_not_silence_alerts(dquant, tmp_path):
    frame = table(3000, first_day=-400)
    frame.loc[0, "time"] = np.datetime64("2200-01-01")
    path = write(frame, tmp_path / "log.parquet")
    said = dquant(f"estimate model.dq {path} --by time:day --last 1 --alert 'signal>0.1'", 4).err
    assert "2025-11-29" in said and "2025-11-28" not in said


def test_labels_stay_text(dquant, tmp_path):
    path = write(table(2000, fractions={"=1+1": 0.5, "\x1b[2J": 0.5}), tmp_path / "odd.parquet")
    dquant(f"fit {path} --features x0,x1 --method HDx --out {tmp_path}/m")
    rows = list(csv.reader(io.StringIO(dquant(f"estimate {tmp_path}/m {path} --format csv").out)))
    assert rows[2][0] == "'=1+1"
    assert "\x1b" not in dquant(f"estimate {tmp_path}/m {path}").out


def test_help_imports_nothing_heavy():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    run = subprocess.run(
        [COMMAND, "estimate", "-h"], capture_output=True, text=True, env=environment
    )
    assert "4  an --alert" in run.stdout
    assert "dquant.cli" in run.stderr and "numpy" not in run.stderr


def test_a_terminal_shows_progress(folder):
    ours, theirs = pty.openpty()
    line = [COMMAND, "estimate", "model.dq", "events", "--format", "json"]
    run = subprocess.run(line, cwd=folder, stdout=subprocess.PIPE, stderr=theirs, check=True)
    assert len(json.loads(run.stdout)) == 2
    assert b"100%" in os.read(ours, 2**16)
    os.close(ours), os.close(theirs)


def test_a_mistake_on_a_cluster_gives_one_line(folder):
    line = [COMMAND, "estimate", "model.dq", "events", "--by", "run:day", "--cluster", "local"]
    run = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 2 and run.stderr.count("\n") == 1, run.stderr
