"""Tables: anything that yields rows as Arrow chunks."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from mgtl_tf.errors import UserError, suggest

CHUNK_ROWS = 32_768
MAX_COLUMNS = 2_000
# Field metadata, for formats whose types say less than Arrow's.
UNTYPED = {b"mgtl_tf": b"text only because the format is"}
WRAPPED = {b"mgtl_tf": b"a list only because the format is"}


def key(name: str) -> str:
    """Column names match whatever their letter case and surrounding spaces."""
    return name.strip().casefold()


@dataclass(frozen=True)
class Chunk:
    """Some rows, and where they came from, for messages."""

    origin: str
    table: pa.Table

    def __post_init__(self) -> None:
        names = self.table.column_names
        if len(names) > MAX_COLUMNS:
            raise UserError(f"{self.origin} has {len(names):,} columns; the limit is 2,000.")
        if len(self.names) < len(names):
            twice = next(name for name in names if sum(key(name) == key(n) for n in names) > 1)
            raise UserError(f"{self.origin} has two columns named {twice!r}.")

    def __len__(self) -> int:
        return self.table.num_rows

    def __contains__(self, name: str) -> bool:
        return key(name) in self.names

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """Each column's spelling, by its key."""
        return {key(name): name for name in self.table.column_names}

    def column(self, name: str, hint: str = "") -> pa.Array:
        names = self.names
        if key(name) not in names:
            help_text = f"{suggest(name, names.values())} {hint}".strip()
            raise UserError(f"{self.origin} has no column {name!r}. {help_text}")
        values = self.table[names[key(name)]].combine_chunks()
        return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values

    def take(self, rows: Any) -> "Chunk":
        return replace(self, table=self.table.take(rows))

    def where(self, condition: str) -> "Chunk":
        """The rows that meet a SQL condition."""
        try:
            table = sql().from_arrow(self.table).filter(condition).to_arrow_table()
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"The filter {condition!r} fails on {self.origin}: {cause}") from None
        return replace(self, table=table)


def quoted(name: str) -> str:
    """A column name as SQL."""
    return '"{}"'.format(name.replace('"', '""'))


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


def sql() -> duckdb.DuckDBPyConnection:
    return _database().cursor().execute("SET enable_progress_bar = false")


class Table(ABC):
    name: str

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """All rows, in the same order each time."""

    def fingerprint(self) -> str:
        """Changes when the rows do, so that a resume can refuse other data."""
        digest = hashlib.sha256()
        for chunk in self.chunks():
            for batch in chunk.table.to_batches():
                digest.update(batch.serialize())
        return digest.hexdigest()

    def share(self, index: int, count: int) -> "Table":
        """One of `count` disjoint parts of about equal size."""
        return EveryNth(self, index, count) if count > 1 else self


class EveryNth(Table):
    def __init__(self, table: Table, first: int, step: int) -> None:
        self.name, self.table, self.first, self.step = table.name, table, first, step

    def chunks(self) -> Iterator[Chunk]:
        passed = 0
        for chunk in self.table.chunks():
            yield chunk.take(np.arange((self.first - passed) % self.step, len(chunk), self.step))
            passed += len(chunk)

    def fingerprint(self) -> str:
        return self.table.fingerprint()


class Frame(Table):
    """A pandas or Polars DataFrame, or an Arrow table."""

    def __init__(self, frame: Any, name: str = "the DataFrame") -> None:
        self.name = name
        if hasattr(frame, "reset_index"):
            frame = frame.reset_index(drop=True)  # or Arrow would make the index a column
        try:
            self.table = pa.table(frame)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise UserError(f"Cannot read {name}: {error}") from None

    def chunks(self) -> Iterator[Chunk]:
        for start in range(0, max(len(self.table), 1), CHUNK_ROWS):
            yield Chunk(self.name, self.table.slice(start, CHUNK_ROWS))
