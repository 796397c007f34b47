"""Cuts validation and test rows out of the target when the user gives none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import gin
import numpy as np
import tensorflow as tf
from pydantic import Field

from mgtl_tf.bounds import Whole
from mgtl_tf.data.features.fields import Category
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.cells import Column
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.errors import UserError


@gin.configurable
@dataclass(frozen=True)
class Split:
    """At random; or the latest rows, by `time_column`; or whole groups, by `group_column`.

    The split has a seed of its own, so that runs with different seeds share their test rows.
    """

    share: Annotated[float, Field(gt=0, lt=0.5)] = 0.1  # each, for validation and for test
    time_column: str | None = None
    group_column: str | None = None
    seed: Whole = 0

    def cut(self, chunks: Sequence[Chunk], held_out: int) -> list[list[Chunk]]:
        """The training rows, then `held_out` further parts."""
        if self.time_column and self.group_column:
            raise UserError("Bind Split.time_column or Split.group_column, not both.")
        order = self._order(chunks)
        # Equal keys share a rank, so no group or instant lands on both sides of a cut.
        rank = np.searchsorted(np.sort(order), order)
        cuts = np.round(len(order) * (1 - self.share * np.arange(held_out, 0, -1)))
        parts = np.split(np.digitize(rank, cuts), np.cumsum([len(c) for c in chunks])[:-1])
        return [
            [chunk.take(np.flatnonzero(p == part)) for chunk, p in zip(chunks, parts, strict=True)]
            for part in range(held_out + 1)
        ]

    def _order(self, chunks: Sequence[Chunk]) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        if name := self.time_column:
            column = Column(name, "timestamp", time_format=Columns().time_format(name))
            return np.concatenate([column.read(chunk) for chunk in chunks])
        if self.group_column:
            groups = read_groups(chunks, self.group_column)
            return rng.permutation(groups.max(initial=0) + 1)[groups]
        return rng.permutation(sum(map(len, chunks)))


def read_groups(chunks: Sequence[Chunk], name: str) -> np.ndarray:
    """Each row's group, numbered from 0."""
    read = (Column(name, "category").read(chunk) for chunk in chunks)
    values = tf.concat([tf.gather(cells.distinct, cells.places) for cells in read], 0)
    return tf.unique(Category(name, [], 1, fold_case=False).normal(values)).idx.numpy()
