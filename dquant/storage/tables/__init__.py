"""Parquet, CSV and ROOT files, read in place."""

from dquant.storage.tables.part import TableError
from dquant.storage.tables.source import TableSource
from dquant.table_options import TableOptions

__all__ = ["TableError", "TableOptions", "TableSource"]
