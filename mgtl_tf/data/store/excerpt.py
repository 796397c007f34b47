"""The rows of a large target that are held in memory. The held-out rows are cut from them, and the
rest streams into training as a source does."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mgtl_tf.data.io.tables import Chunk, Table, in_chunks
from mgtl_tf.data.schema import row_keys, sample
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.copies import is_among
from mgtl_tf.data.schema.labels import DROPPED
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.reader import Cleaner
from mgtl_tf.errors import UserError
from mgtl_tf.threads import map_ahead

SALT = 1 << 42  # so that being in the excerpt says nothing of a row's part


class Excerpt(NamedTuple):
    chunks: list[Chunk]
    numbers: np.ndarray  # each row's, among the rows read from its file
    rest: Rest


def load(table: Table, most: float = np.inf) -> Drawn:
    """All rows, or a sample if there are over `most`."""
    chunks, held, rows = filter(len, table.chunks()), list[Chunk](), 0
    for chunk in chunks:
        held.append(chunk)
        if (rows := rows + len(chunk)) > most:
            passed = (held.pop(0) for _ in range(len(held)))
            return Drawn(table, *sample.draw(chain(passed, chunks)))
    if not rows:
        raise UserError(f"{table.name} has no rows.")
    return Drawn(table, held, rows)


def take(
    drawn: Drawn,
    size: float,
    cleaner: Cleaner,
    labels_of: Callable[[Chunk], np.ndarray],
    group: Column | None,
) -> Excerpt:
    """From the table that was `drawn` from: about `size` of the rows with a label, which may be few
    among many, and at most as many of the others."""
    labels = np.concatenate(list(map(labels_of, drawn.chunks)))
    table, draws_of = drawn.table, _drawing(drawn, cleaner, labels, group)
    labelled = max(drawn.rows * _has_label(labels).mean(), 1)

    def chosen(part: tuple[Chunk, int]) -> tuple[Chunk, int, np.ndarray]:
        share = size / np.where(_has_label(labels_of(part[0])), labelled, drawn.rows)
        return *part, np.flatnonzero(draws_of(*part) < share)

    by_file, read = defaultdict[tuple, list](list), Counter[str]()
    for chunk, start, rows in map_ahead(chosen, _with_starts(table, drawn.rows)):
        found = chunk.table.take(rows), read[chunk.origin] + rows, start + rows
        by_file[chunk.origin, str(chunk.table.schema)].append(found)
        read[chunk.origin] += len(chunk)
    chunks = [
        Chunk(origin, part)
        for (origin, _), own in by_file.items()
        for part in in_chunks(pa.concat_tables(rows for rows, _, _ in own))
        if len(part)
    ]
    _, numbers, places = zip(*chain(*by_file.values()), strict=True)
    return Excerpt(chunks, np.concatenate(numbers), Rest(drawn, np.sort(np.concatenate(places))))


def _has_label(labels: np.ndarray) -> np.ndarray:
    return np.isfinite(labels) & (labels != DROPPED)


def _drawing(
    drawn: Drawn, cleaner: Cleaner, labels: np.ndarray, group: Column | None
) -> Callable[[Chunk, int], np.ndarray]:
    """Gives each row a number below 1 that follows from its contents, so copies share theirs, and
    so does a small group. Rows that are equal by chance each have their own, by their place."""
    table, by = drawn.table, group and Cleaner([group])
    cells = cleaner.keys(table, drawn.chunks)
    names = row_keys.identifying(cleaner.columns, drawn.chunks, cells, drawn.share)
    keys = row_keys.row_keys(cells, names)
    by_chance = np.unique(keys[row_keys.alike_by_chance(keys, labels)])
    large = np.zeros(1, np.int64)  # 0 is no group
    if by:
        (sampled,) = by.keys(table, drawn.chunks).values()
        groups, counts = np.unique(sampled, return_counts=True)
        large = np.union1d(large, groups[counts > row_keys.MOST_COPIES])

    def draws(chunk: Chunk, start: int) -> np.ndarray:
        units = row_keys.row_keys(cleaner.keys(table, [chunk]), names)
        places = np.arange(start, start + len(chunk), dtype=np.uint64)
        units = np.where(is_among(by_chance, units), places, units)
        if by:
            (own,) = by.keys(table, [chunk]).values()
            units = np.where(is_among(large, own), units, own.astype(np.uint64))
        return row_keys.mixed(units, [SALT]) / 2.0**64

    return draws


class Rest(Table):
    """The rows of the table that was `drawn` from, but for those at the sorted `places`."""

    def __init__(self, drawn: Drawn, places: np.ndarray) -> None:
        self.table, self.places, self.rows = drawn.table, places, drawn.rows - len(places)
        self.name = drawn.table.name

    def chunks(self) -> Iterator[Chunk]:
        for chunk, start in _with_starts(self.table, self.rows + len(self.places)):
            yield chunk.where(~is_among(self.places, start + np.arange(len(chunk))))


def _with_starts(table: Table, rows: int) -> Iterator[tuple[Chunk, int]]:
    start = 0
    for chunk in filter(len, table.chunks()):
        yield chunk, start
        start += len(chunk)
    sample.need_unchanged(table, rows, start)
