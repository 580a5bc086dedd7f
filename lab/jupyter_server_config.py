"""What `make lab` adds to your own Jupyter configuration. Jupyter's token stays on."""

from pathlib import Path

import dask

from dquant.clusters.starting import NANNY_SETTINGS

c = get_config()  # noqa: F821

c.ServerApp.ip = "127.0.0.1"
c.ServerApp.root_dir = str(Path(__file__).parent.parent / "notebooks")
c.ServerApp.allow_root = True  # Containers often have no other user.

# The extension's own "+ NEW" would serve its dashboard on every interface. Its workers start after
# `local_cluster` has returned, so they need their allocator settings from here.
dask.config.set(
    {"labextension.factory.module": "dquant", "labextension.factory.class": "local_cluster"}
)
dask.config.set(NANNY_SETTINGS)
