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
FORMS = {  # Each gives events and their weights.
    "float32": lambda X: (X.astype("f4"), None),
    "float64": lambda X: (X, None),
    "int32": lambda X: (X.astype("i4"), None),
    "column-major": lambda X: (np.asfortranarray(X), None),
    "pandas": lambda X: (pd.DataFrame(X), None),
    "weights": lambda X: (X, 1 + X[:, 0] ** 2),
}
REPRESENTATIONS = {  # Each one's options, and the variable that it takes.
    "HistogramRepresentation": ({"bins": (10, 20), "range": (-4, 4)}, "features"),
    "DistanceRepresentation": ({}, "features"),
    "KernelMeanRepresentation": ({"kernel": "linear"}, "features"),
    "PredictionRepresentation": ({"method": "soft"}, "posteriors"),
    "KDERepresentation": ({"bandwidth": 0.5}, "features"),
}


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
        large = predictions(peers, new) or read
        taken = row(f"{title}, predict 1e5", partial(ours.predict, new), large)
        row(f"{title}, estimate 1e5", partial(ours.estimate, new), {"our predict": taken})


def predictions(peers, X, n_events=None):
    """The seconds that each peer takes for these events, or for `n_events` like them."""
    return {
        label: extrapolated(lambda n, p=peer: p.predict(X[:n]), n_events or len(X), most=len(X))
        for label, peer in peers.items()
    }


def method_inputs():
    """`predict` on 1e5 events of two classes. No peer takes weights, so they get none."""
    for name, n_features in product(METHODS, (1, 8, 200)):
        known, X = drawn(3000, 2, n_features, 1), drawn(10**5, 2, n_features)[0]
        ours, peers = getattr(dq, name)().fit(*known), fitted_peers(name, 2, known)
        times = predictions(peers, X) or {"bare read": settled(X.sum)}
        for form in FORMS if n_features == 8 else ["float64"]:
            given, weight = FORMS[form](X)
            quick = min(times.values()) < 0.1  # A slower peer's time does not depend on the form.
            beside = predictions(peers, np.asarray(given)) if peers and quick else times
            row(f"{name}, 1e5 x {n_features}, {form}", partial(ours.predict, given, weight), beside)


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
        for form, make in FORMS.items():
            given, weight = make(X)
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


def representation_pair(name, n_events):
    """Our work on some events, and the seconds that mlquantify takes for so many."""
    options, variable = REPRESENTATIONS[name]
    events = dq.simulate(min(n_events, 10**5) + 3000, [0.4, 0.6]).compute()
    values, y = events[variable].values.astype(float), events.label.values[:3000]
    ours = getattr(dq, name)(**options).fit(events[variable][:3000].astype(float), y)
    theirs = getattr(their_representations, name)(**options).fit(values[:3000], y)

    def work(fitted, X):
        if name != "KDERepresentation":
            return fitted.transform(X)
        # mlquantify's KDE has no descriptor of a sample, so the class densities are compared.
        return [np.asarray(each.score_samples(X)) for each in fitted.class_representations_]

    peer = extrapolated(lambda n: work(theirs, values[-n:]), n_events, most=10**5)
    return partial(work, ours), peer


def representations():
    for (name, (_, variable)), n in product(REPRESENTATIONS.items(), (500, 10**5)):
        ours, peer = representation_pair(name, n)
        values = dq.simulate(n, [0.4, 0.6])[variable].values.astype(float)
        row(f"{name}, {n:.0e}", partial(ours, values), {"mlquantify": peer})


def ratio_works(posteriors):
    """Our functions of posteriors, each with the seconds that scorequant takes on these."""
    n, k = posteriors.shape
    priors, weights = np.full(k, 1 / k), np.random.default_rng(0).random(n).astype(posteriors.dtype)

    def scores(library, posteriors, **options):
        found = library.ratios_from_posteriors(posteriors, priors, **options)
        return library.MixtureParameterization(priors).scores(found, **options)

    def closure(library, ratios, **options):
        return library.ratio_closure_report(ratios, weights, **options)

    backends = [scorequant.ExecutionConfig(backend=name) for name in ("numpy", "jax")]
    return {
        name: (
            partial(work, dq),
            min(settled(partial(work, their_ratios, posteriors, execution=b)) for b in backends),
        )
        for name, work in (("ratios and scores", scores), ("closure", closure))
    }


def ratios():
    for (n, k), dtype in product(
        ((500, 2), (10**5, 10), (10**5, 26), (4 * 10**6, 4)), ("float32", "float64")
    ):
        posteriors = np.random.default_rng(0).dirichlet(np.ones(k), n).astype(dtype)
        for name, (work, peer) in ratio_works(posteriors).items():
            row(f"{name}, {n:.0e} x {k} {dtype}", partial(work, posteriors), {"scorequant": peer})


def evaluation():
    for name, n_classes in product(("GPACC", "EMQ", "KDEyML"), (2, 10)):
        known, pool = drawn(3000, n_classes, seed=1), drawn(5000, n_classes)
        peer = fitted_peers(name, n_classes, known)["QuaPy"]

        def theirs(n, peer=peer, pool=pool):
            protocol = quapy.protocol.UPP(quapy.data.LabelledCollection(*pool), 500, repeats=n)
            quapy.evaluation.evaluate(peer, protocol, "mae", aggr_speedup="force")

        ours = partial(dq.evaluate, getattr(dq, name)().fit(*known), *pool)
        row(f"{name}, {n_classes} classes", ours, {"QuaPy": extrapolated(theirs, 1000, 4)})


SECTIONS = methods, method_inputs, shapes, groups, representations, ratios, evaluation
