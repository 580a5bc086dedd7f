"""Starting a Dask cluster, or joining one."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dquant.clusters.batch import batch_client
from dquant.clusters.config import (
    KEEP_FREED_BLOCKS,
    PRIVATE_HTTP,
    ClusterConfig,
    one_line,
    read_config,
)
from dquant.clusters.kubernetes import kubernetes_client

CONNECT_SECONDS = 10

NANNY_SETTINGS = {
    f"distributed.nanny.pre-spawn-environ.{name}": value
    for name, value in KEEP_FREED_BLOCKS.items()
}


def local_cluster(n_workers: int | None = None, **options: Any) -> Any:
    """A `distributed.LocalCluster` of one-thread workers that nothing outside can reach.

    Dask's own default serves the dashboard on every network interface. `options` go to
    `LocalCluster`. In a script, call this under `if __name__ == "__main__":`.
    """
    import dask
    from distributed import LocalCluster

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": PRIVATE_HTTP,
        "worker_dashboard_address": PRIVATE_HTTP,
    }
    with dask.config.set(NANNY_SETTINGS):
        return LocalCluster(n_workers=n_workers, **{"threads_per_worker": 1, **loopback, **options})


@contextmanager
def start_cluster(config: str | os.PathLike[str]) -> Iterator[Any]:
    """Start a cluster and yield its `distributed.Client`, on which lazy events then run.

    `config` is "local", or the path of a YAML file like those in `cluster/`. However the block
    ends, the cluster is closed and its jobs or pods are removed.
    """
    settings = read_config(config)
    others = {"local": _local_client, "kubernetes": kubernetes_client}
    with others.get(settings.kind, batch_client)(settings) as client:
        yield client


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a `distributed.Client` of a running scheduler, which is left running.

    Certificates for a tls:// address come from Dask's configuration, `distributed.comm.tls`.
    """
    from distributed import Client, Security
    from distributed.comm import get_address_host_port, parse_address

    try:
        get_address_host_port(address)
    except (ValueError, NotImplementedError):
        raise ValueError(
            f"{address!r} is not a scheduler's address. Give one like tls://host:8786."
        ) from None
    try:
        security = Security()
        tls = security.get_tls_config_for_role("client")
        if parse_address(address)[0] == "tls" and not (tls["ca_file"] and tls["cert"]):
            raise OSError("there is no certificate to show it")
        client = Client(address, security=security, timeout=CONNECT_SECONDS)
    except (OSError, RuntimeError) as error:  # Dask refuses tcp:// with a RuntimeError.
        raise OSError(
            f"Cannot connect to the scheduler at {address}: {one_line(error).rstrip('.')}. Check "
            "that it runs there, and for TLS that Dask's distributed.comm.tls has ca-file, "
            "client.cert and client.key."
        ) from None
    with client:
        yield client


@contextmanager
def _local_client(config: ClusterConfig) -> Iterator[Any]:
    import dask
    from distributed import Client

    options = {"n_workers": config.adapt.get("minimum", 0)} if config.adapt else {}
    options["silence_logs"] = logging.CRITICAL  # The caller gets a task's error, and reports it.
    # The settings stay in force for workers that start later.
    with dask.config.set(NANNY_SETTINGS), local_cluster(**{**options, **config.options}) as local:
        if config.adapt:
            local.adapt(**config.adapt)
        with Client(local) as client:
            yield client
