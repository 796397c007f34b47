"""Encoded rows on disk, read back as an endless shuffled stream."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from mgtl_tf.data.store.rows import Rows
from mgtl_tf.workers import Workers

WINDOW_BYTES = 16 << 20
BLOCK_BYTES = 32 << 10


class Store:
    """Rows lie in one file, in the order given, and are read a window at a time.

    A window is blocks from evenly spaced places in the file, shuffled together. So rows sorted by
    time or label come out mixed, and neither memory nor a row's cost depends on their number.
    """

    def __init__(self, path: Path, slots: int, table_size: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.path, self.words = path, slots + 3  # of 4 bytes: the ids, label, weight and domain
        self.own_rows = self._rows = 0
        self.id_counts = np.zeros(table_size, np.int64)
        self.weight = 0.0
        # A read mostly carries on where the last one ended.
        self._epoch = lru_cache(1)(self._plan_epoch)
        self._window = lru_cache(1)(self._load_window)

    def __len__(self) -> int:
        return self._rows

    def append(self, rows: Rows) -> None:
        floats = np.stack([rows.label, rows.weight], 1, dtype=np.float32).view(np.int32)
        records = np.concatenate([rows.ids, floats, rows.domain[:, None]], 1, dtype=np.int32)
        with self.path.open("ab") as file:
            file.write(records.data)
        self.own_rows = self._rows = self.own_rows + len(records)
        used = np.bincount(rows.ids.ravel())
        self.id_counts[: len(used)] += used
        self.weight += float(rows.weight.sum(dtype=np.float64))

    def count_all(self, workers: Workers) -> None:
        """From now on the length and the counts are those of all the workers' shares together."""
        sums = np.sum(workers.gather([self.own_rows, self.weight]), 0)
        self._rows, self.weight = int(sums[0]), float(sums[1])
        self.id_counts = workers.total(self.id_counts)

    def read(self, seed: int, start: int, count: int) -> Rows:
        """Rows `start` to `start + count` of the stream. Every pass has an order of its own."""
        parts = [np.empty((0, self.words), np.int32)]
        while count:
            epoch, place = divmod(start, self.own_rows)
            order, starts = self._epoch(seed, epoch)
            turn = int(np.searchsorted(starts, place, side="right")) - 1
            records, shuffled = self._window(seed, epoch, int(order[turn]))
            parts.append(records.take(shuffled[place - starts[turn] :][:count], 0))
            start, count = start + len(parts[-1]), count - len(parts[-1])
        joined = np.concatenate(parts)
        label, weight = (joined[:, word].copy().view(np.float32) for word in (-3, -2))
        return Rows(joined[:, :-3].copy(), label, weight, joined[:, -1].copy())

    def sample(self, count: int) -> Rows:
        """Up to `count` distinct rows, the same for every seed."""
        return self.read(0, 0, min(count, self.own_rows))

    @property
    def _windows(self) -> int:
        return self.own_rows * self.words * 4 // WINDOW_BYTES + 1

    @property
    def _block_rows(self) -> int:
        return max(BLOCK_BYTES // (self.words * 4), 1)

    def _plan_epoch(self, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The windows' order, and where in the epoch each one starts."""
        windows, block = self._windows, self._block_rows
        rounds, rest = divmod(self.own_rows, windows * block)
        order = np.random.default_rng([seed, epoch]).permutation(windows)
        sizes = rounds * block + np.clip(rest - order * block, 0, block)
        return order, np.cumsum(sizes) - sizes

    def _load_window(self, seed: int, epoch: int, window: int) -> tuple[np.ndarray, np.ndarray]:
        size, blocks = self._block_rows * self.words * 4, []
        with self.path.open("rb") as file:
            for place in range(window * size, self.own_rows * self.words * 4, self._windows * size):
                file.seek(place)
                blocks.append(file.read(size))
        records = np.frombuffer(b"".join(blocks), np.int32).reshape(-1, self.words)
        return records, np.random.default_rng([seed, epoch, window, 1]).permutation(len(records))
