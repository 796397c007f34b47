"""The processes of one run, and how they exchange values."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf import messages
from mgtl_tf.errors import UserError

# tf.distribute numbers its own collectives from 1.
GROUP_KEY = 1 << 20
PIECE_WORDS = 1 << 22  # gRPC carries at most 2 GB in a message
LOST_CONTACT = tf.errors.UnavailableError, tf.errors.CancelledError, tf.errors.AbortedError


@dataclass(frozen=True)
class Workers:
    """Worker 0 is the chief. All must make the same exchanges in the same order."""

    index: int = 0
    count: int = 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    @property
    def own(self) -> slice:
        """This worker's part of rows that all have."""
        return slice(self.index, None, self.count)

    def gather(self, value: Any) -> list[Any]:
        """Every worker's `value`, which has to fit a message. Raises the error of any worker that
        failed instead."""
        if self.count == 1:
            return [value]
        values = self._exchange(value)
        for index, received in enumerate(values):
            if isinstance(received, UserError):
                raise _Heard(f"Worker {index}: {received}")
        return values

    def from_chief(self, value: Any) -> Any:
        return self.gather(value if self.is_chief else None)[0]

    def counted(self, counts: Counter[str]) -> Counter[str]:
        """The sum over workers."""
        return sum(map(Counter[str], self.gather(counts)), Counter[str]())

    def total(self, counts: np.ndarray) -> np.ndarray:
        """The sum over workers of int64 vectors of one length."""
        if self.count == 1:
            return counts
        pieces = np.split(counts, range(PIECE_WORDS, len(counts), PIECE_WORDS))
        return np.concatenate([self._all_reduce(piece) for piece in pieces])

    @contextmanager
    def together(self) -> Iterator[None]:
        """All leave the block at once, and a user's mistake that one meets stops them all."""
        with self._noticing_loss():
            try:
                yield
            except UserError as error:
                if self.count > 1 and not isinstance(error, _Heard):
                    self._exchange(error)
                raise
            self.gather(None)

    @contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except LOST_CONTACT as error:
            if self.count == 1:
                raise
            raise UserError(
                "Another worker has stopped or cannot be reached. Start the same command on all "
                "of them again, and the run carries on."
            ) from error

    def _exchange(self, value: Any) -> list[Any]:
        message = messages.pack(value)
        sizes = self.total(len(message) * (np.arange(self.count) == self.index))
        before, after = sizes[: self.index].sum(), sizes[self.index + 1 :].sum() + -sizes.sum() % 8
        joined = self.total(
            np.pad(np.frombuffer(message, np.uint8), (before, after)).view(np.int64)
        )
        parts = np.split(joined.view(np.uint8), np.cumsum(sizes))[:-1]
        return [messages.unpack(part.data) for part in parts]

    def _all_reduce(self, words: np.ndarray) -> np.ndarray:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=words,
                group_size=self.count,
                group_key=GROUP_KEY,
                instance_key=next(_instance_keys),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            ).numpy()


class _Heard(UserError):
    """Another worker's error, which all the others have heard too."""


_instance_keys = itertools.count(1)
ALONE = Workers()
