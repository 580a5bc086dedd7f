"""A Dask cluster on this machine."""

from typing import Any

# Dask has glibc give every freed block back to the system, and then pays page faults for the next.
KEEP_FREED_BLOCKS = {"MALLOC_MMAP_THRESHOLD_": 2**25, "MALLOC_TRIM_THRESHOLD_": 2**27}


def local_cluster(n_workers: int | None = None, **options: Any) -> Any:
    """A `distributed.LocalCluster` of one-thread workers that nothing outside can reach.

    Dask's own default serves the dashboard on every network interface. `options` go to
    `LocalCluster`. In a script, call this under `if __name__ == "__main__":`.
    """
    import dask
    from distributed import LocalCluster

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    prefix = "distributed.nanny.pre-spawn-environ."
    with dask.config.set({prefix + name: value for name, value in KEEP_FREED_BLOCKS.items()}):
        return LocalCluster(n_workers=n_workers, **{"threads_per_worker": 1, **loopback, **options})
