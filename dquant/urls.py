"""Paths and URLs as users give them."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from dquant.checks import optional_module

PathLike = str | os.PathLike[str]


def checked_url(source: PathLike) -> str:
    """A URL as it is, or a path made absolute, since workers start in other folders."""
    text = os.fspath(source).removeprefix("file://")
    if "://" not in text:
        return str(Path(text).expanduser().absolute())
    links = map(urlsplit, text.split("::"))
    if any(link.password or (link.username and "http" in link.scheme) for link in links):
        raise ValueError(
            "The URL holds a password or a token, which would travel to every worker. Put it "
            "in the environment or in fsspec's configuration instead."
        )
    if re.search(r"(^|::)s3a?://", text):
        optional_module("s3fs", "s3")
    return text


def without_queries(text: str) -> str:
    """A query may hold a signature, which belongs in no message, ledger or report."""
    return re.sub(r"""(https?://[^?\s]*)\?[^\s'"]*""", r"\1", text)  # Elsewhere, ? is a glob.
