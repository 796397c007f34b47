"""A bounded, uniform sample of rows, from which the schema and the vocabularies are learnt."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.errors import UserError

MAX_ROWS = 400_000
MAX_CELLS = 16_000_000
MAX_BYTES = 512 << 20  # for rows with long lists or texts


class Drawn(NamedTuple):
    """A sample of one input."""

    table: Table
    chunks: Sequence[Chunk]
    rows: int  # that it was drawn from

    @property
    def share(self) -> float:
        return sum(map(len, self.chunks)) / self.rows


def draw(chunks: Iterable[Chunk], tables: int = 1) -> tuple[list[Chunk], int]:
    """A uniform sample in one pass, and the number of rows passed. `tables` share the bound.

    Each row draws a number, and those under a falling bar stay. So the sample does not depend
    on how the rows are cut into chunks and files.
    """
    rng = np.random.default_rng(0)
    held: list[tuple[Chunk, np.ndarray]] = []
    total, size, kept, bar, limit = 0, 0, 0, 1.0, MAX_ROWS // tables
    for chunk in chunks:
        total, size = total + len(chunk), size + chunk.table.nbytes
        if size > MAX_BYTES // tables:
            limit = min(limit, MAX_BYTES // tables * total // size)
        limit = min(limit, MAX_CELLS // tables // max(len(chunk.names), 1))
        held.append(_under(bar, chunk, rng.random(len(chunk))))
        kept += len(held[-1][0]) + 1  # an empty part costs something too
        if kept > 1.25 * limit:
            (held, bar), kept = _trim(held, limit, bar), limit
    return [chunk for chunk, _ in _trim(held, limit, bar)[0]], total


def need_unchanged(table: Table, before: int, now: int) -> None:
    """Given how many rows two passes found."""
    if before != now:
        raise UserError(
            f"{table.name} changed while it was being read: it had {before:,} rows, and then "
            f"{now:,}. Run the command again."
        )


def _under(bar: float, chunk: Chunk, draws: np.ndarray) -> tuple[Chunk, np.ndarray]:
    return chunk.take(np.flatnonzero(draws < bar)), draws[draws < bar]


def _trim(
    held: Sequence[tuple[Chunk, np.ndarray]], limit: int, bar: float
) -> tuple[list[tuple[Chunk, np.ndarray]], float]:
    draws = np.concatenate([np.full(limit + 1, bar), *(draws for _, draws in held)])
    bar = float(np.partition(draws, limit)[limit])
    by_origin: dict[tuple, list[tuple[Chunk, np.ndarray]]] = {}
    for part in held:
        by_origin.setdefault((part[0].origin, str(part[0].table.schema.types)), []).append(
            _under(bar, *part)
        )
    return [
        (
            Chunk(origin, pa.concat_tables(chunk.table for chunk, _ in parts)),
            np.concatenate([draws for _, draws in parts]),
        )
        for (origin, _), parts in by_origin.items()
    ], bar
