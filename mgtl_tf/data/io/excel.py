"""Excel workbooks. A sheet is read whole, since a column's type depends on all its cells."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa

from mgtl_tf.data.io import sheets
from mgtl_tf.data.io.frames import from_columns
from mgtl_tf.data.io.streams import DataFile
from mgtl_tf.data.io.tables import UNTYPED, check_width, in_chunks, marked
from mgtl_tf.errors import UserError, suggest

MAX_CELLS = 20_000_000


def read_excel(file: DataFile, sheet: str | None) -> Iterator[pa.Table]:
    with file.open_seekable() as stream:
        file.check_unpacked(sum(part.file_size for part in zipfile.ZipFile(stream).infolist()))
        rows = _load(file, stream, sheet)
    width = max(map(len, rows))
    rows = [row + [None] * (width - len(row)) for row in rows]
    head = [["" if cell is None else str(cell) for cell in row] for row in rows[: sheets.HEAD_ROWS]]
    at = sheets.find_header(head)
    body = [row for row in rows[at + 1 + sheets.has_units(head[at + 1 :]) :] if row != rows[at]]
    columns = [[row[place] for row in body] for place in range(width)]
    used = [n for n in range(width) if head[at][n] or columns[n].count(None) < len(body)]
    names = sheets.column_names([head[at][place] for place in used])
    table = from_columns(names, [columns[place] for place in used])
    if sheets.ends_with_totals(table):
        table = from_columns(names, [columns[place][:-1] for place in used])
    # As in CSV, a number that is stored as text is still a number.
    yield from in_chunks(marked(table, UNTYPED))


def _load(file: DataFile, stream: Any, name: str | None) -> list[list[Any]]:
    import openpyxl  # takes a fifth of a second, and most runs read no workbook

    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and charts
            closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
        ):
            return list(_rows(file, _choose(file, book, name)))
    except UserError:
        raise
    except Exception as error:  # openpyxl lets its parsers' own errors through
        raise file.damaged(error) from None


def _choose(file: DataFile, book: Any, name: str | None) -> Any:
    """The sheet that holds a table. Others may hold notes."""
    if name is not None and name not in book.sheetnames:
        raise UserError(f"{file} has no sheet {name!r}. {suggest(name, book.sheetnames)}")
    shown = [book[name]] if name else [one for one in book if one.sheet_state == "visible"]
    heads = {one: list(itertools.islice(_rows(file, one), sheets.HEAD_ROWS)) for one in shown}
    filled = [one for one, head in heads.items() if head]
    tables = [
        one for one in filled if sum(len(row) - row.count(None) > 1 for row in heads[one]) > 1
    ]
    if not (tables := tables or filled):
        raise UserError(f"{file} is empty.")
    if len(tables) > 1:
        titles = ", ".join(repr(one.title) for one in tables)
        raise UserError(f"{file} has tables on the sheets {titles}. Name one in Files.sheet.")
    return tables[0]


def _rows(file: DataFile, sheet: Any) -> Iterator[list[Any]]:
    """The rows that hold anything, each up to its last filled cell."""
    sheet.reset_dimensions()  # some programs state them wrongly
    count = width = 0
    for cells in sheet.iter_rows(values_only=True):
        row = [None if cell == "" else cell for cell in cells]
        while row and row[-1] is None:
            row.pop()
        if row:
            count, width = count + 1, max(width, len(row))
            check_width(str(file), width)
            if count * width > MAX_CELLS:
                raise UserError(f"{file} is over the limit of {MAX_CELLS:,} cells. Save it as CSV.")
            yield row
