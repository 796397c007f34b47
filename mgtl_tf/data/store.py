"""Encoded rows on disk, read back as an endless shuffled stream."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

SHARD_BYTES = 16 << 20
TARGET = 0  # its domain index; the sources follow from 1


class Rows(NamedTuple):
    """NumPy arrays or tensors, with rows along the first axis."""

    ids: Any  # int32 [rows, slots]
    label: Any  # float32
    weight: Any  # float32; 0 where a target row has no label
    domain: Any  # int32

    def take(self, rows: Any) -> "Rows":
        if tf.is_tensor(self.ids):
            return Rows(*(tf.gather(part, rows) for part in self))
        return Rows(*(part[rows] for part in self))

    def as_target(self) -> "Rows":
        """The rows as if the target's, so that they train the head that will serve it."""
        return self._replace(domain=self.domain * TARGET)

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        concat = tf.concat if tf.is_tensor(parts[0].ids) else np.concatenate
        return Rows(*(concat(columns, 0) for columns in zip(*parts, strict=True)))


class Store:
    """Rows go to shards at random and a shard is shuffled as it is read, so a file sorted by time
    or label comes out fully mixed while memory holds one shard."""

    def __init__(self, folder: Path, slots: int, table_size: int, expected_rows: int) -> None:
        folder.mkdir(parents=True)
        self.record = np.dtype(
            [("ids", "i4", (slots,)), ("label", "f4"), ("weight", "f4"), ("domain", "i4")]
        )
        shards = expected_rows * self.record.itemsize // SHARD_BYTES + 1
        self.paths = [folder / str(shard) for shard in range(shards)]
        self.sizes = np.zeros(shards, np.int64)
        self.id_counts = np.zeros(table_size, np.int64)
        self.weight = self.positive_weight = 0.0
        self._rng = np.random.default_rng(0)
        self._loaded: tuple[tuple[int, ...], np.ndarray] | None = None

    def __len__(self) -> int:
        return int(self.sizes.sum())

    @property
    def base_rate(self) -> float:
        """The share of positives, kept off 0 and 1."""
        unit = self.weight / max(len(self), 1) or 1.0
        return (self.positive_weight + unit / 2) / (self.weight + unit)

    def append(self, rows: Rows) -> None:
        records = np.empty(len(rows.ids), self.record)
        for name, values in rows._asdict().items():
            records[name] = values
        shards = (self._rng.random(len(records)) * len(self.paths)).astype(np.int64)
        sizes = np.bincount(shards, minlength=len(self.paths))
        parts = np.split(records[np.argsort(shards, kind="stable")], np.cumsum(sizes)[:-1])
        for path, part in zip(self.paths, parts, strict=True):
            with path.open("ab") as file:
                file.write(part.tobytes())
        self.sizes += sizes
        self.id_counts += np.bincount(rows.ids.ravel(), minlength=len(self.id_counts))
        self.weight += float(rows.weight.sum(dtype=np.float64))
        self.positive_weight += float((rows.weight * rows.label).sum(dtype=np.float64))

    def read(self, seed: int, start: int, count: int) -> Rows:
        """Rows `start` to `start + count` of the stream. Every pass has an order of its own."""
        parts = [np.empty(0, self.record)]
        while count:
            epoch, place = divmod(start, len(self))
            order = np.random.default_rng([seed, epoch]).permutation(len(self.paths))
            ends = np.cumsum(self.sizes[order])
            turn = int(np.searchsorted(ends, place, side="right"))
            shard = self._shard(seed, epoch, int(order[turn]))
            parts.append(shard[place - (ends[turn] - len(shard)) :][:count])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        records = np.concatenate(parts)
        return Rows(*(np.ascontiguousarray(records[name]) for name in Rows._fields))

    def sample(self, count: int) -> Rows:
        """Up to `count` distinct rows, the same for every seed."""
        return self.read(0, 0, min(count, len(self)))

    def _shard(self, *key: int) -> np.ndarray:
        if self._loaded is None or self._loaded[0] != key:
            records = np.fromfile(self.paths[key[-1]], self.record)
            self._loaded = key, records[np.random.default_rng([*key, 1]).permutation(len(records))]
        return self._loaded[1]
