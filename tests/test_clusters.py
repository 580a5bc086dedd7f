"""Configuration files, local clusters, running schedulers, and workers that die."""

import os
import signal
from collections import Counter
from contextlib import suppress

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
from clusters import MALLOC, SAMPLES, free_port, listening
from distributed import Security, default_client

import dquant as dq
from dquant.clusters import connect, start_cluster
from dquant.clusters import starting as cluster_module


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file.*'local'"),
        ("", "names no kind"),
        ("kind: [", "not plain YAML"),
        ("kind: \0", "not plain YAML"),
        ("kind: !!python/name:os.getcwd", "not plain YAML"),
        ("kind: pbs", "one of 'local', 'slurm'"),
        ("kind: [local]", "one of 'local', 'slurm'"),
        ("{kind: local, n_workers: 2}", "unknown 'n_workers'.*'options'"),
        ("{kind: local, options: 2}", "options must be a mapping"),
        ("{kind: local, options: {n_workers: 0}}", "n_workers must be an integer of at least 1"),
        ("{kind: local, options: {worker_class: a.B}}", "unknown 'worker_class'"),
        ("{kind: local, options: {memory_limit: plenty}}", "memory_limit must be a size"),
        ("{kind: local, wait: soon}", "wait must be a duration"),
        ("{kind: local, wait: 0s}", "wait must be a duration"),
        ("{kind: local, adapt: {minimum: 3, maximum: 2}}", "maximum must be .* at least 3"),
        ("{kind: local, adapt: {minimum: -1, maximum: 2}}", "minimum must be .* at least 0"),
        ("{kind: slurm}", "no limit on workers"),
        ("{kind: slurm, options: {security: false}}", "unknown 'security'"),
        ("{kind: slurm, options: {scheduler_options: {preload: a}}}", "unknown 'preload'"),
        ("{kind: slurm, options: {worker_extra_args: [--preload=a]}}", "no code to import"),
        ("{kind: slurm, options: {worker_extra_args: [--lifetime, 9]}}", "list of texts"),
        ("kind: slurm\noptions:\n  walltime: 1:00:00", "walltime must be text in quotes"),
        ("{kind: kubernetes}", "names no image"),
        ("{kind: kubernetes, options: {image: a}, adapt: {maximum: 2}}", "Remove adapt"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "bad.yaml").write_text(text)
    refused = pytest.raises(ValueError, match=f"bad.yaml.*{cause}")
    with refused as error, start_cluster(tmp_path / "bad.yaml"):
        pass
    assert "\n" not in str(error.value)


def test_a_local_cluster_adapts_stays_private_and_closes_after_an_error(tmp_path, monkeypatch):
    for name in MALLOC:  # An earlier cluster leaves them in this process.
        monkeypatch.delenv(name, raising=False)
    config = tmp_path / "adaptive.yaml"
    config.write_text("{kind: local, adapt: {maximum: 1}}")
    with pytest.raises(ZeroDivisionError), start_cluster(config) as client:
        assert default_client() is client
        assert not client.nthreads()
        pid, environment = client.submit(lambda: (os.getpid(), dict(os.environ))).result()
        assert environment.items() >= MALLOC.items()
        worker = psutil.Process(pid)
        assert {ip for ip, _ in listening([psutil.Process(), worker])} == {"127.0.0.1"}
        raise ZeroDivisionError
    assert client.status == "closed"
    assert not worker.is_running()


def test_a_worker_killed_during_a_reduction_changes_nothing(tmp_path):
    lazy = dq.simulate(40_000, [0.3, 0.7]).chunk(event=1000)
    lazy = lazy.assign(day=("event", np.arange(40_000) // 15_000))
    model = dq.HDx().fit(dq.simulate(4000, [0.5, 0.5], seed=1))

    def chunk_read(rows, block_id):
        """The first worker to reach its fourth chunk dies there, with three sums in its memory."""
        with (tmp_path / f"read-by-{os.getpid()}").open("a+") as log:
            print(block_id[0], file=log, flush=True)
            log.seek(0)
            if len(log.readlines()) == 4:
                with suppress(FileExistsError):
                    (tmp_path / "victim").symlink_to(log.name)
                    os.kill(os.getpid(), signal.SIGKILL)
        return rows

    deadly = lazy.features.data.map_blocks(chunk_read, meta=lazy.features.data._meta)
    # Or the survivor may spend 30 s on calling the dead worker.
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "5s"})
    with impatient, start_cluster(SAMPLES / "local.yaml"):
        disturbed = model.estimate(lazy.assign(features=lazy.features.copy(data=deadly)), by="day")
        undisturbed = model.estimate(lazy, by="day")
    *summed, fatal = (tmp_path / "victim").read_text().split()
    reads = Counter(" ".join(log.read_text() for log in tmp_path.glob("read-by-*")).split())
    assert len(summed) == 3
    assert reads[fatal] == 2
    assert any(reads[chunk] == 2 for chunk in summed), "Finished work was lost, and done again."
    assert disturbed.n_events.sum() == 40_000
    xr.testing.assert_identical(disturbed, undisturbed)


def test_connect_joins_a_scheduler_and_leaves_it_running(cluster):
    for _ in range(2):
        with connect(cluster.scheduler_address) as client:
            assert default_client() is client
            assert client.submit(os.getpid).result() != os.getpid()
        assert client.status == "closed"


def test_connect_takes_certificates_from_the_configuration_of_dask(monkeypatch):
    pytest.importorskip("cryptography")
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 2)
    security, stranger = Security.temporary(), Security.temporary()

    def showing(security):
        tls = {"ca-file": security.tls_ca_file, "client.cert": security.tls_client_cert}
        tls["client.key"] = security.tls_client_key
        return dask.config.set({f"distributed.comm.tls.{key}": text for key, text in tls.items()})

    with dq.local_cluster(0, security=security, protocol="tls") as private:
        address = private.scheduler_address
        with pytest.raises(OSError, match=r"no certificate.*client\.cert"), connect(address):
            pass
        with showing(stranger), pytest.raises(OSError, match="Cannot connect"), connect(address):
            pass
        monkeypatch.undo()
        with showing(security), connect(address) as client:
            assert client.scheduler_info()["id"] == private.scheduler.id


def test_connect_says_in_one_line_that_nothing_answers(monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 0.3)
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(OSError, match=rf"\ACannot connect .* {address}.*\Z"), connect(address):
        pass


@pytest.mark.parametrize("address", ["", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:port"])
def test_connect_refuses_what_is_no_address(address):
    with pytest.raises(ValueError, match="tls://host:8786"), connect(address):
        pass
