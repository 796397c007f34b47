"""Encoded rows on disk, read back as an endless shuffled stream."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from mgtl_tf.data.store.rows import DROPPED_WEIGHT, Rows
from mgtl_tf.workers import ALONE, Workers

WINDOW_BYTES = 16 << 20
BLOCK_BYTES = 32 << 10


class Store:
    """Rows lie in one file, in the order given, and are read a window at a time.

    A window is blocks from evenly spaced places in the file, shuffled together. So rows sorted by
    time or label come out mixed, and neither memory nor a row's cost depends on their number.
    """

    def __init__(self, path: Path, slots: int, table_size: int, context_fields: int = 0) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.path, self.slots, self.workers = path, slots, ALONE
        # Words have 4 bytes. The context has a file of its own, so that it does not move the
        # windows: a row's turn depends on the model's columns alone.
        self.words, self.context_fields = slots + 3, context_fields  # + label, weight and domain
        self._context_path = path.with_suffix(".context")
        self._context_path.write_bytes(b"")
        self.own_rows = self._rows = 0
        self.id_counts = np.zeros(table_size, np.int64)
        self.weight = 0.0
        self._read_by(self._records)

    def _read_by(self, records: Callable[[int], np.ndarray]) -> None:
        # A read mostly carries on where the last one ended.
        self._epoch = lru_cache(1)(self._plan_epoch)
        self._window = lru_cache(1)(partial(_shuffled, records))

    def __len__(self) -> int:
        return self._rows

    def append(self, rows: Rows) -> None:
        floats = np.stack([rows.label, rows.weight], 1, dtype=np.float32).view(np.int32)
        records = np.concatenate([rows.ids, floats, rows.domain[:, None]], 1, dtype=np.int32)
        for path, words in ((self.path, records), (self._context_path, rows.context)):
            with path.open("ab") as file:
                file.write(words.tobytes())
        self.own_rows = self._rows = self.own_rows + len(records)
        used = np.bincount(rows.ids.ravel())
        self.id_counts[: len(used)] += used
        self.weight += float(rows.weight.sum(dtype=np.float64))

    def beside(self, name: str, parts: Iterable[Rows]) -> Store:
        """A store of other rows of the same kind, which the same workers share."""
        store = Store(
            self.path.with_name(name), self.slots, len(self.id_counts), self.context_fields
        )
        for rows in parts:
            store.append(rows)
        store.count_all(self.workers)
        return store

    def marking(self, keep: Callable[[Rows], np.ndarray]) -> Store:
        """The same stream, with `DROPPED_WEIGHT` for the rows not to `keep`. It asks once for each
        row, and remembers the answer in a bit."""

        @cache
        def dropped(window: int) -> np.ndarray:
            return np.packbits(~keep(self._as_rows(self._records(window))))

        def marked(window: int) -> np.ndarray:
            records = self._records(window).copy()
            rows = np.flatnonzero(np.unpackbits(dropped(window)))
            records.view(np.float32)[rows, self.slots + 1] = DROPPED_WEIGHT
            return records

        store = copy.copy(self)
        store._read_by(marked)
        return store

    def scan(self) -> Iterator[Rows]:
        """This worker's rows once, a window at a time."""
        size = WINDOW_BYTES // (self.words * 4) + 1
        for start in range(0, self.own_rows, size):
            yield self.read(0, start, min(size, self.own_rows - start))

    def count_all(self, workers: Workers) -> None:
        """From now on the length and the counts are those of all the workers' shares together."""
        sums = np.sum(workers.gather([self.own_rows, self.weight]), 0)
        self._rows, self.weight = int(sums[0]), float(sums[1])
        self.id_counts, self.workers = workers.total(self.id_counts), workers

    def read(self, seed: int, start: int, count: int) -> Rows:
        """Rows `start` to `start + count` of the stream. Every pass has an order of its own."""
        parts = [np.empty((0, self.words + self.context_fields), np.int32)]
        while count:
            epoch, place = divmod(start, self.own_rows)
            order, starts = self._epoch(seed, epoch)
            turn = int(np.searchsorted(starts, place, side="right")) - 1
            records, shuffled = self._window(seed, epoch, int(order[turn]))
            parts.append(records.take(shuffled[place - starts[turn] :][:count], 0))
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return self._as_rows(np.concatenate(parts))

    def sample(self, count: int) -> Rows:
        """Up to `count` distinct rows, the same for every seed."""
        return self.read(0, 0, min(count, self.own_rows))

    def sample_of_all(self, count: int) -> Rows:
        """The same, from all the workers' shares. Each of them has to call it."""
        shares = self.workers.gather(self.sample(count // self.workers.count))
        return Rows.join([Rows(*one) for one in shares])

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

    def _as_rows(self, records: np.ndarray) -> Rows:
        parts = np.split(records, self.slots + np.arange(4), 1)
        ids, label, weight, domain, context = (part.copy() for part in parts)
        floats = [part[:, 0].view(np.float32) for part in (label, weight)]
        return Rows(ids, floats[0], floats[1], domain[:, 0], context)

    def _records(self, window: int) -> np.ndarray:
        block = self._block_rows
        starts = range(window * block, self.own_rows, self._windows * block)
        records = _read_blocks(self.path, self.words, starts, block)
        if self.context_fields:
            context = _read_blocks(self._context_path, self.context_fields, starts, block)
            records = np.concatenate([records, context], 1)
        return records


def _shuffled(
    records_of: Callable[[int], np.ndarray], seed: int, epoch: int, window: int
) -> tuple[np.ndarray, np.ndarray]:
    records = records_of(window)
    return records, np.random.default_rng([seed, epoch, window, 1]).permutation(len(records))


def _read_blocks(path: Path, words: int, starts: range, rows: int) -> np.ndarray:
    blocks = []
    with path.open("rb") as file:
        for start in starts:
            file.seek(start * words * 4)
            blocks.append(file.read(rows * words * 4))
    return np.frombuffer(b"".join(blocks), np.int32).reshape(-1, words)
