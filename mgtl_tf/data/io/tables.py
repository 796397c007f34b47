"""Tables: anything that yields rows as Arrow chunks."""

import functools
import hashlib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mgtl_tf.errors import UserError, suggest

CHUNK_ROWS = 32_768
CHUNK_BYTES = 64 << 20  # wide rows come in shorter chunks
MAX_COLUMNS = 2_000
MAX_ROW_BYTES = 4 << 20
# Field metadata, for formats whose types say less than Arrow's.
UNTYPED = {b"mgtl_tf": b"text only because the format is"}
WRAPPED = {b"mgtl_tf": b"a list only because the format is"}
# What pandas calls an index that has no name. It is passed through, and is never a feature.
UNNAMED = re.compile(r"|unnamed: \d+|__index_level_\d+__")
TYPED_NAME = re.compile(r":(token|token_seq|float|float_seq)$")  # RecBole's headers


@functools.lru_cache(4 * MAX_COLUMNS)
def key(name: str) -> str:
    """Column names match whatever their letter case and surrounding spaces."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


@functools.lru_cache(4 * MAX_COLUMNS)
def loose_key(name: str) -> str:
    """The same for `User Id`, `userId` and `user_id:token`."""
    return re.sub(r"[\s_-]+", "", TYPED_NAME.sub("", key(name)))


def check_width(origin: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(f"{origin} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def row_too_long(origin: str) -> UserError:
    return UserError(f"{origin} has a row of over {MAX_ROW_BYTES >> 20} MB, which is the limit.")


@dataclass(frozen=True)
class Chunk:
    """Some rows, and where they came from, for messages."""

    origin: str
    table: pa.Table

    def __post_init__(self) -> None:
        names = self.table.column_names
        check_width(self.origin, len(names))
        if len(set(map(key, names))) < len(names):
            twice = next(name for name in names if sum(key(name) == key(n) for n in names) > 1)
            raise UserError(
                f"{self.origin} has two columns named {twice!r}. A file with no header needs "
                "Csv.column_names."
            )

    def __len__(self) -> int:
        return self.table.num_rows

    def __contains__(self, name: str) -> bool:
        return self.spelling(name) is not None

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """Each named column's spelling, by its key."""
        return {key(n): n for n in self.table.column_names if not UNNAMED.fullmatch(key(n))}

    def spelling(self, name: str) -> str | None:
        """What this chunk calls the column."""
        if key(name) in self.names:
            return self.names[key(name)]
        alike = [own for own in self.table.column_names if loose_key(own) == loose_key(name)]
        return alike[0] if len(alike) == 1 else None

    def column(self, name: str, hint: str = "") -> pa.Array:
        if (own := self.spelling(name)) is None:
            help_text = f"{suggest(name, self.names.values())} {hint}".strip()
            raise UserError(f"{self.origin} has no column {name!r}. {help_text}")
        return self.table[own].combine_chunks()

    def mark(self, name: str) -> dict[bytes, bytes] | None:
        """`UNTYPED`, `WRAPPED`, or else the column's type means what it says."""
        return self.table.field(self.spelling(name)).metadata

    def take(self, rows: Any) -> Chunk:
        return replace(self, table=self.table.take(rows))

    def where(self, wanted: np.ndarray) -> Chunk:
        return self if wanted.all() else self.take(np.flatnonzero(wanted))


def marked(table: pa.Table, mark: dict[bytes, bytes]) -> pa.Table:
    schema = pa.schema([field.with_metadata(mark) for field in table.schema])
    return pa.Table.from_arrays(table.columns, schema=schema)


def in_chunks(table: pa.Table) -> Iterator[pa.Table]:
    """An empty table gives one chunk too, since it still names the columns."""
    for start in range(0, max(len(table), 1), CHUNK_ROWS):
        yield table.slice(start, CHUNK_ROWS)


class Table(ABC):
    name: str
    decimal_comma: bool | None = None  # what the user says of numbers that are written as text

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """All rows, in the same order each time."""

    def fingerprint(self) -> str:
        """Changes when the rows do, so that a resume can refuse other data.

        It is a digest of the cells and then, after a colon, one of what gives them meaning.
        """
        cells, meaning = hashlib.sha256(), hashlib.sha256()
        for chunk in self.chunks():
            meaning.update(chunk.table.schema.remove_metadata().serialize())
            for batch in chunk.table.to_batches():
                cells.update(batch.serialize())
                for values in batch.columns:
                    if "dictionary" in str(values.type):  # `serialize` holds only their codes
                        meaning.update(repr(values.to_pylist()).encode())
        return f"{cells.hexdigest()}:{meaning.hexdigest()}"

    def share(self, index: int, count: int) -> Table:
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
