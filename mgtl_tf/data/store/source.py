"""One source on its way into training: sampled once, then read without the held-out rows."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from mgtl_tf.data.features.fields import Clean
from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.data.schema.copies import Copies, Keyed
from mgtl_tf.data.schema.row_keys import CellKeys, row_keys
from mgtl_tf.data.schema.sample import Drawn, need_unchanged
from mgtl_tf.data.schema.trained import TrainedRows, is_recordable
from mgtl_tf.data.store.target import Target
from mgtl_tf.errors import UserError
from mgtl_tf.workers import Workers

COPIES = "that are copies of the target's"


class Source:
    def __init__(self, drawn: Drawn, share: Table, target: Target, workers: Workers) -> None:
        """`share` is this worker's part of the source that was `drawn` from."""
        self.drawn, self.share, self.target, self.workers = drawn, share, target, workers
        self.table, self.left_out = drawn.table, Counter[str]()
        names = [column.name for column in target.cleaner.columns]
        self.lacking = [n for n in names if not any(n in chunk for chunk in drawn.chunks)]
        if len(self.lacking) == len(names):
            raise UserError(
                f"The source {self.table.name} shares no feature column with the target."
            )
        by = target.split_column
        self._has_split_column = by and any(by.name in chunk for chunk in drawn.chunks)
        self._sample = [target.cleaner(self.table, chunk, self.lacking) for chunk in drawn.chunks]
        self._names = self._shared_names()
        keyed = [
            self._keyed(c, keys) for c, (_, keys) in zip(drawn.chunks, self._sample, strict=True)
        ]
        sample = Keyed(*map(np.concatenate, zip(*keyed, strict=True)))
        self.copies = Copies(target.keyed(self._names), target.held_out, sample, drawn.share)
        if self.copies.needs_counts:
            is_whole = drawn.share == 1 and workers.count == 1
            self.copies.count([sample] if is_whole else self._all_keyed(), target.files, workers)
        # Which of the sampled rows may train.
        self.usable = [
            ~self.copies.surely(rows) & ~self._barred(chunk)
            for chunk, rows in zip(drawn.chunks, keyed, strict=True)
        ]

    def sample(self) -> list[Clean]:
        """The sampled chunks' clean cells. They are handed over once, to free their memory."""
        parts, self._sample = self._sample, []
        return [{k: v for k, v in clean.items() if k not in self.lacking} for clean, _ in parts]

    def chunks(self) -> Iterator[Chunk]:
        rows = 0
        for chunk in self.share.chunks():
            rows += len(chunk)
            yield chunk
        need_unchanged(self.table, self.drawn.rows, sum(self.workers.gather(rows)))

    def admit(
        self, record: TrainedRows, chunk: Chunk, keys: CellKeys, labels: np.ndarray
    ) -> np.ndarray:
        """Which of the next rows may train. Those are added to the `record`."""
        copies = self.copies.take(Keyed(row_keys(keys, self._names), labels))
        barred = self._barred(chunk)
        self.left_out[COPIES] += int(copies.sum())
        self.left_out[self.target.split.reason] += int(np.sum(barred & ~copies))
        admitted = ~(copies | barred)
        if is_recordable(self.drawn.rows, self.copies.by_chance):
            record.add(row_keys(keys, self.target.identifying)[admitted])
        return admitted

    def notes(self) -> Iterator[str]:
        for reason, rows in self.workers.counted(self.left_out).items():
            yield f"Left out {rows:,} rows of {self.table.name} {reason}."
        if (by := self.target.split_column) and not self._has_split_column:
            yield f"{self.table.name} has no column {by.name!r}, so the cut cannot hold for it."

    def _shared_names(self) -> list[str]:
        """A column that is constant in the target counts too, if the source has its value."""

        def is_useful(name: str) -> bool:
            own = self.target.keys[name]
            occurs = any(np.any(keys[name] == own[0]) for _, keys in self._sample)
            return name in self.target.identifying or bool(np.all(own == own[0])) and occurs

        return [name for name in self.target.keys if name not in self.lacking and is_useful(name)]

    def _keyed(self, chunk: Chunk, keys: CellKeys) -> Keyed:
        return Keyed(row_keys(keys, self._names), self.target.read_labels(self.table, chunk))

    def _all_keyed(self) -> Iterator[Keyed]:
        for chunk in self.share.chunks():
            yield self._keyed(chunk, self.target.cleaner(self.table, chunk, self.lacking)[1])

    def _barred(self, chunk: Chunk) -> np.ndarray:
        if not self._has_split_column:
            return np.zeros(len(chunk), bool)
        return self.target.barred_in(self.table, chunk)
