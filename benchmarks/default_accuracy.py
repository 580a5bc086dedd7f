"""AutoQuantifier against KDEyML on real data, EMQ against a published table, and efficiency.

QuaPy's KDEyML takes a minute for each large sample. So its class densities are evaluated once on
the pool, and the same likelihood is maximised for each sample; one sample checks that shortcut.
Usage: python benchmarks/default_accuracy.py DATA_FOLDER [kdey | table | bound | rare | templates]
"""

import sys
from functools import partial
from itertools import product

import numpy as np
import quapy.method.aggregative as aggregative
from common import load, seconds
from iminuit import Minuit, cost
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import dquant as dq
from dquant.evaluation import absolute_error, draw_samples
from dquant.mixture.passes import most_likely

DATASETS = [
    "magic",
    "htru2",
    "dry_bean",
    "letter",
    "satellite",
    "shuttle",
    "wine_quality",
    "hipc_w2_1",
    "hipc_ftv_1",
]
# With large samples, the error is mostly the luck of the split, so small datasets get more splits.
SPLITS = dict.fromkeys(DATASETS, 12) | dict.fromkeys(("letter", "shuttle", *DATASETS[-2:]), 3)


def split(name, seed=1):
    X, y = load(sys.argv[1], name, min_rows=100)
    known, pool, y, pool_y = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    scaler = StandardScaler().fit(known)
    return (scaler.transform(known), y), (scaler.transform(pool), pool_y)


def kdey():
    errors = {}
    for name, seed in [(each, seed) for each in DATASETS for seed in range(SPLITS[each])]:
        known, pool = split(name, seed)
        peer = aggregative.KDEyML(LogisticRegression()).fit(*known)  # Its default classifier.
        scores = peer.classify(pool[0])
        densities = np.exp([kde.score_samples(scores) for kde in peer.mix_densities]).T + 1e-12
        ours = {"same classifier": LogisticRegression(), "defaults": None}
        ours = {label: dq.AutoQuantifier(model).fit(*known) for label, model in ours.items()}
        for size, n_samples in ((500, 200), (50_000, 20)):
            options = {"n_samples": n_samples, "sample_size": size}
            rows, true = zip(*draw_samples(pool[1], **options), strict=True)
            theirs = [
                most_likely(densities, np.bincount(r, minlength=len(scores)))[0] for r in rows
            ]
            if size == 500:
                assert np.abs(peer.predict(pool[0][rows[0]]) - theirs[0]).max() < 2e-3
            found = dq.evaluate(ours, *pool, **options).absolute_error.values.mean(axis=1)
            for label, error in zip(ours, found, strict=True):
                pair = error, absolute_error(true, theirs).mean()
                errors.setdefault(f"{label}, {size:,}", {}).setdefault(name, []).append(pair)
    print(*DATASETS)
    for label, pairs in errors.items():
        ratios = np.array([np.divide(*np.mean(own, axis=0)) for own in pairs.values()])
        print(f"{label}: {np.exp(np.log(ratios).mean()):.2f}", ratios.round(2))


def table():
    """The published protocol scores with one model that is refitted, not with cross-fitted ones."""
    published = {"dry_bean": 0.0043, "letter": 0.0054, "satellite": 0.0095, "wine_quality": 0.0764}
    settings = product(np.logspace(-3, 3, 7), (None, "balanced"))
    models = [LogisticRegression(C=C, class_weight=weighting) for C, weighting in settings]

    def error(model, known, pool, n_samples):
        emq = dq.EMQ(FrozenEstimator(clone(model).fit(*known)), calibration=None).fit(*known)
        return dq.evaluate(emq, *pool, n_samples=n_samples).absolute_error.values.mean()

    for name, figure in published.items():
        ratios = []
        for seed in range(SPLITS[name]):
            known, pool = split(name, seed)
            parts = train_test_split(*known, test_size=0.4, stratify=known[1], random_state=seed)
            best = min(models, key=lambda model: error(model, parts[::2], parts[1::2], 250))
            ratios.append(error(best, known, pool, 1000) / figure - 1)
        print(f"{name}: {np.mean(ratios):+.1%}, from {min(ratios):+.0%} to {max(ratios):+.0%}")


