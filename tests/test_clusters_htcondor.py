"""cluster/htcondor.yaml, as HTCondor's own parser reads the job that it submits."""

import os
import shlex
from pathlib import Path

import dask
import pytest
from clusters import MALLOC, eventually, sample
from distributed.cli import dask_worker

from dquant.clusters import start_cluster

pytest.importorskip("dask_jobqueue")


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Puts commands on the PATH that only write down what they were given."""
    scripts = {
        "condor_submit": f'cp "$1" {tmp_path}/job.sub; echo "1 job(s) submitted to cluster 7."',
        "condor_rm": f'echo "$1" > {tmp_path}/removed',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))

    def configure(**options):
        options["scheduler_options"] = {"host": "127.0.0.1"}
        return sample("htcondor.yaml", tmp_path, options, adapt={"minimum": 1, "maximum": 1})

    return configure


def test_htcondor_understands_the_job(tmp_path, monkeypatch, configure):
    monkeypatch.setenv("CONDOR_CONFIG", os.devnull)
    htcondor = pytest.importorskip("htcondor2")
    site = dask.config.set({"jobqueue.htcondor.job-script-prologue": ["echo 'from the site'"]})
    with site, start_cluster(configure()) as client:
        eventually(lambda: client.cluster.workers)
        job = htcondor.Submit((tmp_path / "job.sub").read_text())
        address = client.scheduler.address
        *prologue, worker = job["Arguments"].removeprefix("\"-c '").removesuffix("'\"").split("; ")
        given = dask_worker.main.make_context("worker", shlex.split(worker)[3:]).params
    assert (tmp_path / "removed").read_text() == "7.0\n"

    classad = pytest.importorskip("classad2")
    ad = classad.ClassAd({key[3:]: classad.ExprTree(job[key]) for key in job if "MY.Dask" in key})
    asked = [
        classad.ExprTree(job[f"Request{name}"]).eval(ad) for name in ("Cpus", "Memory", "Disk")
    ]
    assert asked == [2, 4096, 2 * 2**20]
    assert job["should_transfer_files"] == "NO"
    assert Path(job.expand("Error")).parent == tmp_path / "dquant-logs"

    exports = [f"export {name}={value}" for name, value in MALLOC.items()]
    assert prologue == [*exports, "echo ''from the site''"]
    assert given["scheduler"] == address
    assert address.startswith("tls://")
    assert (given["nthreads"], given["dashboard_address"]) == (2, "127.0.0.1:0")
    assert Path(given["tls_key"]).parent.parent == tmp_path


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shared_temp_directory": "~/absent"}, "Cannot keep the TLS key"),
        ({"shared_temp_directory": "~/two words"}, "Cannot keep the TLS key"),
        ({"job_directives_skip": ["absent"]}, "Correct its options.*absent"),
    ],
)
def test_bad_options_leave_no_key_behind(tmp_path, configure, options, cause):
    (tmp_path / "two words").mkdir()
    with pytest.raises(ValueError, match=cause), start_cluster(configure(**options)):
        pass
    assert not list(tmp_path.rglob("*.pem"))


def test_a_machine_that_cannot_submit_is_named(configure, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(OSError, match="condor_submit is not on"), start_cluster(configure()):
        pass
