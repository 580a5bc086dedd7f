"""One sample's fit, and how far each entry of a view lies from it."""

from typing import Any

import numpy as np

from dquant.events.tally import Tally
from dquant.matching.losses import Floats
from dquant.mixture.quantifier import Quantifier, fitted
from dquant.plots.selection import one_group
from dquant.plots.views import View
from dquant.representations.reference import N_FOLDS
from dquant.uncertainty.model import Sample


class Fit:
    """The `result` for one group of a tally, with the error model's account of it."""

    def __init__(self, quantifier: Quantifier, tally: Tally, group: Any, level: float = 0.95):
        own = fitted(quantifier)
        own.require_tally()
        if not isinstance(tally, Tally):
            raise TypeError(
                f"Plots take a Tally; received {type(tally).__name__}. "
                "Pass quantifier.tally(events)."
            )
        if not own.matcher.loss.adjusts:
            raise ValueError(f"{own.name} counts, and fits no mixture. Use an adjusting method.")
        self.tally, which = one_group(tally, group)
        self.name = f"{own.name}, {which}" if which else own.name
        self.result = quantifier.solve(self.tally, level=level)
        own.require_answer(self.result["status"].item())
        self.poor = self.result["status"].item() == "poor_fit"
        self.fractions = self.result["fraction"].values
        self.model = model = own.matcher.error_model
        point = model.influences.points(
            self.fractions[None], self.result["n_effective"].values[None]
        )
        [(_, influence)] = model.influences.at(point)
        self.sample = Sample(model, influence, self.tally, self.fractions[None])

    def interval(self, z: float) -> tuple[Floats, Floats]:
        """Each class's `lower` and `upper`, at any number of standard errors."""
        lower, upper = self.sample.interval(z, with_reference=True)
        return np.minimum(lower[0], self.fractions), np.maximum(upper[0], self.fractions)

    def errors_and_pulls(self, view: View) -> tuple[Floats, Floats]:
        """The sample's own standard error in each entry, and the pull; NaN where there is none.

        Residuals are from the unbiased companion estimate. It is a mean over events, so an
        event's part in a residual is its entry less what it moves the fitted mixture by, and the
        variance of that, in both samples, allows for the freedom that the fit has used.
        """
        rows, sample, influence = self.model.rows, self.sample, self.sample.influence
        # Variances are taken at the estimate, which is the less noisy, unless it is plainly biased.
        mixture = self.fractions.clip(*sample.interval(2.0, with_reference=True))[0]
        size = sample.sizes[0]
        templates, data = view.of(rows.representation.class_tally_), view.of(self.tally)[0]
        expected, residual = mixture @ templates, data - sample.unbiased[0] @ templates
        entries = rows.project([view.matrix] * N_FOLDS)
        # The reference is measured fold by fold, but the sample along the folds' mean directions.
        moves = rows.project([influence.matrix] * N_FOLDS)
        own, left = (
            entries - templates[rows.codes] - deviations @ templates
            for deviations in (moves - rows.class_means(moves)[rows.codes], influence.deviations)
        )
        mass = sample.masses.get(0, mixture[rows.codes] * rows.mass) / size
        leverage = mixture[rows.codes] ** 2 * rows.leverage
        scatter, variance = mass @ (entries - expected) ** 2, mass @ own**2 + leverage @ left**2
        if view.shares:
            # Sparse bins need more: for events that the kept rows miss, for a reference that fell
            # short and so understates its variance, and for one event where none is expected.
            one = np.where(entries.any(axis=0), np.abs(entries).max(axis=0), 1)
            missed = np.maximum(templates - 2 * rows.class_means(entries), 0)
            variance += one * ((mixture / size + mixture**2 / rows.sizes) @ missed + one / size**2)
            grain = one * (mixture**2 @ (1 / rows.sizes))
            per_event = (leverage @ left**2 + grain**2) / (np.abs(expected) + grain)
            variance += np.maximum(residual, 0) * per_event
            scatter = np.abs(data) * (scatter + (one / size) ** 2) / (np.abs(expected) + one / size)
        # Rounding alone moves an entry that is constant, or that the fit must reproduce.
        free = (variance > 1e-12 * scatter + 1e-24 * data**2) & (self.model.probes.freedom > 0)
        if view.shares:
            free &= (data != 0) | (expected != 0)
        return np.sqrt(scatter), residual / np.sqrt(np.where(free, variance, np.nan))
