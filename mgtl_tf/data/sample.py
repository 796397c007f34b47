"""A bounded, uniform sample of rows, from which the schema and the vocabularies are learnt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf

from mgtl_tf.data.cells import Column
from mgtl_tf.data.tables import Chunk

MAX_ROWS = 400_000
MAX_CELLS = 16_000_000


def draw(chunks: Iterable[Chunk], tables: int = 1) -> tuple[list[Chunk], int]:
    """A uniform sample in one pass, and the number of rows passed. `tables` share the bound.

    Each row draws a number, and those under a falling bar stay. So the sample does not depend
    on how the rows are cut into chunks and files.
    """
    rng = np.random.default_rng(0)
    held: list[tuple[Chunk, np.ndarray]] = []
    total, bar, limit = 0, 1.0, MAX_ROWS // tables
    for chunk in chunks:
        total += len(chunk)
        limit = min(limit, MAX_CELLS // tables // max(len(chunk.names), 1))
        held.append(_under(bar, chunk, rng.random(len(chunk))))
        if sum(len(part) for part, _ in held) > 1.25 * limit:
            held, bar = _trim(held, limit)
    return [chunk for chunk, _ in _trim(held, limit)[0]], total


def _under(bar: float, chunk: Chunk, draws: np.ndarray) -> tuple[Chunk, np.ndarray]:
    return chunk.take(np.flatnonzero(draws < bar)), draws[draws < bar]


def _trim(
    held: Sequence[tuple[Chunk, np.ndarray]], limit: int
) -> tuple[list[tuple[Chunk, np.ndarray]], float]:
    draws = np.concatenate([np.ones(limit + 1), *(draws for _, draws in held)])
    bar = float(np.partition(draws, limit)[limit])
    by_origin: dict[str, list[tuple[Chunk, np.ndarray]]] = {}
    for part in held:
        by_origin.setdefault(part[0].origin, []).append(_under(bar, *part))
    return [
        (
            Chunk(origin, pa.concat_tables(chunk.table for chunk, _ in parts)),
            np.concatenate([draws for _, draws in parts]),
        )
        for origin, parts in by_origin.items()
    ], bar


@dataclass(frozen=True)
class Sample:
    source: Sequence[Chunk]
    target: Sequence[Chunk]
    share: float  # of all training rows

    def read(self, column: Column) -> list[tf.Tensor]:
        chunks = (*self.target, *self.source)
        return [column.read(chunk) for chunk in chunks if column.name in chunk]
