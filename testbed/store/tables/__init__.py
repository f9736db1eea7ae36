"""Reads the tables that users bring, however they were saved, and writes the loose ones that they take away."""

from testbed.store.tables.cells import column_name
from testbed.store.tables.reading import read_table
from testbed.store.tables.table import TextTable
from testbed.store.tables.writing import append_rows, csv_blocks, csv_text, write_rows, write_table

__all__ = [
    "TextTable",
    "append_rows",
    "column_name",
    "csv_blocks",
    "csv_text",
    "read_table",
    "write_rows",
    "write_table",
]
