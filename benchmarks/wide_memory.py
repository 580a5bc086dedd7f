"""The sections of wide.py whose events are in memory."""

from functools import cache, partial
from itertools import product

import boost_histogram as bh
import numpy as np
import pandas as pd
import quapy
import scorequant
from common import extrapolated, row, settled
from mlquantify import representations as their_representations
from peers import peers_of
from scorequant import ratios as their_ratios

import dquant as dq

METHODS = [n for n in dq.mixture.__all__ if n not in ("Quantifier", "GKDEyML", "estimate")]


@cache
def drawn(n_events, n_classes=2, n_features=8, seed=0):
    fractions = np.arange(n_classes) + 2.0 if seed == 0 else np.ones(n_classes)
    events = dq.simulate(n_events, fractions / fractions.sum(), n_features=n_features, seed=seed)
    return events.features.values.astype(float), events.label.values


def fitted_peers(name, n_classes, known):
    return {label: peer.fit(*known) for label, peer in peers_of(name, n_classes).items()}


def methods():
    for n_classes, name in product((2, 10, 26), METHODS):
        known, new = drawn(3000, n_classes, seed=1), drawn(10**5, n_classes)[0]
        ours, peers = getattr(dq, name)(), peers_of(name, n_classes)
        title, read = f"{name}, {n_classes} classes", {"bare read": new.sum}
        fits = {label: partial(peer.fit, *known) for label, peer in peers.items()}
        row(f"{title}, fit", partial(ours.fit, *known), fits or {"bare read": known[0].sum})
        small = {label: settled(partial(peer.predict, new[:500])) for label, peer in peers.items()}
        row(f"{title}, predict 500", partial(ours.predict, new[:500]), small or read)
        large = {
            label: extrapolated(lambda n, peer=peer, new=new: peer.predict(new[:n]), len(new))
            for label, peer in peers.items()
        }
        taken = row(f"{title}, predict 1e5", partial(ours.predict, new), large or read)
        row(f"{title}, estimate 1e5", partial(ours.estimate, new), {"our predict": taken})


def boost(values, axes, weight=None, step=None):
    filled = [bh.Histogram(axis) for axis in axes]
    for first in range(0, len(values), step or len(values)):
        rows = slice(first, first + (step or len(values)))
        for column, each in enumerate(filled):
            each.fill(values[rows, column], weight=None if weight is None else weight[rows])
    return filled


def histograms_of(n_features):
    fitted = dq.HistogramRepresentation(60, bin_edges="auto").fit(*drawn(3000, 2, n_features, 1))
    return fitted, [bh.axis.Regular(60, edges[0][0], edges[0][-1]) for edges in fitted.edges_]


