"""Parquet, CSV and ROOT files, read in place."""

from dquant.storage.tables.part import TableError
from dquant.storage.tables.source import TableSource

__all__ = ["TableError", "TableSource"]
