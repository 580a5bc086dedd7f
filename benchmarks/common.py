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


def settled(function, budget=0.25):
    """The best time of as many runs as fit the budget. One that is slower runs twice at most."""
    times = [seconds(function, 1)]
    while times[0] < 2 and (len(times) < 2 or (sum(times[1:]) < budget and len(times) < 100)):
        times.append(seconds(function, 1))
    return min(times)


def extrapolated(function, n, start=500, most=np.inf):
    """The time of `function(n)`. If n is slow or above `most`, from a line through two sizes."""
    points = [(size := min(start, n), settled(lambda: function(size)))]
    while size < min(n, most) and (len(points) < 2 or points[-1][1] < 0.2):
        size = min(size * (2 if points[-1][1] > 0.2 else 8), n, most)
        points.append((size, settled(lambda size=size: function(size))))
    if size == n:
        return points[-1][1]
    (small, quick), (large, slow) = points[-2:]
    return slow + (n - large) * max(slow - quick, 0) / (large - small)


def row(work, ours, beside, peak=None, repeats=None):
    """`beside` maps names to functions, or to seconds. MB is what the work adds to the process."""
    Path("/proc/self/clear_refs").write_text("5")
    before, taken = peak_megabytes(), seconds(ours, repeats) if repeats else settled(ours)
    added = peak() if peak else peak_megabytes() - before
    times = {name: settled(each) if callable(each) else each for name, each in beside.items()}
    name = min(times, key=times.get)
    print(
        f"| {work} | {taken:.3g} s | {name} {times[name]:.3g} s | {times[name] / taken:.3g} "
        f"| {added} |",
        flush=True,
    )
    return taken
