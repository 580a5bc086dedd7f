"""How often 95% intervals hold the truth, when both samples are drawn again in every trial.

The population is a fixed pool of simulated events. A sample is then a count for each of them, so
one of a thousand times the reference costs no more than a small one; that needs the internal sums.
Usage: python benchmarks/interval_coverage.py [TRIALS [METHOD ...]]
"""

import os
import sys
from functools import cache
from itertools import product
from multiprocessing import get_context

import common  # noqa: F401
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

import dquant as dq
from dquant.events.groups import Groups
from dquant.mixture.passes import most_likely
from dquant.mixture.result import Answers
from dquant.mixture.solution import Matched
from dquant.representations.likelihood import normalised

METHODS = sys.argv[2:] or [
    "HDx",
    "GHDx",
    "EDx",
    "MMD_RKHS",
    "HDy",
    "DyS",
    "GHDy",
    "KDEyML",
    "KDEyHD",
    "KDEyCS",
    "EDy",
    "GACC",
    "GPACC",
    "FM",
    "EMQ",
    "TemplateFit",
    "AutoQuantifier",
]
POOL, REFERENCE, RATIOS = 4000, 400, (0.1, 1, 30, 1000)  # The first two are for each class.
TRUTHS = {
    2: {"interior": [0.3, 0.7], "near zero": [0.002, 0.998]},
    5: {"interior": [0.15, 0.15, 0.2, 0.2, 0.3], "near zero": [0.002, 0.198, 0.2, 0.3, 0.3]},
}


@cache
def population(n_classes):
    pools = [
        dq.simulate(POOL, row, n_features=4, seed=k) for k, row in enumerate(np.eye(n_classes))
    ]
    return [
        np.concatenate([p[name].values for p in pools])
        for name in ("features", "posteriors", "label")
    ]


def draw(rng, X, y, fractions, size, signed):
    """Counts of each event with weight 1 and with weight -1. Negative weights favour large x0."""
    negative = (0.05 + 0.2 / (1 + np.exp(-X[:, 0]))) * signed
    chance = np.asarray(fractions)[y] / (1 - 2 * negative)
    counts = rng.multinomial(size, chance / chance.sum())
    minus = rng.binomial(counts, negative)
    return counts - minus, minus


def estimate(quantifier, values, net, gross):
    """`estimate` for samples given as sums of the weights, and of their squares, on the pool."""
    fitted, weights = quantifier.representation_, np.vstack([net, gross]).astype(float)
    counts = {"n_events": gross.sum(axis=1), "n_omitted": 0 * gross.sum(axis=1)}
    if signed := (net != gross).any():
        counts.update(weight=net.sum(axis=1) * 1.0, weight_squared=gross.sum(axis=1) * 1.0)

    def tally(sums):
        totals = zip(("total", "total_squared")[: 1 + signed], np.split(sums, 2), strict=False)
        return dq.Tally(
            {**counts, **dict(totals)},
            pd.RangeIndex(len(net), name="sample"),
            quantifier.fingerprint_,
        )

    if fitted._mergeable:
        extended = fitted._with_products() if signed else None
        sums = (extended or fitted)._sums(values, weights, Groups())[:, 0]
        if extended:
            counts["products"] = sums[len(net) :, fitted.n_sums_ :]
        return quantifier.solve(tally(sums[:, : fitted.n_sums_]))
    densities = normalised(fitted.densities(values))
    solved = [most_likely(densities[w != 0], w[w != 0]) for w in net]

    def sums_at(points):
        pairs = zip(weights, [*points, *points], strict=True)
        return tally(np.array([w[w != 0] @ fitted._scores(densities[w != 0], p) for w, p in pairs]))

    matched = Matched(
        dq.Tally(counts, pd.RangeIndex(len(net), name="sample")),
        *map(np.array, zip(*solved, strict=True)),
        sums_at,
    )
    answers = Answers()
    answers.add(matched.counts, quantifier._matcher.full_estimates(matched, 1.959964))
    return fitted(quantifier).result(answers)


def trial(n_classes, kind, seed):
    rng, (X, posteriors, y) = np.random.default_rng(seed), population(n_classes)
    signed, size = kind == "signed", REFERENCE * n_classes
    plus, minus = draw(rng, X, y, np.ones(n_classes), size, signed)
    rows = np.repeat(np.tile(np.arange(len(y)), 2), np.append(plus, minus))
    weight = np.repeat([1.0, -1.0], [plus.sum(), minus.sum()]) if signed else None
    if kind == "forest":  # Cross-fitted once, and shared by the methods.
        forest = RandomForestClassifier(10, min_samples_leaf=3)
        posteriors = dq.PCC(forest).fit(X[rows], y[rows])._frontend.scorer.score(X)
    cells = list(product(TRUTHS[n_classes], RATIOS))
    plus, minus = np.swapaxes(
        [draw(rng, X, y, TRUTHS[n_classes][t], int(r * size), signed) for t, r in cells], 0, 1
    )
    records = []
    for name in METHODS:
        scored = hasattr(getattr(dq, name)(), "aggregate")
        if kind == "forest" and not scored:
            continue
        values, given = (posteriors, ["precomputed"]) if scored else (X, [])
        quantifier = getattr(dq, name)(*given).fit(values[rows], y[rows], weight)
        result = estimate(quantifier, values, plus - minus, plus + minus)
        lower, upper, status = result.lower.values, result.upper.values, result.status.values
        for i, (where, ratio) in enumerate(cells):
            truth = TRUTHS[n_classes][where]
            held = (lower[i] <= truth) & (truth <= upper[i])
            covered = held.mean() if where == "interior" else float(held[0])
            records.append((name, n_classes, kind, where, ratio, covered, status[i] == "poor_fit"))
    return records


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 1000
    work = list(product(TRUTHS, ("plain", "signed", "forest"), range(trials)))
    os.environ.update(OPENBLAS_NUM_THREADS="1", DASK_SCHEDULER="synchronous")
    with get_context("spawn").Pool() as pool:
        found = pool.starmap(trial, work, chunksize=1)
    columns = ["method", "classes", "kind", "where", "ratio", "covered", "poor_fit"]
    table = pd.DataFrame([record for records in found for record in records], columns=columns)
    cells = 100 * table.groupby(columns[:5], sort=False)[columns[5:]].mean()
    print(
        cells["covered"]
        .groupby(["method", "where"], sort=False)
        .agg(["min", "mean", "max"])
        .unstack()
        .round(1)
    )
    print(cells["poor_fit"].groupby("method", sort=False).agg(["mean", "max"]).round(2))
    print(cells["covered"].groupby(["where", "classes", "kind", "ratio"]).mean().unstack().round(1))
    print(
        cells["covered"].nsmallest(10).round(1), cells["poor_fit"].nlargest(10).round(1), sep="\n"
    )
