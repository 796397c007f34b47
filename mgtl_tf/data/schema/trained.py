"""Remembers which rows a model has trained on, so that a warm start holds none of them out."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.copies import Keyed
from mgtl_tf.data.schema.row_keys import alike_by_chance, mixed, numbered

BITS, PROBES = 1 << 28, 3
VALIDATED = 1 << 40  # salts the keys of validation rows
MAX_ROWS = 50_000_000  # with more, every row would seem to be known


class TrainedRows:
    """A Bloom filter of row keys, which are made of `columns`. No row can be read out of it.

    It never misses a row. Now and then it claims one too many, which only keeps that row in
    training: 1 in 100,000 after 2 million rows, and 1 in 100 after 20 million.
    """

    def __init__(self, columns: Sequence[Column], words: np.ndarray | None = None) -> None:
        self.columns = list(columns)
        self.words = np.zeros(BITS // 64, np.uint64) if words is None else words

    def add(self, keys: np.ndarray) -> None:
        np.bitwise_or.at(self.words, *self._probes(keys))

    def holds(self, keys: np.ndarray) -> np.ndarray:
        words, bits = self._probes(keys)
        return (self.words[words] & bits != 0).all(0)

    def add_validated(self, rows: Keyed, validated: np.ndarray) -> None:
        """Validation rows teach the members that do not validate on them. So they may validate a
        later run too, but never test it."""
        self.add(mixed(rows.keys[validated & ~alike_by_chance(*rows)], [VALIDATED]))

    def has_validated(self, keys: np.ndarray) -> np.ndarray:
        return self.holds(mixed(keys, [VALIDATED]))

    def add_target(self, rows: Keyed, trained: np.ndarray, own: np.ndarray) -> None:
        """`own` are the rows of the target's own file. Of rows that are alike by chance, it notes
        the first, the second and so on, since next week's may be other events."""
        self.add(numbered(*rows.where(own))[trained[own]])
        self.add(rows.keys[trained & ~alike_by_chance(*rows)])

    def holds_target(self, rows: Keyed, own: np.ndarray) -> np.ndarray:
        found = self.holds(rows.keys) & ~alike_by_chance(*rows)
        found[own] |= self.holds(numbered(*rows.where(own)))
        return found

    def _probes(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = mixed(keys, np.arange(PROBES)[:, None]) % np.uint64(BITS)
        return places >> np.uint64(6), np.uint64(1) << (places & np.uint64(63))


def is_recordable(rows: int, by_chance: np.ndarray) -> bool:
    """For a table that streams. If many of its rows are equal `by_chance`, recording them would
    mark future rows as trained on."""
    return bool(by_chance.mean() < 0.1) and rows <= MAX_ROWS


def save(path: Path, records: Sequence[TrainedRows]) -> None:
    """One record per set of columns that this run and those before it have had."""
    arrays: dict[str, Any] = {}
    for number, record in enumerate(records):
        used = record.words != 0
        arrays |= {f"used{number}": np.packbits(used), f"words{number}": record.words[used]}
    columns = json.dumps([list(map(asdict, record.columns)) for record in records])
    np.savez_compressed(path, columns=columns, allow_pickle=False, **arrays)


def load(path: Path) -> list[TrainedRows]:
    records = []
    with np.load(path) as stored:
        for number, columns in enumerate(json.loads(str(stored["columns"]))):
            records.append(TrainedRows(list(map(Column.from_json, columns))))
            used = np.unpackbits(stored[f"used{number}"]).astype(bool)
            records[-1].words[used] = stored[f"words{number}"]
    return records
