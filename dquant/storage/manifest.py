"""The record of a store's last commit, which lives in its root attributes."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from dquant.storage.location import Location

FORMAT_VERSION = 1
PREFIX = "dquant_"
METADATA = "zarr.json"
# Holds the lock and unfinished files. It is an empty group, so that zarr lists it without warning.
WORKSPACE = "_dquant"


@dataclass(frozen=True)
class Manifest:
    store_id: str
    variables: list[str]
    n_events: int = 0
    commit: str = ""  # Empty until the first write has finished.
    format_version: int = FORMAT_VERSION

    def attributes(self) -> dict[str, Any]:
        return {PREFIX + name: value for name, value in asdict(self).items()}


def parse_manifest(location: Location, attributes: Mapping[str, Any]) -> Manifest | None:
    """The manifest among these root attributes, or None if another program wrote the store."""
    version = attributes.get(f"{PREFIX}format_version")
    if version is not None and version > FORMAT_VERSION:
        raise ValueError(
            f"{location.name} has store format {version}, and this dquant reads formats up to "
            f"{FORMAT_VERSION}. Upgrade dquant."
        )
    # xarray copies the attributes into any store made from ours, but not the workspace.
    if version is None or location.get(f"{WORKSPACE}/{METADATA}") is None:
        return None
    return Manifest(**{field.name: attributes[PREFIX + field.name] for field in fields(Manifest)})


def read_manifest(location: Location) -> Manifest | None:
    document = json.loads(location.get(METADATA) or "{}")
    return parse_manifest(location, document.get("attributes", {}))


def user_attributes(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in attributes.items() if not str(key).startswith(PREFIX)}


def group_document(attributes: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    """A group's metadata with that of its arrays, so that one write changes all their shapes."""
    inline = {"kind": "inline", "must_understand": False, "metadata": arrays}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return json.dumps(group | {"consolidated_metadata": inline}, indent=1).encode()
