"""`dquant closure`."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from dquant.cli.common import address, require_own_path, running, say, write_table
from dquant.cli.parser import Exit
from dquant.events.schema import COMPONENT, POSTERIORS, WEIGHT
from dquant.ratios import ratio_closure_report, ratios_from_posteriors
from dquant.uncertainty.goodness import POOR_FIT

ROUNDING = 1e-6  # Of float32 posteriors, which is no failure however small the standard error.


def run(options: Namespace) -> Exit:
    require_own_path(options.out, options)
    priors = _priors(",".join(options.priors))
    named = list(priors) if isinstance(priors, dict) else []
    events = replace(address(options), expected={POSTERIORS: named}).open()
    if POSTERIORS not in events:
        raise ValueError("The events have no posteriors. Name their columns with --posteriors.")
    if COMPONENT in events.coords and named:
        spelled = {str(label): label for label in events[COMPONENT].values.tolist()}
        priors = {spelled.get(name, name): prior for name, prior in priors.items()}
    with running(options):
        report = ratio_closure_report(
            ratios_from_posteriors(events[POSTERIORS], priors),
            events.get(WEIGHT),
            allow_negative_weights=options.allow_negative_weights,
        )
    table = pd.DataFrame(
        {
            COMPONENT: report.normalizers[COMPONENT].values,
            "normalizer": report.normalizers.values,
            "stderr": report.standard_errors.values,
            "residual": report.normalizers.values - 1,
        }
    )
    write_table(table, list(table), options)
    allowed = -ndtri(POOR_FIT / 2 / len(table)) * table["stderr"] + ROUNDING
    if (np.abs(table["residual"]) <= allowed).all():
        return Exit.FINE
    say("Closure fails: the posteriors are miscalibrated, or the events do not follow the priors.")
    return Exit.POOR_FIT


def _priors(text: str) -> Any:
    parts = [part.strip().rpartition("=") for part in text.split(",") if part.strip()]
    try:
        values = [float(value) for *_, value in parts]
    except ValueError:
        values = []
    if not values or len({equals for _, equals, _ in parts}) > 1:
        raise ValueError(f"--priors must be like 0.3 0.7, or a=0.3 b=0.7; received {text!r}.")
    return dict(zip((name for name, *_ in parts), values, strict=True)) if parts[0][1] else values
