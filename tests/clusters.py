"""What the tests of clusters share, and a SLURM of one node."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

SAMPLES = Path(__file__).parent.parent / "cluster"
DQUANT = Path(sys.executable).with_name("dquant")
MALLOC = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "134217728"}

SLURM_HOST = "127.0.0.2"  # Stands for the node's address on a network.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost CPUs=4 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def sample(name, folder, options=(), **changes):
    """A copy of a file under cluster/, with some settings changed."""
    document = yaml.safe_load((SAMPLES / name).read_text()) | changes
    document["options"].update(options)
    path = folder / Path(name).name
    path.write_text(yaml.safe_dump(document))
    return path


def eventually(condition):
    """The first true value of `condition()`. The limit only keeps a fault from hanging the run."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(processes):
    """The (ip, port) of every socket on which these processes listen."""
    sockets = [s for process in processes for s in process.net_connections()]
    return {tuple(s.laddr) for s in sockets if s.status == "LISTEN"}


@contextmanager
def running(command, **options):
    """A process that ends with the block, as do all that it started."""
    with psutil.Popen(command, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def fractions_in(text):
    return [record["fraction"] for record in json.loads(text)]


class Slurm:
    """Runs commands in the network namespace of the daemons, which has only loopback."""

    def __init__(self, holder, folder):
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
        self.env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

    def start(self, *command, **options):
        return running([*self.enter, *command], env=self.env, text=True, **options)

    def run(self, *command):
        return subprocess.run(
            [*self.enter, *command], env=self.env, capture_output=True, text=True, timeout=300
        )

    def jobs(self, states="pending,running"):
        listed = self.run("squeue", "--noheader", "--format=%i", f"--states={states}")
        assert listed.returncode == 0, listed.stderr
        return listed.stdout.split()


@contextmanager
def single_node_slurm(folder):
    for program in ("slurmctld", "slurmd", "munged", "sbatch", "ip", "unshare", "nsenter"):
        if not shutil.which(program) and not shutil.which(program, path="/usr/sbin"):
            pytest.skip(f"{program} is not installed")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("making a network namespace needs root")
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack:
        # The daemons listen on the address of the host's name.
        hold = ["unshare", "--net", "--uts", "sh", "-c", "hostname localhost; echo; exec cat"]
        holder = stack.enter_context(running(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        holder.stdout.readline()
        slurm = Slurm(holder, folder)
        # getaddrinfo gives SLURM no IPv4 address while 127.0.0.1 is the only one.
        for step in (f"address add {SLURM_HOST}/8 dev lo", "link set lo up"):
            slurm.run("ip", *step.split()).check_returncode()
        stack.enter_context(slurm.start("munged", "-Ff", f"--socket={folder}/munge.socket", *munge))
        eventually((folder / "munge.socket").exists)
        stack.enter_context(slurm.start("slurmctld", "-D"))
        stack.enter_context(slurm.start("slurmd", "-D", "-N", "localhost"))
        eventually(lambda: slurm.run("sinfo", "--noheader", "--format=%t").stdout == "idle\n")
        try:
            yield slurm
        finally:  # Jobs are no children of slurmd.
            slurm.run("scancel", "--partition=main", "--full", "--signal=KILL")
