"""Reads tables as people and spreadsheets save them, and writes CSV that a spreadsheet cannot mistake for formulas."""

from testbed.store.tables.cells import column_name
from testbed.store.tables.reading import read_table
from testbed.store.tables.table import Table
from testbed.store.tables.writing import append_rows, csv_blocks, csv_text, write_rows, write_table

__all__ = ["Table", "append_rows", "column_name", "csv_blocks", "csv_text", "read_table", "write_rows", "write_table"]
