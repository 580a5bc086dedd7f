"""The ratio algebra against both of scorequant's backends."""

from functools import partial

import numpy as np
import scorequant
from common import compare
from scorequant import ratios as peer

import dquant as dq

BACKENDS = {name: scorequant.ExecutionConfig(backend=name) for name in ("numpy", "jax")}


def scores(library, posteriors, priors, **options):
    ratios = library.ratios_from_posteriors(posteriors, priors, **options)
    return library.MixtureParameterization(priors).scores(ratios, **options)


for n, k, dtype in [
    (4e6, 4, "f8"),
    (4e6, 4, "f4"),
    (4e6, 2, "f8"),
    (5e5, 26, "f8"),
    (1e3, 4, "f8"),
]:
    rng = np.random.default_rng(0)
    posteriors, priors = rng.dirichlet(np.ones(k), int(n)).astype(dtype), np.full(k, 1 / k)
    ratios, weights = posteriors * k, rng.random(int(n)).astype(dtype)
    work = {
        "ratios and scores": (lambda lib: partial(scores, lib, posteriors, priors), "3x"),  # noqa: B023
        "closure": (lambda lib: partial(lib.ratio_closure_report, ratios, weights), "1x"),  # noqa: B023
    }
    for name, (call, target) in work.items():
        peers = {label: partial(call(peer), execution=each) for label, each in BACKENDS.items()}
        compare(f"{name}, {n:.0e} x {k} {np.dtype(dtype)}", n, call(dq), peers, target)
