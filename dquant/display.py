"""Short descriptions as text and as HTML."""

from collections.abc import Iterable
from html import escape
from typing import Any

Facts = Iterable[tuple[Any, Any]]


def as_text(title: str, facts: Facts) -> str:
    return "\n".join([title, *(f"  {name}: {value}" for name, value in facts)])


def as_html(title: str, facts: Facts) -> str:
    # The classes keep MathJax from reading dollars in a label as a formula.
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    rows = (cell("th", escape(str(name))) + cell("td", escape(str(value))) for name, value in facts)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(title)}</strong>'
        f"<table>{body}</table></div>"
    )
