"""What a single cell means: a heading, a number, or text that must not run as a formula."""

import re
import unicodedata
from collections.abc import Iterable
from statistics import mode

import numpy as np

SWAP_MARKS = str.maketrans(",.", ".,")

_NUMBER = re.compile(r"[-+−]?[.,]?\d([\d.,]|[ \u00a0\u202f']\d{3})*([eE][-+−]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def column_name(heading: str) -> str:
    """The name a heading is known by: "DS (ns)" is `ds_ns`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", heading).casefold()).strip("_")


def count_numbers(cells: Iterable[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) and cell.count(",") * cell.count(".") < 4 for cell in cells)


def find_decimal_mark(cells: Iterable[str], separator: str) -> tuple[str, bool]:
    """The mark, and whether it is certain.

    Numbers like 1,234 could be either, so the others decide. Failing those, semicolons imply a decimal comma.
    """
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell) and ("," in cell or "." in cell)]
    marks = [max(".,", key=cell.rfind) for cell in numbers if not _COULD_BE_THOUSANDS.fullmatch(cell)]
    if marks:
        return mode(marks), True
    return "," if separator == ";" and any("," in cell for cell in numbers) else ".", separator == ","


def reads_as_grouped_thousands(cells: Iterable[str]) -> bool:
    """Whether a column holds both plain whole numbers and ones like 3.521, and nothing else."""
    filled = set(cells) - {""}
    marked = {cell for cell in filled if not cell.lstrip("-+−").isdecimal()}
    return 0 < len(marked) < len(filled) and all(map(_COULD_BE_THOUSANDS.fullmatch, marked))


def parse_number(cell: str, decimal_mark: str) -> float:
    """The slow way, for typographic minus signs and grouped thousands. NaN if the cell is no number, or ambiguous."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if decimal_mark == ",":
        text = text.translate(SWAP_MARKS)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(([, ']\d{3})+\.\d*|([ ']\d{3})+)", text):
        text = re.sub("[, ']", "", text)
    try:
        return float(text)
    except ValueError:
        return np.nan


def guarded(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. So does text that looks guarded."""
    if isinstance(value, str) and value.lstrip("'").startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and text.lstrip("'").startswith(_FORMULA_STARTS) else text
