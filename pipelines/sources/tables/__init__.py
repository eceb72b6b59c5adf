"""Reads the table of the option `pairs`: which files belong together, and the named values of each example."""

import csv
import io
from typing import NamedTuple

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.lists import as_path
from cropfeed.pipelines.sources.tables.cells import UnclearCell, typed_values
from cropfeed.pipelines.sources.tables.columns import TableColumns, find_columns, is_path
from cropfeed.records.index import Value, ValueType


class PairTable(NamedTuple):
    paths: list[list[str]]
    """For each row, its inputs and then its target."""
    values: dict[str, list[Value]]
    value_types: dict[str, ValueType]

    def rows(self) -> list[list[Value]]:
        """Each row's paths, followed by its values."""
        return [[*paths, *values] for paths, *values in zip(self.paths, *self.values.values(), strict=True)]


def read_table(text: str, options: BuildOptions) -> PairTable:
    lines, label = text.split("\n"), f"{option('pairs')} {options.pairs}"
    columns = find_columns(lines, options, label)
    rows = _rows_by_line(lines, columns, label)
    if not rows:
        raise Error(f"{label} has no rows below its header. Add a row for each pair.")
    table = PairTable([[as_path(row[place]) for place in columns.paths] for row in rows.values()], {}, {})
    for name, (place, declared) in sorted(columns.values.items()):
        cells = [row[place] for row in rows.values()]
        try:
            table.value_types[name], table.values[name] = typed_values(cells, declared, columns.delimiter)
        except UnclearCell as unclear:
            as_text, without = (option("columns", columns.spelled_with(name, new)) for new in (f"{name}:text", "-"))
            raise Error(
                f"{label}, line {list(rows)[cells.index(unclear.cell)]}: {name} is {unclear.cell!r}, {unclear.reason}.",
                f"You can also keep the column as text with {as_text}, or leave it out with {without}.",
            ) from None
    return table


def _rows_by_line(lines: list[str], columns: TableColumns, label: str) -> dict[int, list[str]]:
    body = io.StringIO("\n".join(lines[columns.first_row :]))
    reader = csv.reader(body, delimiter=columns.delimiter, skipinitialspace=True)
    rows, width = {}, len(columns.names)
    try:
        for cells in reader:
            row = [cell.strip() for cell in cells] + [""] * (width - len(cells))
            paths = [row[place] for place in columns.paths]
            # Tables that were joined end to end repeat their header.
            if not any(paths) or row[: len(columns.header)] == columns.header != []:
                continue
            if row[0].split()[:1] == ["#"] and not all(map(is_path, paths)):
                continue
            if any(is_path(part) for cell in row if "\n" in cell for part in cell.split(columns.delimiter)[:-1]):
                raise csv.Error("a quote that was opened above it is not closed")
            if not all(paths):
                raise csv.Error("a path is missing")
            if columns.values and columns.header and any(row[width:]):
                raise csv.Error(f"it has {len(row)} cells, and the header has {width}, so a cell may need quotes")
            rows[columns.first_row + reader.line_num] = row
    except csv.Error as error:
        raise Error(f"{label}, line {columns.first_row + reader.line_num}: {error}. Fix or delete the line.") from None
    return rows
