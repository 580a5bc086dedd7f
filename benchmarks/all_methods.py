"""All the classical methods over 1e8 stored events on two workers: bytes read and memory."""

import tempfile
import time
from pathlib import Path

import psutil
from common import peak_megabytes
from distributed import Client

import dquant as dq

NAMES = (
    "HDx HDy DyS GHDx GHDy KDEyML KDEyHD KDEyCS GKDEyML EDy EDx MMD_RKHS GACC GPACC FM CC PCC EMQ"
)


def bytes_read():
    return psutil.Process().io_counters().read_chars


if __name__ == "__main__":
    reference = dq.simulate(20_000, [1 / 3] * 3, seed=1).compute()
    quantifiers = {name: getattr(dq, name)().fit(reference) for name in NAMES.split()}
    with tempfile.TemporaryDirectory() as store:
        dq.write_events(dq.simulate(1e8, [0.1, 0.3, 0.6])[["features"]], store)
        size = sum(path.stat().st_size for path in Path(store).glob("features/c/*/*"))
        with dq.local_cluster(2) as cluster, Client(cluster) as client:
            dq.estimate(reference.chunk(event=2000), quantifiers)  # Imports read files too.
            before, started = sum(client.run(bytes_read).values()), time.perf_counter()
            result = dq.estimate(dq.open_events(store), quantifiers)
            print(f"{time.perf_counter() - started:.0f} s")
            print(f"read {(sum(client.run(bytes_read).values()) - before) / size:.2f} times")
            print(f"peak MB a worker: {list(client.run(peak_megabytes).values())}")
    print(result.fraction.to_pandas().round(4))
