"""Dask clusters with safe defaults: on this machine, on a batch queue or on Kubernetes."""

from dquant.clusters.starting import connect, local_cluster, start_cluster

__all__ = ["connect", "local_cluster", "start_cluster"]
