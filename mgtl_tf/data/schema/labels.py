"""The label's column and the rows' weights. What a label means is up to an objective."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.column import Arbiter, Column
from mgtl_tf.errors import UserError

# A row's label is a float32. It is NaN if the row has none, and DROPPED if it is left out.
DROPPED = -np.inf
UNLABELLED = "no label"


@dataclass(frozen=True)
class Labels:
    """Where the label is, and what its values mean.

    Args:
        column: the label's column. `--label` sets it.
        positive: values of a binary label that count as 1, beside 1, true, yes and entailment.
        negative: values that count as 0, beside 0, false, no and neutral.
        dropped: values whose rows are left out.
        weight_column: a column that says how much each row counts.
    """

    column: str = "label"
    positive: Sequence[Any] = ()
    negative: Sequence[Any] = ()
    dropped: Sequence[Any] = ()
    weight_column: str | None = None

    def coded(self, chunk: Chunk) -> tuple[list[str], np.ndarray]:
        """The label's distinct cells, and each row's place among them."""
        hint = "Name it with --label. A file with no header needs Csv.column_names."
        try:
            distinct, places = cells.coded(chunk.column(self.column, hint))
        except (cells.CellError, pa.ArrowException) as error:
            raise UserError(f"{chunk.origin}: the label {self.column!r} {error}") from None
        return distinct.to_pylist(), places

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


class LabelReader(ABC):
    """The part of an objective that reading the data needs."""

    labels: Labels
    needs = "need two different labels"

    @abstractmethod
    def parse(self, chunk: Chunk, arbiter: Arbiter | None, dropped: Counter[str]) -> np.ndarray:
        """Each row's label. `dropped` counts the DROPPED rows by their value."""

    @abstractmethod
    def totals(self, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Sums over rows, from which `adapted` learns what is usual."""

    @abstractmethod
    def adapted(self, totals: np.ndarray) -> Self:
        """Given the `totals` of each domain's training rows, the target's first."""

    @abstractmethod
    def varies(self, totals: np.ndarray) -> bool:
        """Whether these rows have more than one label."""

    @abstractmethod
    def describe(self, totals: np.ndarray) -> str:
        """A few words on these rows' labels."""

    def if_constant(self, totals: np.ndarray) -> str:
        """What to tell a user whose rows all have one label."""
        return "Every label is the same."

    def read(
        self, chunk: Chunk, arbiter: Arbiter | None, dropped: Counter[str], keep_unlabelled: bool
    ) -> np.ndarray:
        labels = self.parse(chunk, arbiter, dropped)
        if not keep_unlabelled and (unlabelled := np.isnan(labels)).any():
            dropped[UNLABELLED] += int(unlabelled.sum())
            labels = np.where(unlabelled, np.float32(DROPPED), labels)
        return labels


def halves(labels: np.ndarray) -> np.ndarray:
    """Any labels as two classes: 1 above their median and 0 below, with NaN for no label. Binary
    labels stay as they are."""
    known = labels[np.isfinite(labels)]
    median = np.median(known) if len(known) else 0
    upper = labels > median if np.any(known > median) else labels >= median
    return np.where(np.isfinite(labels), upper, np.nan)


def normal(value: Any) -> str:
    """One spelling for all the ways to write a label's value."""
    word = unicodedata.normalize("NFKC", str(value)).strip().lower().removesuffix(".")
    try:
        return (
            word if word.isdigit() and len(word) > 15 else f"{float(word.replace(',', '.')):.15g}"
        )
    except ValueError:
        return word
