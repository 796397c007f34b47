"""Quotes in CSV that do not follow the standard, and that a parser accepts without a word."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FITTING_SHARE = 0.7


def standardised(block: bytes, delimiter: str) -> bytes:
    """Rewrites Spark's `"a \\"big\\" box"`, and the unquoted `"Big" box`, as standard cells."""
    mark = re.escape(delimiter)
    hint = rf'\\"|(^|[\n{mark}])"[^"\n{mark}]+"[^"\r\n{mark}]'
    if b'"' not in block or not pc.match_substring_regex(pa.array([block]), hint)[0].as_py():
        return block
    standard, spark = r'"(?:[^"]|"")*+"', r'"(?P<spark>(?:[^"\\]|\\.)*+)"'
    literal = rf'(?P<literal>"[^"\n{mark}]++"[^\r\n{mark}]++)'

    cells = rf"(?<![^\n{mark}])(?:{spark}|{standard}|{literal})(?= *[\r\n{mark}])".encode()
    # Without an escaped quote somewhere, a backslash is only a backslash.
    is_spark = any(
        b'\\"' in (cell["spark"] or b"") for cell in re.finditer(cells, block, re.DOTALL)
    )

    def rewrite(cell: re.Match[bytes]) -> bytes:
        text = cell["literal"]
        if is_spark and cell["spark"]:
            text = re.sub(rb'\\([\\"])', rb"\1", cell["spark"])
        return b'"%s"' % text.replace(b'"', b'""') if text else cell[0]

    return re.sub(cells, rewrite, block, flags=re.DOTALL)


def swallowed_rows(table: pa.Table, delimiter: str) -> str | None:
    """The start of a cell that holds whole rows, as it does between two stray quotes."""
    width = table.num_columns
    for place, column in enumerate(table.columns if width > 1 else ()):
        enough = pc.greater_equal(pc.count_substring(column, delimiter), width - 1)
        for row in pc.indices_nonzero(pc.and_(enough, pc.match_substring(column, "\n"))):
            cells = [values[row.as_py()].as_py() for values in table.columns]
            lines = [line.split(delimiter) for line in delimiter.join(cells).splitlines() if line]
            whole = [line for line in lines if len(line) == width]
            if len(whole) >= max(2, FITTING_SHARE * len(lines)):
                others = table[:300].filter(np.arange(min(len(table), 300)) != row.as_py())
                if _fit(whole[:20], others, place):
                    return cells[place].splitlines()[0]
    return None


def _fit(lines: Sequence[Sequence[str]], others: pa.Table, free_text: int) -> bool:
    """Whether `lines` look like the other rows. Prose with line breaks and commas does not."""

    def shape(cell: str) -> str:
        return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))

    fits = []
    for place, column in enumerate(others.columns):
        if place != free_text:
            values = set(column.to_pylist())
            form = str if len(values) <= len(others) / 10 else shape
            known = set(map(form, values))
            fits += [form(line[place]) in known or not known for line in lines]
    return sum(fits) >= FITTING_SHARE * len(fits)