def bound():
    """Many groups give the spread. The Fisher information comes from the exact posteriors."""
    n_groups, size = 1000, 50_000
    known = dq.simulate(2e6, [0.5, 0.5], seed=1).compute()
    methods = {"given": dq.AutoQuantifier("precomputed"), "default": dq.AutoQuantifier()}
    methods = {label: method.fit(known) for label, method in methods.items()}
    ratios = known.posteriors.values
    for fraction in (0.5, 0.1, 0.01, 0.001):
        truth = [1 - fraction, fraction]
        least = (size * 2 * np.mean(np.diff(ratios)[:, 0] ** 2 / (ratios @ truth))) ** -0.5
        events = dq.simulate(n_groups * size, truth, seed=2)
        found = dq.estimate(events, methods, by=np.arange(n_groups * size) // size).fraction[..., 1]
        print(
            f"{fraction}: spread over the bound",
            dict(zip(methods, (found.std("group").values / least).round(3).tolist(), strict=True)),
        )


def rare():
    known = dq.simulate(2e7, [0.9, 0.1], n_features=2, seed=1)
    methods = {m.__name__: m("precomputed").fit(known) for m in (dq.AutoQuantifier, dq.TemplateFit)}
    result = dq.estimate(dq.simulate(1e9, [1 - 1e-4, 1e-4], n_features=2), methods)
    print(result.sel(component=1)[["fraction", "lower", "upper", "p_value"]].to_pandas())


def templates():
    rng, gaps = np.random.default_rng(0), []
    for trial in range(200):
        centres, truth = (
            np.array([0, 1.5, 3.0][: 2 + trial % 2]),
            rng.dirichlet([4] * (2 + trial % 2)),
        )
        y = np.repeat(np.arange(len(centres)), rng.choice([200, 2000]))
        X, new = (
            rng.normal(centres[k]).clip(-1.5, 4) for k in (y, rng.choice(len(truth), 3000, p=truth))
        )
        w = rng.gamma(3, size=len(y)) if trial % 4 > 1 else np.ones(len(y))
        ours = dq.TemplateFit(range=(-1.5, 4)).fit(X, y, w).estimate(new)
        edges = np.linspace(-1.5, 4, 11)
        sums = [
            [np.histogram(X[y == k], edges, weights=w[y == k] ** n)[0] for n in (1, 2)]
            for k in range(len(truth))
        ]
        fit = Minuit(
            cost.Template(np.histogram(new, edges)[0], edges, np.swapaxes(sums, 1, 2)),
            *3000 * truth,
        )
        fit.limits = (0, None)
        yields = np.array(fit.migrad().values)
        gaps.append(np.abs((ours.fraction - yields / yields.sum()) / ours.stderr).max())
    print(f"Gap to iminuit over stderr: median {np.median(gaps):.4f}, largest {max(gaps):.3f}")
    source, target = (load(sys.argv[1], name) for name in ("hipc_w2_1", "hipc_ftv_1"))
    for method in (dq.AutoQuantifier, dq.TemplateFit, dq.HDx):
        result = method().fit(*source).estimate(target[0])
        print(f"hipc, {method.__name__}: {result.status.item()}, misfit {result.misfit.item():.2f}")
    known, events = (
        dq.simulate(2e4, [1 / 3] * 3).compute(),
        dq.simulate(2e7, [0.2, 0.3, 0.5], seed=1).compute(),
    )
    for name in ("AutoQuantifier", "TemplateFit", "HDx", "KDEyML", "KDEyHD", "GPACC", "EMQ"):
        fitted = getattr(dq, name)().fit(known)
        plain = seconds(partial(fitted.predict, events), 2)
        ratio = seconds(partial(fitted.estimate, events), 1) / plain
        print(f"{name}: {2e7 / plain:.3g} events/s; a first estimate takes {ratio:.2f}x")


for part in (kdey, table, bound, rare, templates):
    if part.__name__ in sys.argv or len(sys.argv) == 2:
        part()
