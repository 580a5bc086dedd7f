"""cluster/slurm.yaml on a real SLURM."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from clusters import DQUANT, SLURM_HOST, fractions_in, sample, single_node_slurm
from numpy.testing import assert_allclose

import dquant as dq

pytest.importorskip("dask_jobqueue")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with single_node_slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        slurm.env["DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT"] = "1s"
        yield slurm


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").mkdir()
    return tmp_path / "keys"


@pytest.fixture
def configure(tmp_path, keys):
    def configure(options=(), **changes):
        here = {
            "log_directory": str(tmp_path / "logs"),
            "shared_temp_directory": str(keys),
            "scheduler_options": {"host": SLURM_HOST},
            "worker_extra_args": ["--host", SLURM_HOST],
        }
        return sample("slurm.yaml", tmp_path, here | dict(options), **changes)

    return configure


@pytest.fixture(scope="module")
def estimate(tmp_path_factory):
    """A command that lacks only its cluster, and the fractions that it should print."""
    folder = tmp_path_factory.mktemp("inputs")
    dq.write_events(dq.simulate(20_000, [0.3, 0.7]), folder / "events.zarr", chunk_events=500)
    model = dq.HDx().fit(dq.simulate(4000, [0.5, 0.5], seed=1))
    model.save(folder / "model.dq")
    command = [DQUANT, "estimate", folder / "model.dq", folder / "events.zarr", "--format=json"]
    return [*command, "--cluster"], model.predict(dq.open_events(folder / "events.zarr"))


def test_the_command_estimates_and_leaves_nothing(slurm, configure, keys, estimate):
    command, expected = estimate
    before = slurm.jobs("all")
    run = slurm.run(*command, configure(adapt={"maximum": 2}))
    assert run.returncode == 0, run.stderr
    assert_allclose(fractions_in(run.stdout), expected, rtol=1e-9)
    assert len(slurm.jobs("all")) > len(before)
    assert not slurm.jobs()
    assert not list(keys.iterdir())


def test_a_cluster_is_private_adapts_replaces_lost_jobs_and_ends_on_sigterm(slurm, configure, keys):
    script = Path(__file__).with_name("clusters_slurm_session.py")
    config = configure(adapt={"maximum": 2}, wait="2m")
    with slurm.start(sys.executable, script, config, keys, stdout=subprocess.PIPE) as session:
        assert session.stdout.readline() == "checked\n"
        assert len(slurm.jobs()) == 2
        session.send_signal(signal.SIGTERM)
        assert session.wait(120) == 143
    assert not slurm.jobs()
    assert not list(keys.iterdir())


@pytest.mark.parametrize(
    ("options", "wait", "cause"),
    [
        ({"queue": "absent"}, "1h", "refused every job.*invalid partition"),
        ({"job_extra_directives": ["--hold"]}, "2s", "No worker came for 2 s"),
    ],
)
def test_without_workers_the_command_says_why(slurm, configure, estimate, options, wait, cause):
    run = slurm.run(*estimate[0], configure(options, wait=wait))
    assert run.returncode == 2
    assert re.fullmatch(f".*{cause}.*\n", run.stderr)
    assert not slurm.jobs()
