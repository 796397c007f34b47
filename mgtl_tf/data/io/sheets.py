"""What people put around a table in a spreadsheet, and so in the CSV saved from it."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mgtl_tf.data.io.tables import key

HEAD_ROWS = 64  # among which the header is looked for
NUMERIC = re.compile(r"\s*[-+]?\d[\d\s.,:/-]*")
UNIT = re.compile(r"(?i)(?!n/?a[nt]?$|null$|none$|inf$|true$|false$|\\n$|[-?#<])\D{1,8}")
TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|totale|合计|合計|итого", re.IGNORECASE)


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Of the last rows above all, since titles are at the top."""
    widths = [len(row) for row in reversed(rows) if any(map(str.strip, row))]
    return Counter(widths[: max(len(widths) // 2, 3)]).most_common(1)[0][0]


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that names most columns, below any title, notes or row of group names."""
    filled = [{place for place, cell in enumerate(row) if cell.strip()} for row in rows]
    width = usual_width(rows)
    used = set().union(*(places for places in filled if max(places, default=0) <= width))
    named = used - {min(used)} or used  # an index has no name

    def is_complete(at: int) -> bool:
        return named <= filled[at]

    def has_numbers(at: int) -> bool:
        return any(map(NUMERIC.fullmatch, rows[at]))

    for at, places in enumerate(filled):
        is_comment = len(rows[at]) != width and "".join(rows[at]).startswith("#")
        if places and not is_comment and (is_complete(at) or len(places) > len(used) / 2):
            below = [later for later in range(at + 1, len(rows)) if filled[later]][:2]
            if is_complete(at) or len(below) < 2:
                return at
            is_above_names = is_complete(below[0]) and not has_numbers(below[0])
            return below[0] if is_above_names and has_numbers(below[1]) else at
    return next(at for at, places in enumerate(filled) if places)


def has_units(body: Sequence[Sequence[str]]) -> bool:
    """Whether the row below the header has only `kg` and the like, above columns of numbers."""
    first, *others = body or [()]
    filled = {place: cell.strip() for place, cell in enumerate(first) if cell.strip(" -")}

    def has_numbers(place: int) -> bool:
        cells = [row[place] for row in others if place < len(row) and row[place]]
        return len(cells) > 1 and all(map(NUMERIC.fullmatch, cells))

    return bool(filled) and all(
        UNIT.fullmatch(cell) and has_numbers(n) for n, cell in filled.items()
    )


def column_names(header: Sequence[str]) -> list[str]:
    """The first blank name stays blank, and the others become what pandas makes of them."""
    blanks = [place for place, name in enumerate(header) if not name.strip()]
    return [f"Unnamed: {at}" if at in blanks[1:] else name for at, name in enumerate(header)]


def data_rows(table: pa.Table, is_last: bool) -> pa.Table:
    """Text cells without empty rows, the header repeated where files were joined, and a last row
    of totals."""
    if table.num_columns == 1 or not len(table):
        return table
    dropped = [_all_equal(table, [""] * table.num_columns)]
    dropped.append(_all_equal(table, list(map(key, table.column_names[:3]))))
    if len(rows := np.concatenate(dropped)):
        table = table.filter(np.isin(np.arange(len(table)), rows, invert=True))
    return table[:-1] if is_last and ends_with_totals(table) else table


def _all_equal(table: pa.Table, wanted: Sequence[str]) -> np.ndarray:
    """The rows that start with `wanted`. The first column rules out nearly all."""
    rows = None
    for cells, text in zip(table.columns, wanted, strict=False):
        cells = pc.utf8_trim(cells if rows is None else cells.take(rows), " \t\x1a\ufeff")
        found = pc.indices_nonzero(pc.equal(pc.utf8_lower(cells), text)).to_numpy()
        if not len(rows := found if rows is None else rows[found]):
            break
    return np.asarray(rows)


def ends_with_totals(table: pa.Table) -> bool:
    """The word alone is not enough, since Total is a brand too: a cell must be its column's sum."""
    if len(table) < 3 or not TOTAL.fullmatch(str(table.column(0)[-1].as_py()).strip()):
        return False
    for cells in table.columns[1:]:
        with suppress(pa.ArrowException):
            text = pc.replace_substring_regex(cells.cast(pa.string()), r"[^\d.-]", "")
            numbers = pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64()).to_numpy()
            above, total = np.nan_to_num(numbers[:-1]), numbers[-1]
            # A long file's total is larger than the sum of its last chunk.
            adds_up = np.isclose(total, above.sum()) or len(above) > 100 and total > above.sum()
            if adds_up and total > above.max() > 0:
                return True
    return False
