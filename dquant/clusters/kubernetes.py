"""A DaskCluster for the Dask Kubernetes operator, made for one run, behind TLS.

dask-kubernetes' own KubeCluster speaks only tcp://, and needs the dashboard in the Service.
"""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dquant.checks import optional_module
from dquant.clusters.config import (
    KEEP_FREED_BLOCKS,
    PRIVATE_HTTP_FLAGS,
    ClusterConfig,
    one_line,
)

PORT = 8786
KEYS = "/etc/dquant-tls"
USER = 10001  # As in cluster/kubernetes/Dockerfile.


@contextmanager
def kubernetes_client(config: ClusterConfig) -> Iterator[Any]:
    from distributed import Security
    from distributed.scheduler import NoValidWorkerError, NoWorkerError

    kr8s = optional_module("kr8s", "kubernetes")
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise OSError(
            "A cluster of kind kubernetes can be reached only from inside Kubernetes. Run this in "
            "a pod, as cluster/kubernetes/cronjob.yaml does."
        )
    security, name = Security.temporary(), f"dquant-{uuid.uuid4().hex[:8]}"
    late = (
        f"The pods of {name} did not come within {config.wait:g} s. Check that the operator runs "
        "and what `kubectl get events` says, or raise `wait` in the cluster's configuration."
    )
    with _explained(kr8s):
        api = kr8s.api()
        address = scheduler_address(name, api.namespace)
        dask_cluster = kr8s.objects.new_class("DaskCluster", "kubernetes.dask.org/v1", False)
        cluster = dask_cluster(manifest(config, name, address), namespace=api.namespace, api=api)
    try:
        with _explained(kr8s):
            cluster.create()
            secret = _secret(name, cluster.metadata.uid, security)
            kr8s.objects.Secret(secret, namespace=api.namespace, api=api).create()
        with _when_up(address, security, config.wait, late) as client:
            yield client
    except (NoWorkerError, NoValidWorkerError):
        raise OSError(late) from None
    finally:
        if "uid" in cluster.metadata:
            with _explained(kr8s), suppress(kr8s.NotFoundError):
                cluster.delete()


def scheduler_address(name: str, namespace: str) -> str:
    return f"tls://{name}-scheduler.{namespace}.svc:{PORT}"


def manifest(config: ClusterConfig, name: str, address: str) -> dict[str, Any]:
    """The DaskCluster. It has no probes: HTTP ones need an open port, and everything retries."""
    options = config.options
    scheduler = ["scheduler", "--port", str(PORT)]
    worker = ["worker", address, "--name", "$(DASK_WORKER_NAME)", "--memory-limit", "1.0"]
    worker += ["--nthreads", str(options.get("threads_per_worker", 1))]
    metadata: dict[str, Any] = {"name": name, "labels": {"app.kubernetes.io/name": "dquant"}}
    # If this pod is killed outright, Kubernetes removes the cluster when it removes the pod.
    if (pod := os.environ.get("DQUANT_POD_NAME")) and (uid := os.environ.get("DQUANT_POD_UID")):
        metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid}]
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": PORT, "targetPort": "tcp-comm"}],
    }
    return {
        "apiVersion": "kubernetes.dask.org/v1",
        "kind": "DaskCluster",
        "metadata": metadata,
        "spec": {
            "scheduler": {"spec": _pod(config, name, scheduler), "service": service},
            "worker": {"spec": _pod(config, name, worker), "replicas": options.get("n_workers", 2)},
        },
    }


def _pod(config: ClusterConfig, secret: str, arguments: list[str]) -> dict[str, Any]:
    role = arguments[0]
    tls = ["--protocol", "tls", "--tls-ca-file", f"{KEYS}/tls.crt"]
    tls += ["--tls-cert", f"{KEYS}/tls.crt", "--tls-key", f"{KEYS}/tls.key"]
    variables = {
        **KEEP_FREED_BLOCKS,
        "DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT": f"{config.wait}s",
    }
    container = {
        "name": role,
        "image": config.options["image"],
        "command": ["dask"],
        "args": [*arguments, "--host", "$(POD_IP)", *tls, *PRIVATE_HTTP_FLAGS],
        "ports": [{"name": "tcp-comm", "containerPort": PORT}] if role == "scheduler" else [],
        "env": [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            *({"name": name, "value": str(value)} for name, value in variables.items()),
        ],
        "resources": config.options.get(f"{role}_resources", {}),
        "volumeMounts": [
            {"name": "dquant-tls", "mountPath": KEYS, "readOnly": True},
            {"name": "dquant-tmp", "mountPath": "/tmp"},
        ],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod = {
        "automountServiceAccountToken": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_merged(container, config.options.get("container", {}))],
        "volumes": [
            {"name": "dquant-tls", "secret": {"secretName": secret}},
            {"name": "dquant-tmp", "emptyDir": {}},
        ],
    }
    return _merged(pod, config.options.get("pod", {}))


def _merged(ours: Any, theirs: Any) -> Any:
    """Mappings merge and lists join, so that adding a volume does not drop the one with the key."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
    return ours + theirs if isinstance(ours, list) and isinstance(theirs, list) else theirs


def _secret(name: str, cluster_uid: str, security: Any) -> dict[str, Any]:
    owner = {"apiVersion": "kubernetes.dask.org/v1", "kind": "DaskCluster", "name": name}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": name, "ownerReferences": [{**owner, "uid": cluster_uid}]},
        "stringData": {"tls.crt": security.tls_worker_cert, "tls.key": security.tls_worker_key},
    }


def _when_up(address: str, security: Any, wait: float, late: str) -> Any:
    from distributed import Client

    deadline = time.monotonic() + wait
    while time.monotonic() < deadline:
        # Dask retries a closed port, but not a name that the operator has yet to create.
        with suppress(OSError):
            return Client(address, security=security, timeout=min(wait, 30))
        time.sleep(1)
    raise OSError(late)


@contextmanager
def _explained(kr8s: Any) -> Iterator[None]:
    import httpx

    try:
        yield
    except (kr8s.ServerError, kr8s.APITimeoutError, httpx.HTTPError, ValueError) as error:
        raise OSError(
            "A request to Kubernetes failed. Check that the Dask operator is installed and that "
            f"this pod has the service account of cluster/kubernetes/rbac.yaml: {one_line(error)}"
        ) from None
