"""Models that say which scores a set of ratios should give."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from dquant.engine import ExecutionConfig
from dquant.ratios.maps import mixture_scores_from_ratios, scores_from_components
from dquant.ratios.operands import PerComponent, reference_index


@dataclass(frozen=True, eq=False)
class IntensityParameterization:
    """The intensity `sum_k coefficient_k phi_k(x)`, with every coefficient free."""

    coefficients: Any

    def __post_init__(self) -> None:
        _freeze(self, "coefficients", fractions=False)

    @property
    def n_components(self) -> int:
        return len(self.coefficients)

    def scores(self, ratios: Any, *, execution: ExecutionConfig | None = None) -> Any:
        """One score for each component; see `scores_from_components`."""
        return scores_from_components(ratios, self.coefficients, execution=execution)


@dataclass(frozen=True, eq=False)
class MixtureParameterization:
    """The density `sum_k fraction_k phi_k(x)`, in which one fraction is fixed by the others."""

    reference_fractions: Any
    _: KW_ONLY
    reference_component: int = -1

    def __post_init__(self) -> None:
        _freeze(self, "reference_fractions", fractions=True)
        reference_index(self.reference_component, self.n_components)

    @property
    def n_components(self) -> int:
        return len(self.reference_fractions)

    def scores(self, ratios: Any, *, execution: ExecutionConfig | None = None) -> Any:
        """One score for each component but the reference; see `mixture_scores_from_ratios`."""
        return mixture_scores_from_ratios(
            ratios,
            self.reference_fractions,
            reference_component=self.reference_component,
            execution=execution,
        )


def _freeze(model: Any, name: str, *, fractions: bool) -> None:
    """Check the field, and keep a copy that the caller's later changes cannot reach."""
    given = getattr(model, name)
    checked = PerComponent.of(given, name, fractions=fractions)
    # The dtype stays, because it sets how closely fractions must sum to one.
    values = checked.values.astype(getattr(given, "dtype", float))
    copy = values if checked.labels is None else pd.Series(values, pd.Index(checked.labels))
    object.__setattr__(model, name, copy)
