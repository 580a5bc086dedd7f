"""Timing and reporting, shared by the benchmarks."""

import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

warnings.simplefilter("ignore")  # The peers are talkative.


def seconds(function, repeats=5):
    """The best of several runs. The first, which compiles and fills caches, is never the best."""
    best = np.inf
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        best = min(best, time.perf_counter() - started)
    return best


def compare(work, n_events, ours, peers, target, repeats=5):
    """Print our rate beside each peer's. A peer given as (function, n) runs on fewer events."""
    rate = n_events / seconds(ours, repeats)
    rates = {}
    for name, peer in peers.items():
        function, n = peer if isinstance(peer, tuple) else (peer, n_events)
        rates[name] = n / seconds(function, min(repeats, 3))
    others = ", ".join(f"{name} {value:.3g}" for name, value in rates.items())
    ratio = rate / max(rates.values())
    print(f"{work}: {rate:.3g} events/s; {others}; {ratio:.1f}x (target {target})", flush=True)
    return list(rates.values())


def peak_megabytes():
    """The most memory that this process has held. Linux only."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def load(folder, name, min_rows=0):
    """Features and integer labels of a dataset, without the classes that have too few rows."""
    table = pd.read_csv(Path(folder) / f"{name}.csv.gz")
    table = table[table.groupby("label")["label"].transform("size") >= min_rows]
    return table.drop(columns="label").to_numpy(float), pd.factorize(table["label"], sort=True)[0]


def draw(y, n_samples, size, rng):
    """Rows of samples whose fractions are uniform on the simplex, and those fractions."""
    pools = [np.flatnonzero(y == k) for k in range(y.max() + 1)]
    counts = rng.multinomial(size, rng.dirichlet(np.ones(len(pools)), n_samples))
    rows = [np.concatenate(list(map(rng.choice, pools, each))) for each in counts]
    return np.array(rows), counts / size
