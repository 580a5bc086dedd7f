"""Run beside the test's SLURM: checks a live cluster, says so, and waits for SIGTERM."""

import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from clusters import MALLOC, SLURM_HOST, eventually, listening
from distributed import Client, Security
from distributed.comm import get_address_host_port

from dquant.clusters import start_cluster

config, keys = sys.argv[1:]
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
with start_cluster(config) as client:
    assert not client.cluster.workers, "No job is asked for until there is work."
    environment = client.submit(lambda: dict(os.environ)).result()
    assert environment.items() >= MALLOC.items()

    (folder,) = Path(keys).iterdir()
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]}
    assert modes == {folder.name: 0o700, "cert.pem": 0o600, "key.pem": 0o600}

    (worker,) = client.scheduler_info()["workers"].values()
    ((address, pid),) = client.run(os.getpid).items()
    addresses = [client.scheduler.address, address, worker["nanny"]]
    assert all(address.startswith("tls://") for address in addresses)
    process = psutil.Process(pid)
    sockets = listening([psutil.Process(), process, process.parent()])
    beyond_loopback = {(ip, port) for ip, port in sockets if ip != "127.0.0.1"}
    assert beyond_loopback == set(map(get_address_host_port, addresses))
    assert {ip for ip, _ in beyond_loopback} == {SLURM_HOST}

    stranger = Security.temporary()
    stranger.tls_ca_file = str(folder / "cert.pem")
    with pytest.raises(OSError):
        Client(client.scheduler.address, security=stranger, timeout=1, set_as_default=False)

    # As when a job is preempted, or runs out of time.
    first = environment["SLURM_JOB_ID"]
    subprocess.run(["scancel", first], check=True)
    eventually(lambda: not client.nthreads())
    assert client.submit(os.getenv, "SLURM_JOB_ID").result() != first

    backlog = client.map(time.sleep, range(3600, 3700))
    client.wait_for_workers(2, timeout=120)

    print("checked", flush=True)
    signal.pause()