def shapes():
    """Histograms of 60 bins, on which the cost of taking events in shows most."""
    for n_features, n in product((1, 8, 200), (500, 10**5, 10**7)):
        n = min(n, 8 * 10**7 // n_features)
        X, (fitted, axes) = drawn(n, 2, n_features)[0], histograms_of(n_features)
        forms = {
            "float32": lambda X=X: X.astype("f4"),
            "float64": lambda X=X: X,
            "int32": lambda X=X: X.astype("i4"),
            "column-major": lambda X=X: np.asfortranarray(X),
            "pandas": lambda X=X: pd.DataFrame(X),
            "weights": lambda X=X: X,
        }
        for form, make in forms.items():
            given, weight = make(), 1 + X[:, 0] ** 2 if form == "weights" else None
            peer = partial(boost, np.asarray(given), axes, weight)
            beside = {"boost-histogram": min(settled(partial(peer, s)) for s in (None, 2**14))}
            row(f"{n:.0e} x {n_features}, {form}", partial(fitted.transform, given, weight), beside)
        drawn.cache_clear()
    X, known = drawn(10**7)[0].astype("f4"), drawn(3000, seed=1)
    one, eleven = (partial(m.fit(*known).predict, X) for m in (dq.HDx([60]), dq.HDx()))
    row("HDx, eleven bin counts, 1e7 events", eleven, {"one bin count": one})


def groups():
    known, X = drawn(3000, seed=1), drawn(5 * 10**6)[0]
    keys = {"sorted": np.arange(len(X)) // 500}
    keys["shuffled"] = np.random.default_rng(0).permutation(keys["sorted"])
    keys["shuffled text"] = np.array([f"sample {i}" for i in range(10**4)], object)[
        keys["shuffled"]
    ]
    for name in ("HDx", "HDy", "DyS", "GPACC", "EMQ", "KDEyML", "EDy", "AutoQuantifier"):
        ours = getattr(dq, name)().fit(*known)
        loops = {
            f"loop over {label}": 1000
            * settled(lambda p=peer: list(map(p.predict, np.split(X[:5000], 10))))
            for label, peer in fitted_peers(name, 2, known).items()
        }
        for order, key in keys.items():
            row(f"{name}, 10,000 groups of 500, {order}", partial(ours.predict, X, by=key), loops)


def representations():
    (known, y), X = drawn(3000, seed=1), drawn(10**5)[0]
    posteriors = dq.simulate(10**5, [0.4, 0.6]).posteriors.values.astype(float)
    kinds = {
        "HistogramRepresentation": {"bins": (10, 20), "range": (-4, 4)},
        "DistanceRepresentation": {},
        "KernelMeanRepresentation": {"kernel": "linear"},
        "PredictionRepresentation": {"method": "soft"},
        "KDERepresentation": {"bandwidth": 0.5},
    }
    for (name, options), n in product(kinds.items(), (500, 10**5)):
        values = posteriors if name.startswith("Prediction") else X
        reference = posteriors[:3000] if values is posteriors else known
        ours, theirs = (
            getattr(library, name)(**options).fit(reference, y)
            for library in (dq, their_representations)
        )
        # mlquantify's KDE has no descriptor of a sample, so the class densities are compared.
        work = (
            (lambda r, X: [c.score_samples(X) for c in r.class_representations_])
            if name.startswith("KDE")
            else (lambda r, X: r.transform(X))
        )
        peer = extrapolated(lambda n, w=work, t=theirs, v=values: w(t, v[:n]), n)
        row(f"{name}, {n:.0e}", partial(work, ours, values[:n]), {"mlquantify": peer})


def ratios():
    def scores(library, posteriors, priors, **options):
        found = library.ratios_from_posteriors(posteriors, priors, **options)
        return library.MixtureParameterization(priors).scores(found, **options)

    backends = [scorequant.ExecutionConfig(backend=name) for name in ("numpy", "jax")]
    for (n, k), dtype in product(
        ((500, 2), (10**5, 10), (10**5, 26), (4 * 10**6, 4)), ("f4", "f8")
    ):
        rng = np.random.default_rng(0)
        posteriors, priors = rng.dirichlet(np.ones(k), n).astype(dtype), np.full(k, 1 / k)
        found, weights = posteriors * k, rng.random(n).astype(dtype)
        for name, ours, theirs in (
            (
                "ratios and scores",
                *(partial(scores, m, posteriors, priors) for m in (dq, their_ratios)),
            ),
            (
                "closure",
                *(partial(m.ratio_closure_report, found, weights) for m in (dq, their_ratios)),
            ),
        ):
            peer = min(settled(partial(theirs, execution=backend)) for backend in backends)
            row(f"{name}, {n:.0e} x {k} {np.dtype(dtype)}", ours, {"scorequant": peer})


def evaluation():
    for name, n_classes in product(("GPACC", "EMQ", "KDEyML"), (2, 10)):
        known, pool = drawn(3000, n_classes, seed=1), drawn(5000, n_classes)
        peer = fitted_peers(name, n_classes, known)["QuaPy"]

        def theirs(n, peer=peer, pool=pool):
            protocol = quapy.protocol.UPP(quapy.data.LabelledCollection(*pool), 500, repeats=n)
            quapy.evaluation.evaluate(peer, protocol, "mae", aggr_speedup="force")

        ours = partial(dq.evaluate, getattr(dq, name)().fit(*known), *pool)
        row(f"{name}, {n_classes} classes", ours, {"QuaPy": extrapolated(theirs, 1000, 4)})


SECTIONS = methods, shapes, groups, representations, ratios, evaluation
