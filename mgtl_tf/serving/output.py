"""Writes scored rows as Parquet or CSV."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from mgtl_tf.atomic import publishing
from mgtl_tf.data.io.tables import Chunk, key, quoted, sql
from mgtl_tf.errors import UserError


def write(chunks: Iterable[Chunk], path: Path) -> int:
    """Streams the rows to `path`, which appears only when whole. Returns their number."""
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".csv") or path.is_dir():
        raise UserError(f"The output {path} must be a file whose name ends in .parquet or .csv.")
    tables = aligned(chunks) if suffix == ".parquet" else map(_flat, aligned(chunks))
    first, rows = next(tables), 0
    open_writer = pq.ParquetWriter if suffix == ".parquet" else pyarrow.csv.CSVWriter
    with publishing(path) as draft, open_writer(draft, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            rows += len(table)
    return rows


def aligned(chunks: Iterable[Chunk]) -> Iterator[pa.Table]:
    """Every chunk in the first one's column order, spelling and types."""
    first = schema = None
    for chunk in chunks:
        if first is None or schema is None:
            first = chunk
            schema = pa.schema([field.remove_metadata() for field in chunk.table.schema])
        if differing := sorted(first.names.keys() ^ chunk.names.keys()):
            raise UserError(f"Only one of {first.origin} and {chunk.origin} has {differing[0]!r}.")
        columns = [chunk.table[chunk.names[key(name)]] for name in schema.names]
        try:
            yield pa.table(columns, names=schema.names).cast(schema)
        except (pa.ArrowException, ValueError) as error:
            raise UserError(
                f"{chunk.origin} types its columns unlike {first.origin}, so the two cannot share "
                f"an output. Score them separately. ({error})"
            ) from None
    if first is None:
        raise UserError("The input has no rows.")


def _flat(table: pa.Table) -> pa.Table:
    """CSV has no lists: they become JSON, which the readers understand."""
    for place, field in enumerate(table.schema):
        if pa.types.is_nested(field.type):
            as_json = f"to_json({quoted(field.name)})::VARCHAR"
            text = sql().from_arrow(table.select([place])).project(as_json).to_arrow_table()
            table = table.set_column(place, field.name, text.column(0))
    return table
