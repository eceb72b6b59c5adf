"""Turns the cells of one column into numbers or text. Where that would be a guess, it says so."""

import re

import numpy as np

from cropfeed.records.index import Value, ValueType
from cropfeed.records.templates import composed

_WHOLE = re.compile(r"[+-]?[0-9]{1,19}")
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,'\s][0-9]{3})+([.,][0-9]+)?")
_IDENTIFIER = re.compile(r"0[0-9]+|[0-9]{19,}")
"""A number would lose the zeros or the last digits of these."""
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null", "inf", "-inf"}
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")
_TO_ASCII = str.maketrans("０１２３４５６７８９．，－＋−", "0123456789.,-+-")  # noqa: RUF001
_LARGEST = {"int64": 2**63 - 1, "float32": float(np.finfo(np.float32).max)}
_EXACT_IN_FLOAT32 = 2**24


class UnclearCell(Exception):
    def __init__(self, cell: str, reason: str) -> None:
        super().__init__(cell, reason)
        self.cell, self.reason = cell, reason


def typed_values(cells: list[str], declared: ValueType | None, delimiter: str) -> tuple[ValueType, list[Value]]:
    """Gives the type of a column, and its values. Raises `UnclearCell`.

    >>> typed_values(["7", "-1"], None, ","), typed_values(["007", "12"], None, ",")
    (('int64', [7, -1]), ('text', ['007', '12']))
    >>> typed_values(["0,5", "100"], None, ";")
    ('float32', [0.5, 100.0])
    """
    distinct = list(dict.fromkeys(cells))
    if declared == "text" or not (declared or _are_numbers(cells)):
        if foreign := next(filter(_NOT_UTF_8.search, distinct), None):
            raise UnclearCell(foreign, "which is not UTF-8. Save the file as UTF-8")
        return "text", [*map(composed, cells)]
    spelled = {cell: cell.translate(_TO_ASCII) for cell in distinct}
    _require_clear_numbers(spelled, declared, delimiter)
    kind = declared or ("int64" if all(map(_WHOLE.fullmatch, spelled.values())) else "float32")
    numbers = {cell: int(text) if kind == "int64" else float(text.replace(",", ".")) for cell, text in spelled.items()}
    for cell, number in numbers.items():
        if abs(number) > _LARGEST[kind]:
            raise UnclearCell(cell, f"which is too large for {kind}")
        if kind == "float32" and not declared and abs(number) > _EXACT_IN_FLOAT32 and "e" not in cell.lower():
            raise UnclearCell(cell, "whose last digits float32 would lose. To allow that, add :float32 to the name")
    return kind, [numbers[cell] for cell in cells]


def _are_numbers(cells: list[str]) -> bool:
    """Most cells decide, so that a slip in one is reported, and does not turn the column into text."""
    filled = [cell.translate(_TO_ASCII) for cell in cells if cell.lower() not in _MISSING]
    numbers = sum(bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell)) for cell in filled)
    return 2 * numbers > len(filled) and not any(map(_IDENTIFIER.fullmatch, filled))


def _require_clear_numbers(spelled: dict[str, str], declared: ValueType | None, delimiter: str) -> None:
    for cell, text in spelled.items():
        if not (_WHOLE if declared == "int64" else _NUMBER).fullmatch(text):
            wanted = "a whole number" if declared == "int64" else "a number"
            raise UnclearCell(cell, f"and the column needs {wanted} in each row, with no separator of thousands")
    points, commas = ([cell for cell, text in spelled.items() if mark in text] for mark in ".,")
    if points and commas:
        raise UnclearCell(commas[0], f"and another row has {points[0]!r}. Use one decimal mark, and none for thousands")
    # Spreadsheets that write decimal commas separate their cells by semicolons, and their thousands by points.
    may_be_thousands = commas or (points if delimiter == ";" and not declared else [])
    if may_be_thousands and all(_GROUPED.fullmatch(spelled[cell]) for cell in may_be_thousands):
        raise UnclearCell(
            may_be_thousands[0],
            "in which the mark may set off thousands or decimals. Drop the mark, or write a fourth decimal",
        )
    if commas and delimiter == "," and not declared:
        raise UnclearCell(commas[0], "which may be one number or two. For a number, add :float32 to the column's name")
