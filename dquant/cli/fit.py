"""`dquant fit`."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from dquant import mixture
from dquant.archive import require_replaceable
from dquant.checks import listing
from dquant.cli.common import address, running, say
from dquant.events.lookup import mentioned_names
from dquant.events.schema import FEATURE, FEATURES, LABEL, POSTERIORS

_METHODS = [name for name in mixture.__all__ if name not in ("Quantifier", "estimate")]


def run(options: Namespace) -> None:
    quantifier = _method(options.method)
    require_replaceable(options.out, "model")
    reference = replace(address(options), mentioned=mentioned_names(None, options.where)).open()
    if LABEL not in reference:
        names = [*reference.data_vars, *reference.indexes.get(FEATURE, [])]
        raise ValueError(
            "The reference has no column 'label'. Name the one that holds each event's class "
            f"with --label; it has {listing([n for n in names if n != FEATURES], 50)}. "
            "With a file for each class, give --label file."
        )
    scored = POSTERIORS in reference and (options.posteriors or FEATURES not in reference)
    classifier = options.classifier or ("precomputed" if scored else "default")
    settings = {"nan_policy": options.nan_policy or "raise"} | dict(options.set)
    if classifier != "default":
        if "estimator" not in quantifier.get_params():
            raise ValueError(
                f"{type(quantifier).__name__} uses features, not posteriors or a classifier. "
                "Choose another --method, or give --features alone."
            )
        settings["estimator"] = _classifier(classifier)
    with running(options):
        quantifier.set_params(**settings).fit(reference, where=options.where)
    quantifier.save(options.out)
    say(f"Saved {type(quantifier).__name__} of {listing(quantifier.classes_)} to {options.out}.")
    if classifier != "precomputed" and FEATURE in reference.coords and not options.features:
        say(f"Features: {listing(reference[FEATURE].values, 30)}. --features chooses others.")


def _method(name: str) -> mixture.Quantifier:
    known = {method.lower(): method for method in _METHODS} | {"auto": "AutoQuantifier"}
    if name.lower() not in known:
        raise ValueError(f"There is no method {name!r}. Choose from {', '.join(_METHODS)}.")
    return getattr(mixture, known[name.lower()])()


def _classifier(name: str) -> Any:
    if name in ("precomputed", "logistic"):
        return name if name == "precomputed" else "default"
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

    if name == "forest":
        return RandomForestClassifier(min_samples_leaf=5, max_leaf_nodes=2000)
    return HistGradientBoostingClassifier()
