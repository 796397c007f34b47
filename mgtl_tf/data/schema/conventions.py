"""Whether one input writes decimal commas, and whether its dates start with the month."""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.data.schema import cells, numbers
from mgtl_tf.data.schema.column import Column, Raw

GLANCE_ROWS = 500  # of the other columns


class Conventions:
    """Reads an input's chunks so that all of a file's ambiguous cells get the same reading.

    One `30/03/2024` settles a column's dates, and one `1,5` a file's numbers. Only where a chunk
    has no such cell is the whole input searched for one.
    """

    def __init__(self, table: Table, columns: Sequence[Column]) -> None:
        self.table, self.columns = table, columns
        self._used: dict[tuple[str, str], set[int]] = defaultdict(set)  # by file and column
        self._searched: dict[str, dict[str, set[int]]] = {}  # by column and file
        self._lock = threading.Lock()

    def read(self, chunk: Chunk, optional: Collection[str] = ()) -> Raw:
        """An `optional` column that the chunk lacks reads as missing."""
        table = chunk.table
        for name in (name for name in optional if name not in chunk):
            table = table.append_column(name, pa.nulls(len(chunk), pa.string()))
        chunk = chunk if table is chunk.table else Chunk(chunk.origin, table)
        return {column.name: column.read(chunk, self.possible) for column in self.columns}

    def possible(self, column: Column, chunk: Chunk) -> set[int]:
        """The readings that the input shows: none, one, or both if it contradicts itself."""
        own = proven(column, chunk)
        if column.kind == "number" and len(own) != 1 and self.table.decimal_comma is not None:
            return {int(self.table.decimal_comma)}
        with self._lock:
            used = self._used[chunk.origin, column.name]
            used |= own or used or self._beside(column, chunk) or self._elsewhere(column, chunk)
            return set(used)

    def _beside(self, column: Column, chunk: Chunk) -> set[int]:
        """What the file's other number columns show. Dates cannot be settled this way."""
        glance = Chunk(chunk.origin, chunk.table[:GLANCE_ROWS])
        others = [one for one in self.columns if one.kind == column.kind == "number"]
        found = set().union(*(proven(other, glance) for other in others))
        return found if len(found) == 1 else set()

    def _elsewhere(self, column: Column, chunk: Chunk) -> set[int]:
        if column.name not in self._searched:
            by_file: dict[str, set[int]] = defaultdict(set)
            for other in self.table.chunks():
                by_file[other.origin] |= proven(column, other)
            self._searched[column.name] = by_file
        by_file = self._searched[column.name]
        found = by_file.get(chunk.origin) or set().union(*by_file.values())
        if not found and column.kind == "number" and column.reading is None:
            found = numbers.by_grouping(cells.present(chunk.column(column.name)))
        return found


def proven(column: Column, chunk: Chunk) -> set[int]:
    """The readings that some cell of the chunk has as its only one."""
    if column.name not in chunk:
        return set()
    try:
        if not cells.is_text((values := cells.single(chunk.column(column.name))).type):
            return set()
    except cells.CellError:
        return set()
    distinct = pc.unique(values)
    marked = distinct.filter(cells.matches(distinct, r"[-.,/．，]"))
    return column.parse(cells.as_tensor(marked)).proven if len(marked) else set()
