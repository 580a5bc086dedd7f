"""Workers as SLURM or HTCondor jobs, through dask-jobqueue, behind TLS."""

import logging
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dquant.checks import optional_module
from dquant.clusters.config import (
    KEEP_FREED_BLOCKS,
    PRIVATE_HTTP,
    PRIVATE_HTTP_FLAGS,
    ClusterConfig,
    one_line,
)

IDLE_SECONDS = 60  # Dask's own 3 would send workers back to the queue between two passes.
REFUSED_SECONDS = 2  # How long work waits while the queue has refused every job.

_CLASSES = {"slurm": "SLURMCluster", "htcondor": "HTCondorCluster"}


@contextmanager
def batch_client(config: ClusterConfig) -> Iterator[Any]:
    from distributed import Client
    from distributed.scheduler import NoValidWorkerError, NoWorkerError

    optional_module("cryptography", "jobqueue")
    cluster_class = getattr(optional_module("dask_jobqueue", "jobqueue"), _CLASSES[config.kind])
    if not shutil.which(submit := cluster_class.job_cls.submit_command):
        raise FileNotFoundError(
            f"{submit} is not on the PATH. Run this on a machine that submits {config.kind} jobs."
        )
    options = _with_safe_defaults(config)
    submissions = _Submissions(config.wait)
    with _temporary_keys(options.pop("shared_temp_directory")) as security:
        try:
            cluster = cluster_class(
                job_cls=submissions.watch(cluster_class.job_cls), security=security, **options
            )
        except (ValueError, RuntimeError, KeyError) as error:
            raise ValueError(
                f"Cannot start the {config.kind} cluster. Correct its options: {one_line(error)}"
            ) from None
        with _without_timeout_logs(), cluster, Client(cluster) as client:
            submissions.report_to(cluster.scheduler)
            cluster.adapt(interval="1s", wait_count=IDLE_SECONDS, **config.adapt)
            try:
                yield client
            except (NoWorkerError, NoValidWorkerError):
                raise OSError(submissions.why_no_worker()) from None


def _with_safe_defaults(config: ClusterConfig) -> dict[str, Any]:
    import dask

    def given(name: str) -> Any:
        """A site may have set the option in Dask's configuration, and that must not be lost."""
        site = dask.config.get(f"jobqueue.{config.kind}.{name}", None)
        return config.options.get(name, site)

    malloc = [f"export {name}={value}" for name, value in KEEP_FREED_BLOCKS.items()]
    logs = given("log_directory")
    return {
        **config.options,
        # The kernels release the GIL, and Dask notices a lost job only if it held one worker.
        "processes": given("processes") or 1,
        "log_directory": logs and str(_expanded(logs)),
        "shared_temp_directory": _expanded(given("shared_temp_directory") or "~"),
        "job_script_prologue": [*malloc, *(given("job_script_prologue") or ())],
        "worker_extra_args": [*PRIVATE_HTTP_FLAGS, *(given("worker_extra_args") or ())],
        "scheduler_options": {
            "dashboard_address": PRIVATE_HTTP,
            **(given("scheduler_options") or {}),
        },
    }


def _expanded(path: str) -> Path:
    return Path(os.path.expandvars(path)).expanduser().absolute()


@contextmanager
def _temporary_keys(parent: Path) -> Iterator[Any]:
    """dask-jobqueue would write them to the current folder, and remove them only when collected."""
    from distributed import Security

    # dask-jobqueue puts the paths into a shell command without quotes.
    if not parent.is_dir() or shlex.quote(str(parent)) != str(parent):
        raise ValueError(
            f"Cannot keep the TLS key in {str(parent)!r}. Set options.shared_temp_directory to a "
            "folder that exists, that the jobs see too, and whose path needs no quotes in a shell."
        )
    made = Security.temporary()
    with TemporaryDirectory(prefix=".dquant-tls-", dir=parent) as folder:
        cert, key = Path(folder, "cert.pem"), Path(folder, "key.pem")
        for path, text in ((cert, made.tls_worker_cert), (key, made.tls_worker_key)):
            path.touch(0o600)
            path.write_text(text)
        files = {
            f"tls_{role}_{path.stem}": str(path)
            for role in ("client", "scheduler", "worker")
            for path in (cert, key)
        }
        yield Security(require_encryption=True, tls_ca_file=str(cert), **files)


class _Submissions:
    """Dask only logs a refused job, and would wait for its worker for ever."""

    def __init__(self, wait: float) -> None:
        self.wait = wait
        self.accepted = False
        self.refusal = ""

    def report_to(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        scheduler.no_workers_timeout = self.wait

    def watch(self, job_class: Any) -> type:
        from distributed.deploy.spec import ProcessInterface

        record = self._record

        async def start(job: Any) -> None:
            try:
                await job_class.start(job)
            except (OSError, RuntimeError, ValueError) as error:
                record(one_line(str(error).rpartition("stderr:")[2]) or one_line(error))
                await ProcessInterface.start(job)  # Or Dask would submit it again every second.
            else:
                record("")

        return type(job_class.__name__, (job_class,), {"start": start})

    def why_no_worker(self) -> str:
        if self.refusal and not self.accepted:
            return f"The queue refused every job. Correct the cluster's options: {self.refusal}"
        return (
            f"No worker came for {self.wait:g} s. If the queue is that long, raise `wait` in the "
            "cluster's configuration; if not, read the jobs' logs in options.log_directory."
        )

    def _record(self, refusal: str) -> None:
        if refusal and self.accepted and refusal != self.refusal:
            logging.getLogger(__name__).warning("The queue refused a job: %s", refusal)
        self.accepted |= not refusal
        self.refusal = refusal or self.refusal
        self.scheduler.no_workers_timeout = self.wait if self.accepted else REFUSED_SECONDS


@contextmanager
def _without_timeout_logs() -> Iterator[None]:
    """The scheduler logs a line for each task that found no worker; one error says it all."""

    def keep(record: logging.LogRecord) -> bool:
        return "marked as failed because it timed out" not in str(record.msg)

    logger = logging.getLogger("distributed.scheduler")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
