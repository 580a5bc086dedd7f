"""One self-contained HTML page for a result. It has no script, and loads nothing."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from html import escape
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from dquant import __version__
from dquant.events.schema import COMPONENT
from dquant.events.tally import Tally
from dquant.mixture.quantifier import Quantifier, fitted
from dquant.plots import style
from dquant.plots.estimates import fractions
from dquant.plots.shapes import descriptors, mixture
from dquant.tidy import to_table
from dquant.uncertainty.goodness import POOR_FIT

MOST_ROWS = 1000
MOST_PANELS = 6
COLUMNS = ["fraction", "stderr", "lower", "upper", "yield", "n_events", "p_value", "status"]
STATUSES = {
    "ok": "Nothing is amiss.",
    "boundary": "Some fraction is exactly zero. Its upper bound is an upper limit.",
    "poor_fit": f"The p-value is under {POOR_FIT}: the events are no mixture of the reference's "
    "classes. Do not trust the interval.",
    "unidentifiable": "The method cannot tell some classes apart. They have no fraction, and the "
    "others stand.",
    "not_converged": "The solver failed, so there are no fractions.",
    "empty": "There are no events of positive total weight, so there are no fractions.",
}
_FINE = ["ok", "boundary"]
_HEAD = f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Class fractions</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 76rem;
 margin: 2rem auto; padding: 0 1rem }}
h2 {{ margin-top: 2rem; font-size: 1.2rem }}
dl {{ display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.5rem }}
dt, figcaption, p {{ color: #555 }}
dd {{ margin: 0; overflow-wrap: anywhere }}
.pictures {{ display: grid; gap: 1.5rem;
 grid-template-columns: repeat(auto-fill, minmax(min(30rem, 100%), 1fr)) }}
figure {{ margin: 0 }}
img {{ width: 100% }}
figcaption {{ font-size: .9rem }}
.scroll {{ overflow-x: auto }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .15rem .7rem; border-bottom: 1px solid #e4e4e4; text-align: left }}
.number {{ text-align: right; white-space: nowrap }}
.flagged {{ color: {style.ALARM}; background: #fdf1f1 }}
</style>
<h1>Class fractions</h1>"""

Picture = tuple[str, Callable[..., Any]]


