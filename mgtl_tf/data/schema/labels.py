"""Label values → positive, negative or dropped, and row weights."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gin
import numpy as np
import pyarrow as pa

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.column import Column
from mgtl_tf.errors import UserError

DROPPED = -1.0
UNLABELLED = "no label"
STANDARD = {
    **dict.fromkeys(["1", "true", "yes", "entailment", "entails"], 1.0),
    **dict.fromkeys(["0", "false", "no", "neutral"], 0.0),
    **dict.fromkeys(["contradiction", "-"], DROPPED),
}


@gin.configurable
@dataclass(frozen=True)
class Labels:
    """Values listed here add to the standard ones and override them."""

    column: str = "label"
    positive: Sequence[Any] = ()
    negative: Sequence[Any] = ()
    dropped: Sequence[Any] = ()
    weight_column: str | None = None

    def settled(self, chunks: Sequence[Chunk]) -> "Labels":
        """For a label with two values, naming one is enough, and -1 beside 1 needs no naming."""
        found = {_normal(value) for chunk in chunks for value in self._coded(chunk)[0].to_pylist()}
        found -= {*cells.MISSING, *map(_normal, self.dropped)}
        if len(found) != 2 or self.positive and self.negative:
            return self
        if self.negative:
            return replace(self, positive=_the_other(found, self.negative))
        positive = self.positive or ["1"] * ("-1" in found)
        return replace(self, negative=_the_other(found, positive))

    def read(self, chunk: Chunk, tally: Counter[str], keep_unlabelled: bool = False) -> np.ndarray:
        """1, 0, NaN (no label) or DROPPED per row. `tally` counts the dropped by their value."""
        distinct, rows = self._coded(chunk)
        meanings = dict(STANDARD)
        for values, meaning in ((self.positive, 1), (self.negative, 0), (self.dropped, DROPPED)):
            meanings |= dict.fromkeys(map(_normal, values), meaning)
        labels = []
        for value, count in zip(distinct.to_pylist(), np.bincount(rows), strict=True):
            word = _normal(value)
            if word not in meanings and word not in cells.MISSING:
                raise UserError(
                    f"{chunk.origin}: the label {self.column!r} has the value {value[:60]!r}. "
                    "List it in Labels.positive, Labels.negative or Labels.dropped."
                )
            labels.append(meanings.get(word, np.nan if keep_unlabelled else DROPPED))
            if labels[-1] == DROPPED:
                tally[repr(word) if word in meanings else UNLABELLED] += int(count)
        return np.array(labels, np.float32)[rows]

    def _coded(self, chunk: Chunk) -> tuple[pa.Array, np.ndarray]:
        hint = "Name it with --label. A file with no header needs Csv.column_names."
        try:
            return cells.coded(chunk.column(self.column, hint))
        except (cells.CellError, pa.ArrowException) as error:
            raise UserError(f"{chunk.origin}: the label {self.column!r} {error}") from None

    def weights(self, chunk: Chunk) -> np.ndarray:
        """Rows weigh 1 in a file that has no weight column."""
        if self.weight_column is None or self.weight_column not in chunk:
            return np.ones(len(chunk), np.float32)
        weights = Column(self.weight_column, "number").read(chunk).numpy()
        if len(wrong := weights[~(np.isfinite(weights) & (weights >= 0))]):
            raise UserError(
                f"{chunk.origin}: the weight {self.weight_column!r} has the value {wrong[0]}. "
                "Weights are numbers from 0 up."
            )
        return weights


def _the_other(found: set[str], named: Sequence[Any]) -> list[str]:
    others = found - set(map(_normal, named))
    return list(others) if len(others) == 1 and STANDARD.get(min(others)) != DROPPED else []


def _normal(value: Any) -> str:
    word = unicodedata.normalize("NFKC", str(value)).strip().lower().removesuffix(".")
    try:
        return f"{float(word.replace(',', '.')):g}"
    except ValueError:
        return word
