"""How far a scored column has moved from the one a model was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from mgtl_tf.data.features.fields import ANONYMOUS_ROWS, Buckets, Category, Field, Vector
from mgtl_tf.data.features.layout import MIDDLE_LEVEL
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.dates import YEAR

NEARLY_ALL, MOST = 0.9, 0.5
FEWEST_ROWS = 5  # with fewer, new users or empty cells may be chance
TALLIED_ROWS = 5_000  # of a chunk, evenly spaced
TAIL = 0.01  # of a number's rows, at either end, that its usual range leaves out
COMMON = 0.005  # the share from which a value is followed alone; rarer ones come and go by chance


def wasserstein(gap: np.ndarray, is_ordered: bool) -> float:
    """The distance, from 0 to 1, between two distributions whose shares differ by `gap`. Buckets
    lie in order. Categories are all 1 apart, which makes it the total variation."""
    if is_ordered:
        return float(np.abs(np.cumsum(gap)).sum() / (len(gap) - 1))
    return float(np.abs(gap).sum() / 2)


@dataclass
class Usual:
    """What one column was like in training. It holds no value of any row."""

    name: str
    slots: tuple[int, int]  # where a row of ids has the column
    missing_id: int
    unseen_ids: int  # how many follow `missing_id`
    is_vector: bool = False
    low: float | None = None  # well outside the usual range, for a number or a timestamp
    high: float | None = None
    missing_share: float = 0.0
    unseen_share: float = 0.0
    # In the target: the share of each bucket, or of each `common` id and then of all the others.
    shares: Sequence[float] = ()
    common: Sequence[int] | None = None

    @classmethod
    def of(cls, column: Column, preprocessor: Preprocessor, ids: np.ndarray) -> Usual:
        """`ids` are rows like those to be scored, which the vocabulary has not seen."""
        place = preprocessor.place_of(column)
        field, offset = preprocessor.fields[place], int(preprocessor.layout.offsets[place])
        start = sum(preprocessor.layout.slots[:place])
        unseen_ids = field.hash_buckets if isinstance(field, Category) else 0
        slots = start, start + field.slots
        usual = cls(column.name, slots, offset, unseen_ids, isinstance(field, Vector))
        if isinstance(field, Buckets) and len(field.edges) > 1:
            usual.low, usual.high = _bounds(field, ids[:, start] - offset, column)
        rows, missing, values, unseen, _ = usual.tally(ids, None).tolist()
        usual.missing_share, usual.unseen_share = missing / max(rows, 1), unseen / max(values, 1)
        return usual

    def tally(self, ids: np.ndarray, raw: Any) -> np.ndarray:
        """Rows, those that are missing; values, those that are unseen, and those out of range."""
        step = 1 + len(ids) // TALLIED_ROWS
        own = ids[::step, slice(*self.slots)] - self.missing_id
        present = own > 0
        far = np.zeros(0, bool)
        if self.is_vector:
            far = (own == 1) | (own == 2 * MIDDLE_LEVEL - 1)
        elif raw is not None and self.low is not None:
            numbers = raw.numpy()[::step]
            far = present[:, 0] & ((numbers < self.low) | (numbers > self.high))
        values, known = np.count_nonzero(present), np.count_nonzero(own > self.unseen_ids)
        return step * np.array(
            [len(own), np.count_nonzero(~present.any(1)), values, values - known, far.sum()]
        )

    def adapt(self, field: Field, counts: np.ndarray) -> None:
        """Notes the shares of the column's ids, from how often each occurs in the target."""
        if not (field.ordered or self.is_vector):
            is_common = counts >= max(COMMON * counts.sum(), ANONYMOUS_ROWS)
            is_common[1 : 1 + self.unseen_ids] = False
            self.common = np.flatnonzero(is_common).tolist()
            counts = np.r_[counts[is_common], counts[~is_common].sum()]
        self.shares = (counts / max(counts.sum(), 1)).round(6).tolist()

    def counts(self, ids: np.ndarray) -> np.ndarray:
        """The `tally`, and then how many values fall under each of the `shares`."""
        own = ids[:, slice(*self.slots)].ravel() - self.missing_id
        own = own[own >= 0]
        if self.common is not None:
            is_common = np.isin(own, self.common)
            own = np.where(is_common, np.searchsorted(self.common, own), len(self.common))
        counts = np.bincount(own, minlength=len(self.shares))[: len(self.shares)]
        return np.r_[self.tally(ids, None), counts]

    def movement(self, counts: np.ndarray) -> dict[str, float | None]:
        """From the sum of `counts` over some rows."""
        (rows, missing, values, unseen, _), counts = counts[:5].tolist(), counts[5:]
        gap = counts / max(counts.sum(), 1) - self.shares
        return {
            "distance": wasserstein(gap, self.common is None) if self.shares else None,
            "missing": missing / max(rows, 1),
            "missing_before": self.missing_share,
            "unseen": unseen / max(values, 1),
            "unseen_before": self.unseen_share,
        }

    def differences(self, tally: np.ndarray) -> Iterator[str]:
        rows, missing, values, unseen, far = tally.tolist()
        if rows >= FEWEST_ROWS and missing >= NEARLY_ALL * rows and self.missing_share < MOST:
            yield f"it is missing in {missing / rows:.0%} of the rows"
        elif values and rows - missing >= FEWEST_ROWS:
            if unseen >= NEARLY_ALL * values and self.unseen_share < MOST:
                yield f"{unseen / values:.0%} of its values were never seen in training"
            if far > MOST * values:
                yield f"{far / values:.0%} of its values are far outside the usual range"


def usual_columns(
    preprocessor: Preprocessor, ids: np.ndarray, id_counts: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """For an export's description. `ids` are as in `Usual.of`, and `id_counts` the target's."""
    found = [Usual.of(column, preprocessor, ids) for column in preprocessor.columns]
    if id_counts is not None:
        for usual, place in zip(
            found, map(preprocessor.place_of, preprocessor.columns), strict=True
        ):
            usual.adapt(preprocessor.fields[place], id_counts[preprocessor.layout.ids_of(place)])
    return list(map(asdict, found))


def _bounds(field: Buckets, buckets: np.ndarray, column: Column) -> tuple[float, float]:
    """Bounds that lie well outside the usual range. They allow for new dates being later."""
    buckets, edges = buckets[buckets > 0], np.array(field.edges)
    first, last = np.quantile(buckets, [TAIL, 1 - TAIL]) if len(buckets) else (0, field.size)
    # An outer bucket has no outer edge, so it is taken to be as wide as its neighbour.
    edges = np.r_[2 * edges[0] - edges[1], edges, 2 * edges[-1] - edges[-2]]
    low, high = edges[np.clip([int(first) - 1, int(last)], 0, len(edges) - 1)].tolist()
    if column.kind == "timestamp":
        return low - max(high - low, 5 * YEAR), high + max(high - low, 5 * YEAR)
    return low - min(high - low, abs(low) or np.inf) / 2, high + (high - low) / 2
