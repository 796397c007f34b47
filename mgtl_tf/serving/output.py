"""Scored rows as a file or a DataFrame: the input as it was, plus the scores."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from mgtl_tf.atomic import publishing
from mgtl_tf.data.io import sql
from mgtl_tf.data.io.tables import Chunk, key
from mgtl_tf.data.schema import cells
from mgtl_tf.errors import UserError
from mgtl_tf.serving.scoring import Scored

# What a spreadsheet would run as a formula, unless it is a number or a lone sign.
SIGNS = "-=+@＝＋－＠"
FORMULA = rf"^([\t\r]|\s*[{SIGNS}])"
HARMLESS = (
    r"(?i)^\s*[-+](\p{Sc}?[\d.,]*(\d[.,]?e[-+]?\d+)? ?[\p{Sc}%]?"
    r"|\d{1,3}([ '\x{a0}]\d{3})+[\d.,]*|inf|infinity)\s*$"
)


def write(scored: Iterable[Scored], path: Path) -> int:
    """Streams the rows to `path`, which appears only when whole. Returns their number."""
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".csv") or path.is_dir():
        raise UserError(f"The output {path} must be a file whose name ends in .parquet or .csv.")
    chunks = map(_with_scores, scored)
    tables = _aligned(chunks if suffix == ".parquet" else map(_for_csv, chunks))
    first, rows = next(tables), 0
    open_writer = pq.ParquetWriter if suffix == ".parquet" else pyarrow.csv.CSVWriter
    with publishing(path) as draft, open_writer(draft, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            rows += len(table)
    return rows


def to_frame(scored: Iterable[Scored], given: object) -> pd.DataFrame:
    """A pandas frame that was `given` keeps its own index, columns and dtypes."""
    if isinstance(given, pd.DataFrame):
        parts = [(_new_columns(one), one.wanted) for one in scored]
        added, wanted = zip(*parts, strict=True)
        if wanted[0] is not None:
            return given[np.concatenate(wanted)]
        return given.assign(**{n: np.concatenate([part[n] for part in added]) for n in added[0]})
    # As floats, long ids beside a missing one would be rounded.
    return pa.concat_tables(_aligned(map(_with_scores, scored))).to_pandas(
        integer_object_nulls=True
    )


def _new_columns(scored: Scored) -> dict[str, np.ndarray]:
    chunk = scored.chunk
    if taken := [name for name in scored.added if key(name) in chunk.names]:
        raise UserError(f"{chunk.origin} already has a column {taken[0]!r}. Rename or drop it.")
    return scored.added


def _with_scores(scored: Scored) -> Chunk:
    if scored.wanted is not None:
        return scored.chunk.where(scored.wanted)
    table = scored.chunk.table
    for name, values in _new_columns(scored).items():
        table = table.append_column(name, pa.array(values))
    return Chunk(scored.chunk.origin, table)


def _aligned(chunks: Iterable[Chunk]) -> Iterator[pa.Table]:
    """Every chunk in the first one's column order, spelling and types."""
    first = schema = None
    for chunk in chunks:
        columns = {key(name): chunk.table[name] for name in chunk.table.column_names}
        if first is None or schema is None:
            first, own = chunk, chunk.table.schema
            schema = pa.schema([field.remove_metadata() for field in own], own.metadata)
        if differing := sorted(set(map(key, schema.names)) ^ columns.keys()):
            raise UserError(f"Only one of {first.origin} and {chunk.origin} has {differing[0]!r}.")
        try:
            cast = [_unchanged(columns[key(field.name)], field.type) for field in schema]
        except (pa.ArrowException, ValueError) as error:
            raise UserError(
                f"{chunk.origin} types its columns unlike {first.origin}, so the two cannot share "
                f"an output. Write .csv, or score them separately. ({error})"
            ) from None
        yield pa.Table.from_arrays(cast, schema=schema)
    if first is None:
        raise UserError("The input has no rows.")


def _unchanged(values: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
    if values.type == dtype or pa.types.is_null(values.type):
        return values.cast(dtype)
    cast = values.cast(dtype)
    if not cells.is_text(dtype) and not cast.cast(values.type).equals(values):
        raise ValueError(f"{values.type} cells would change as {dtype}")
    return cast


def _for_csv(chunk: Chunk) -> Chunk:
    """As text. Lists become JSON, which the readers understand."""
    columns = []
    for column in chunk.table.columns:
        values = cells.plain(column.combine_chunks())
        if pa.types.is_nested(values.type):
            values = sql.evaluate("to_json(cell)::VARCHAR", pa.table({"cell": values}))
        columns.append(_defused(values) if cells.is_text(values.type) else values)
    names = _defused(pa.array(chunk.table.column_names)).to_pylist()
    return Chunk(chunk.origin, pa.table(columns, names))


def _defused(text: pa.Array) -> pa.Array:
    """A leading apostrophe makes a spreadsheet keep the cell as text."""
    text = text.cast(pa.string())
    if not (is_formula := cells.may_start_with(text, SIGNS)).any():
        return text
    suspects = text.filter(is_formula)
    is_formula[is_formula] = cells.matches(suspects, FORMULA) & ~cells.matches(suspects, HARMLESS)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
