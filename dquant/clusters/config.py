"""The YAML file that describes a cluster, and the settings that every kind of cluster shares."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dquant.checks import check_choice, check_integer, check_positive, listing

# Dask has glibc give every freed block back to the system, and then pays page faults for the next.
KEEP_FREED_BLOCKS = {"MALLOC_MMAP_THRESHOLD_": 2**25, "MALLOC_TRIM_THRESHOLD_": 2**27}
# Schedulers and workers serve plain HTTP even with their dashboards off, on every interface.
PRIVATE_HTTP = "127.0.0.1:0"
PRIVATE_HTTP_FLAGS = ["--no-dashboard", "--dashboard-address", PRIVATE_HTTP]

# Options are listed, so that none can name code to import or turn TLS off.
_BATCH = {
    "cores": int,
    "memory": str,
    "processes": int,
    "interface": str,
    "python": str,
    "job_name": str,
    "death_timeout": int,
    "log_directory": str,
    "local_directory": str,
    "shared_temp_directory": str,
    "job_script_prologue": list,
    "job_directives_skip": list,
    "worker_extra_args": list,
    "scheduler_options": {
        "host": str,
        "port": int,
        "interface": str,
        "contact_address": str,
        "dashboard_address": str,
    },
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "local": {
        "n_workers": int,
        "threads_per_worker": int,
        "processes": bool,
        "memory_limit": str,
        "local_directory": str,
        "dashboard_address": str,
    },
    "slurm": {
        **_BATCH,
        **dict.fromkeys(("queue", "account", "walltime", "job_mem"), str),
        "job_cpu": int,
        "job_extra_directives": list,
    },
    "htcondor": {
        **_BATCH,
        "disk": str,
        "job_extra_directives": dict,
        "submit_command_extra": list,
        "cancel_command_extra": list,
    },
    "kubernetes": {
        "image": str,
        "n_workers": int,
        "threads_per_worker": int,
        **dict.fromkeys(("worker_resources", "scheduler_resources", "pod", "container"), dict),
    },
}
_FORMS = {
    str: "text in quotes",
    bool: "true or false",
    list: "a list of texts in quotes",
    dict: "a mapping of names to values",
}


@dataclass(frozen=True)
class ClusterConfig:
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict)
    adapt: Mapping[str, int] = field(default_factory=dict)
    wait: float = 3600.0  # Seconds for which work may find no worker.


def read_config(config: str | os.PathLike[str]) -> ClusterConfig:
    """What "local" or the path of a YAML file stands for."""
    import yaml

    if config == "local":
        return ClusterConfig("local")
    try:
        return _checked(yaml.safe_load(Path(config).expanduser().read_bytes()))
    except OSError as error:
        fault = f"{error.strerror}. Give 'local' or the path of a file such as cluster/slurm.yaml."
    except yaml.YAMLError as error:
        fault = f"It is not plain YAML. Correct this: {one_line(error)}"
    except ValueError as error:
        fault = str(error)
    raise ValueError(f"Cannot use the cluster configuration {os.fspath(config)!r}: {fault}")


def one_line(message: object) -> str:
    return " ".join(str(message).split())


def _checked(document: Any) -> ClusterConfig:
    from dask.utils import parse_bytes, parse_timedelta

    if not isinstance(document, dict) or "kind" not in document:
        raise ValueError(f"It names no kind. Add a line `kind:` with one of {listing(_OPTIONS)}.")
    kind = document["kind"]
    check_choice("kind", kind, _OPTIONS)
    bounds = {"minimum": object, "maximum": int}
    _check("", document, {"kind": str, "options": _OPTIONS[kind], "adapt": bounds, "wait": str})
    options, adapt = document.get("options", {}), document.get("adapt", {})
    for name in options.keys() & {"memory", "memory_limit", "disk"}:
        _parsed(name, options[name], parse_bytes, "a size such as '4GiB'")
    if any(flag.lstrip().startswith("--preload") for flag in options.get("worker_extra_args", ())):
        raise ValueError("It may name no code to import. Remove --preload from worker_extra_args.")
    if kind == "kubernetes":
        if "image" not in options:
            raise ValueError("It names no image. Set options.image to one that holds dquant.")
        if adapt:
            raise ValueError(
                "The operator's autoscaler cannot reach a scheduler behind TLS. Remove adapt, and "
                "set options.n_workers."
            )
    elif adapt or kind != "local":
        if "maximum" not in adapt:
            raise ValueError("It sets no limit on workers. Add a line like `adapt: {maximum: 10}`.")
        minimum = check_integer("adapt.minimum", adapt.get("minimum", 0), 0)
        check_integer("adapt.maximum", adapt["maximum"], minimum)
    wait = document.get("wait", ClusterConfig.wait)
    seconds = _parsed("wait", wait, parse_timedelta, "a duration such as '30m' or '2h'")
    return ClusterConfig(kind, options, adapt, seconds)


def _parsed(name: str, value: Any, parse: Callable[[Any], Any], form: str) -> float:
    try:
        return check_positive(name, parse(value))
    except (ValueError, LookupError):
        raise ValueError(f"{name} must be {form}; received {value!r}.") from None


def _check(name: str, value: Any, form: Any) -> None:
    """`form` is a type, or a mapping of the allowed keys to their forms."""
    if isinstance(form, dict):
        _check(name, value, dict)
        if unknown := [key for key in value if key not in form]:
            raise ValueError(
                f"{name or 'The file'} has the unknown {listing(unknown)}. Choose from "
                f"{listing(form, len(form))}."
            )
        for key, item in value.items():
            _check(f"{name}.{key}".lstrip("."), item, form[key])
    elif form is int:
        check_integer(name, value, 1)
    # This also catches a bare 1:00:00, which YAML reads as 3600 and SLURM as so many minutes.
    elif not isinstance(value, form) or (
        form is list and not all(isinstance(item, str) for item in value)
    ):
        raise ValueError(f"{name} must be {_FORMS[form]}; received {value!r}.")
