"""Running fitted quantifiers on many samples from one pool."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import label_order
from dquant.engine.threads import map_in_threads
from dquant.evaluation.errors import absolute_error, kl_divergence, relative_error
from dquant.evaluation.protocols import draw_samples
from dquant.events.batch import Intake
from dquant.events.inputs import Events, as_reference
from dquant.events.schema import COMPONENT
from dquant.mixture.fitted import Fitted
from dquant.mixture.passes import most_likely
from dquant.mixture.quantifier import Quantifier, fitted
from dquant.representations.likelihood import LikelihoodRepresentation, normalised
from dquant.representations.summation import Summation
from dquant.representations.survey import Survey, survey_reference
from dquant.representations.tallying import tally_events

BATCH_VALUES = 2**23


def evaluate(
    quantifier: Quantifier | Mapping[Any, Quantifier],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    protocol: str = "uniform",
    n_samples: int = 1000,
    sample_size: int = 500,
    seed: int = 0,
) -> xr.Dataset:
    """Estimates and errors of a fitted quantifier on samples drawn from a labelled pool.

    The pool should be apart from the reference. It is held in memory and scored once. The result
    has `true` and `fraction` (sample, component), and `absolute_error`, `relative_error` and
    `kl_divergence` (sample); a sample with no answer has NaN. A mapping of quantifiers adds a
    `method` dimension, and all see the same samples. `draw_samples` documents the protocols.
    """
    if isinstance(quantifier, Mapping):
        options: Any = {
            "protocol": protocol,
            "n_samples": n_samples,
            "sample_size": sample_size,
            "seed": seed,
        }
        results = [evaluate(q, X, y, sample_weight, **options) for q in quantifier.values()]
        each = [name for name in results[0].data_vars if name != "true"]
        return xr.concat(
            results, "method", data_vars=each, compat="equals", join="exact"
        ).assign_coords(method=list(quantifier))
    own = fitted(quantifier)
    pool = _scored_pool(own, X, y, sample_weight)
    samples = draw_samples(
        pool.codes,
        protocol,
        n_samples=n_samples,
        sample_size=sample_size,
        sample_weight=pool.weight,
        seed=seed,
    )
    widest = max(sample_size * pool.values.shape[1], quantifier.representation_.n_sums_)
    true: list[NDArray[Any]] = []
    found = []
    for batch in _batches(samples, max(BATCH_VALUES // widest, 1)):
        rows, fractions = zip(*batch, strict=True)
        true += fractions
        found.append(_solve(own, pool.values, np.array(rows)))
    dims = ("sample", COMPONENT)
    result = xr.Dataset(
        {"true": (dims, np.array(true)), "fraction": (dims, np.vstack(found))},
        {COMPONENT: quantifier.classes_},
    )
    pair = result["true"], result["fraction"]
    return result.assign(
        absolute_error=absolute_error(*pair),
        relative_error=relative_error(*pair, sample_size),
        kl_divergence=kl_divergence(*pair, sample_size),
    )


def _scored_pool(quantifier: Fitted, X: Any, y: Any, sample_weight: Any) -> Survey:
    """The pool after all the work that is done for each event alone."""
    frontend, representation = quantifier.frontend, quantifier.matcher.representation
    events = as_reference(X, frontend.variable, y, sample_weight)
    intake = frontend.intake(events, quantifier.nan_policy)
    pool = survey_reference(
        events, quantifier.nan_policy, posteriors=intake.posteriors, keep_all=True, ordered=False
    )
    label_order(pool.classes, quantifier.classes, "The pool's classes")
    values: Any = frontend.transform(pool.values, intake)
    if isinstance(representation, LikelihoodRepresentation) and not quantifier.has_tally:
        parts = np.array_split(values, len(values) // 2048 + 1)
        values = normalised(np.vstack(list(map_in_threads(representation.densities, parts))))
    return replace(pool, values=values)


def _solve(quantifier: Fitted, values: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]:
    matcher = quantifier.matcher
    if quantifier.has_tally:
        keys = np.repeat(np.arange(len(rows)), rows.shape[1])
        events = Events.keyed("pool", values.take(rows.ravel(), axis=0), None, "sample", keys)
        summation = Summation(Intake.of(events, "raise"), None, matcher.representation)
        [tally] = tally_events([(summation, events)], "pool")
        return matcher.point_estimates(matcher.match(tally))["fraction"]

    def solve(sample: NDArray[np.intp]) -> NDArray[np.float64]:
        distinct, counts = np.unique(sample, return_counts=True)
        fractions, converged = most_likely(values[distinct], counts)
        return np.where(converged & ~matcher.confounded, fractions, np.nan)

    return np.array(list(map_in_threads(solve, list(rows))))


def _batches(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(items, size)):
        yield batch
