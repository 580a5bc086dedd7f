"""Quantify a store on a cluster of this machine's cores.

Usage: python cluster/local.py REFERENCE.zarr EVENTS.zarr
"""

import sys

from distributed import Client

import dquant as dq

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    reference, events = map(dq.open_events, sys.argv[1:])
    with dq.local_cluster() as cluster, Client(cluster), dq.show_progress():
        print(f"Dashboard: {cluster.dashboard_link}", file=sys.stderr)
        result = dq.AutoQuantifier().fit(reference).estimate(events)
    print(result[["fraction", "lower", "upper", "status"]].to_pandas())
