"""The losses by name."""

from collections.abc import Callable

from dquant.checks import listing
from dquant.kernels import simplex
from dquant.matching.losses import (
    LEAST_SQUARES,
    CauchySchwarz,
    CustomLoss,
    Divergence,
    Energy,
    Floats,
    Loss,
    Unadjusted,
)
from dquant.matching.template import TemplateLikelihood

LOSSES: dict[str, Loss] = {
    "hellinger": Divergence(simplex.HELLINGER, rooted=True),
    "squared_hellinger": Divergence(simplex.HELLINGER),
    "topsoe": Divergence(simplex.TOPSOE),
    "probsymm": Divergence(simplex.PROBSYMM),
    "likelihood": Divergence(simplex.LIKELIHOOD),
    "euclidean": Divergence(simplex.SQUARED, rooted=True),
    "least_squares": LEAST_SQUARES,
    "template": TemplateLikelihood(simplex.HELLINGER),
    "energy": Energy(),
    "cauchy_schwarz": CauchySchwarz(),
    "unadjusted": Unadjusted(),
}
_OTHER_NAMES = {"sqeuclidean": "least_squares", "ls": "least_squares"}


def as_loss(loss: str | Loss | Callable[[Floats, Floats], float]) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return CustomLoss(loss)
    name = str(loss).lower()
    if _OTHER_NAMES.get(name, name) not in LOSSES:
        raise ValueError(
            f"The loss must be one of {listing(LOSSES)} or a function of (mixture, target); "
            f"received {loss!r}."
        )
    return LOSSES[_OTHER_NAMES.get(name, name)]
