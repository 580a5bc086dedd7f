"""The base install, away from the checkout: from a wheel, from a git URL, and read-only."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
UV = shutil.which(
    "uv", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
)
DEMO = "demo", "--events", "1e5"

pytestmark = pytest.mark.skipif(
    not (UV and shutil.which("git") and (ROOT / ".git").exists()),
    reason="This needs uv, git and a git checkout.",
)

# File modes do not bind root, and a read-only mount does.
READ_ONLY = """set -e
mount --bind "$1" "$1"
mount -o remount,bind,ro "$1"
shift
exec "$@"
"""
DASHBOARD = """
from importlib.util import find_spec
from urllib.request import ProxyHandler, build_opener

import dquant as dq

assert find_spec("jupyter_server_proxy") is None
with dq.local_cluster(0) as cluster:
    print(build_opener(ProxyHandler({})).open(cluster.dashboard_link).read().decode())
"""


def run(*command, cwd, env=None, code=0):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == code, done.stderr
    return done


class Install:
    """A new environment with one requirement in it, and a user with no settings."""

    def __init__(self, folder, requirement):
        self.user, self.work = folder / "user", folder / "work"
        self.venv, self.home = self.user / "venv", self.user / "home"
        self.python, self.dquant = self.venv / "bin/python", self.venv / "bin/dquant"
        self.home.mkdir(parents=True)
        self.work.mkdir()
        run(UV, "venv", "--python", sys.executable, self.venv, cwd=folder)
        options = "--python", self.python, "--constraint", ROOT / "constraints.txt"
        run(UV, "pip", "install", *options, requirement, cwd=folder)

    def run(self, *command, code=0):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(self.work)}
        return run(*command, cwd=self.work, env=env, code=code)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The tracked files as they are now, committed to a new repository."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-z", cwd=ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    env = {"PATH": os.environ["PATH"], "HOME": str(copy)}  # No hooks, and no outer GIT_DIR.
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *step, cwd=copy, env=env)
    return copy


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(UV, "build", "--out-dir", folder, repository, cwd=folder)  # By way of a source archive.
    (wheel,) = folder.glob("dask_quant-*.whl")
    yield Install(folder, wheel)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def from_git(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    yield Install(folder, f"git+{repository.as_uri()}")
    shutil.rmtree(folder)


def check_demo(install, *prefix):
    where = install.run(*prefix, install.python, "-c", "import dquant; print(dquant.__file__)")
    assert Path(where.stdout.strip()).is_relative_to(install.venv)
    done = install.run(*prefix, install.dquant, *DEMO)
    assert "Dashboard: http://127.0.0.1:" in done.stderr
    assert "Traceback" not in done.stderr
    assert "Warning" not in done.stderr
    rows = [line.split() for line in done.stdout.splitlines()[1:]]
    assert len(rows) == 6
    for _, _, true, fraction, _, _ in rows:
        assert float(fraction) == pytest.approx(float(true), abs=0.02)


def test_the_demo_runs_from_a_wheel_with_the_install_and_home_read_only(from_wheel):
    prefix = "unshare", "--map-root-user", "--mount", "sh", "-c", READ_ONLY, "sh", from_wheel.user
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        check_demo(from_wheel)
        pytest.skip("The demo ran from the wheel, but this system allows no read-only mount.")
    for folder in (from_wheel.venv, from_wheel.home):
        from_wheel.run(*prefix, "touch", folder / "probe", code=1)
    check_demo(from_wheel, *prefix)
    assert list(from_wheel.user.rglob("*.nbi")) == []  # Where numba would keep kernels.


def test_the_demo_runs_from_a_git_url(from_git):
    check_demo(from_git)
    assert list(from_git.venv.rglob("*.nbi"))


def test_the_dashboard_works_without_jupyter(from_git):
    page = from_git.run(from_git.python, "-c", DASHBOARD).stdout
    assert "Bokeh.embed" in page  # Without bokeh there is a page too, but it has no plots.


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ("plot", "dq.plots"),
        ("root", "open('a.root', 'w').write('root'); dq.open_events('a.root')"),
        ("s3", "dq.open_events('s3://bucket/run.zarr')"),
        ("s3", "dq.open_events('s3://bucket/run.parquet')"),
        ("jobqueue", f"dq.start_cluster({str(ROOT / 'cluster/slurm.yaml')!r}).__enter__()"),
        (
            "kubernetes",
            "dq.start_cluster({!r}).__enter__()".format(
                str(ROOT / "cluster/kubernetes/cluster.yaml")
            ),
        ),
    ],
    ids=["plot", "root", "s3-store", "s3-table", "jobqueue", "kubernetes"],
)
def test_a_missing_extra_gives_the_line_that_installs_it(from_git, extra, code):
    # With any of these at hand, the calls would reach for a real service.
    clients = "s3fs", "kr8s", "dask_jobqueue"
    assert not [path for name in clients for path in from_git.venv.glob(f"lib/*/*/{name}")]
    done = from_git.run(from_git.python, "-c", f"import dquant as dq; {code}", code=1)
    assert done.stderr.strip().endswith(f"pip install '.[{extra}]'")
    (metadata,) = from_git.venv.glob("lib/*/*/dask_quant-*.dist-info/METADATA")
    assert f"Provides-Extra: {extra}\n" in metadata.read_text()
