"""Filters: SQL conditions on a table's rows, which DuckDB evaluates."""

import functools
from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mgtl_tf.data.io.tables import WRAPPED, Chunk, Table
from mgtl_tf.errors import UserError


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


def evaluate(expression: str, table: pa.Table) -> pa.Array:
    """One value per row."""
    cursor = _database().cursor().execute("SET enable_progress_bar = false")
    return cursor.from_arrow(table).project(expression).to_arrow_table().column(0).combine_chunks()


class Filtered(Table):
    """DuckDB only says which rows stay. Their cells never pass through it, so none changes."""

    def __init__(self, table: Table, condition: str) -> None:
        self.name, self.table, self.condition = table.name, table, condition
        self.decimal_comma = table.decimal_comma

    def chunks(self) -> Iterator[Chunk]:
        return (chunk.where(self._holds(chunk)) for chunk in self.table.chunks())

    def _holds(self, chunk: Chunk) -> np.ndarray:
        table = chunk.table.select(list(chunk.names.values()))
        expression = f"coalesce(({self.condition}\n)::BOOLEAN, false)"
        try:
            try:
                holds = evaluate(expression, table)
            except duckdb.BinderException, duckdb.ConversionException:
                holds = evaluate(expression, _unwrapped(table))
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise UserError(
                f"The filter {self.condition!r} fails on {chunk.origin}: {cause}"
            ) from None
        return holds.to_numpy(zero_copy_only=False)

    def fingerprint(self) -> str:
        return self.table.fingerprint()

    def share(self, index: int, count: int) -> Table:
        return Filtered(self.table.share(index, count), self.condition)


def _unwrapped(table: pa.Table) -> pa.Table:
    """So that `qty > 0` works on a `tf.Example`, in which `qty` is a list of one."""
    for place, (field, values) in enumerate(zip(table.schema, table.columns, strict=True)):
        if field.metadata == WRAPPED and (pc.max(pc.list_value_length(values)).as_py() or 0) <= 1:
            first = evaluate("cell[1]", pa.table({"cell": values}))
            table = table.set_column(place, field.name, first)
    return table