def html_report(
    quantifier: Quantifier,
    result: xr.Dataset,
    tally: Tally | None = None,
    facts: Mapping[str, Any] | None = None,
) -> str:
    """The page for a quantifier's `result`. The fit is shown only with the `tally` behind it.

    `facts`, such as the input and the cut, are listed at the top.
    """
    keys, table = list(result["status"].dims), to_table(result)
    groups = table.iloc[:: result.sizes[COMPONENT]]
    listed = {
        "Method": " ".join(BaseEstimator.__repr__(quantifier).split()),
        **(facts or {}),
        "Events": f"{groups['n_events'].sum():,}" + f" in {len(groups):,} groups" * bool(keys),
        "Failed the cut": result.attrs.get("n_rejected"),
        "Omitted for a NaN or an infinity": int(groups["n_omitted"].sum()),
        "Omitted for a missing group key": result.attrs.get("n_ungrouped"),
        "Written by": f"dquant {__version__}",
    }
    counts = groups["status"].value_counts()
    statuses = pd.DataFrame(
        [(name, counts.get(name, 0), meaning) for name, meaning in STATUSES.items()],
        columns=["status", "groups", "meaning"],
    )
    pictures = _pictures(quantifier, result, tally, groups, keys) if len(groups) else []
    parts = [
        _HEAD,
        "<dl>",
        *(f"<dt>{_cell(name)}</dt><dd>{_cell(v)}</dd>" for name, v in listed.items() if v),
        "</dl><h2>Status</h2>",
        _table("statuses", statuses[statuses["groups"] > 0]),
        '<h2>Pictures</h2><div class="pictures">',
        *(_figure(*picture) for picture in pictures),
        "</div>" + _without_fit(quantifier, tally, keys) + "<h2>Results</h2>",
        _results(table[[*keys, COMPONENT, *COLUMNS]], result.sizes[COMPONENT]),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _pictures(
    quantifier: Quantifier,
    result: xr.Dataset,
    tally: Tally | None,
    groups: pd.DataFrame,
    keys: list[Any],
) -> Iterator[Picture]:
    classes = result[COMPONENT].values
    means = result["fraction"].fillna(0).mean(keys).values
    # Of two classes, one says it all.
    rarest = classes[np.argsort(means, kind="stable")][: 1 if len(classes) == 2 else MOST_PANELS]
    if not keys or len(classes) > MOST_PANELS:
        yield "The fractions, with their intervals.", partial(fractions, result)
    for name in rarest if keys else []:
        caption = f"The fraction of {style.spelled(name)}, with its interval."
        if len(classes) > MOST_PANELS and name == rarest[0]:
            caption += f" Only the {MOST_PANELS} rarest classes have a picture of their own."
        yield caption, partial(fractions, result, components=[name])
    if tally is not None:
        whole = "All the groups that were read, as one sample" if keys else "The events"
        caption = "over the fitted mixture. For a true mixture, most pulls lie in the band."
        yield f"{whole}, {caption}", partial(mixture, quantifier, tally)
        poor = groups[groups["status"] == "poor_fit"]
        if tally.groups is not None and len(poor):
            worst = tuple(poor.nsmallest(1, "p_value")[keys].astype(object).iloc[0])
            group = worst if len(keys) > 1 else worst[0]
            yield "The group that fits worst.", partial(mixture, quantifier, tally, group=group)
    yield "The reference classes, as the method sees them.", partial(descriptors, quantifier)


def _without_fit(quantifier: Quantifier, tally: Tally | None, keys: list[Any]) -> str:
    if not fitted(quantifier).has_tally:
        return "<p>This method has no tally, so its fit is not drawn.</p>"
    pooled = keys and tally is not None and tally.groups is None
    return "<p>The groups are too many to keep, so none has its fit drawn.</p>" if pooled else ""


def _figure(caption: str, draw: Callable[..., Any]) -> str:
    figure, image = Figure(figsize=style.SIZE, layout="constrained"), BytesIO()
    try:
        draw(ax=figure.subplots())
    except ValueError as error:
        return f"<p>Not drawn: {_cell(caption.partition('. ')[0].rstrip('.'))}. {_cell(error)}</p>"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The captions and the table spell each name.
        figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    source, words = b64encode(image.getvalue()).decode(), _cell(caption)
    return (
        f'<figure><img alt="{words}" src="data:image/png;base64,{source}">'
        f"<figcaption>{words}</figcaption></figure>"
    )


def _results(table: pd.DataFrame, n_classes: int) -> str:
    """Of too many groups, the last flagged ones and the last others."""
    flagged = ~table["status"].iloc[::n_classes].isin(_FINE).to_numpy()
    most = max(MOST_ROWS // n_classes, 1)
    if len(flagged) <= most:
        return _table("results", table)
    bad = np.flatnonzero(flagged)[::-1][: max((most + 1) // 2, most - (~flagged).sum())]
    shown = np.union1d(bad, np.flatnonzero(~flagged)[::-1][: most - len(bad)])
    note = (
        f"<p>The table leaves out {len(flagged) - most:,} of the {len(flagged):,} groups. It has "
        f"the last {len(bad):,} of the {flagged.sum():,} that are flagged, and the last "
        f"{most - len(bad):,} others. For all of them, write CSV or JSON with --out.</p>"
    )
    rows = (shown[:, None] * n_classes + np.arange(n_classes)).ravel()
    return note + _table("results", table.iloc[rows])


def _table(name: str, table: pd.DataFrame) -> str:
    if table.empty:
        return "<p>No events.</p>"
    numbers = [column in [*COLUMNS[:-1], "groups"] for column in table]

    def row(tag: str, cells: Any, flagged: bool = False) -> str:
        inner = "".join(
            f'<{tag} class="number">{_number(cell)}</{tag}>'
            if number
            else f"<{tag}>{escape(style.spelled(cell))}</{tag}>"
            for cell, number in zip(cells, numbers, strict=True)
        )
        return f'<tr class="flagged">{inner}</tr>' if flagged else f"<tr>{inner}</tr>"

    records = zip(table.itertuples(index=False), ~table["status"].isin(_FINE), strict=True)
    body = "\n".join(row("td", *record) for record in records)
    head = row("th", table.columns)
    return f'<div class="scroll"><table id="{name}"><thead>{head}</thead>\n{body}</table></div>'


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return _cell(value)
    return "-" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.5g}"


def _cell(value: Any) -> str:
    return f"{value:,}" if type(value) is int else escape(style.spelled(value))
