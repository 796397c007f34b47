"""Which target rows are held out for validation and for testing, when the user gives none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from mgtl_tf.bounds import NonNegativeInt
from mgtl_tf.data.schema import row_keys
from mgtl_tf.data.schema.column import Kind
from mgtl_tf.data.schema.labels import halves
from mgtl_tf.errors import UserError

TRAIN, VALIDATION, TEST = range(3)


class Candidates(NamedTuple):
    """The target's rows, as the cut sees them."""

    keys: np.ndarray  # equal for copies of one row
    labels: np.ndarray
    trained: np.ndarray  # whether an earlier run trained on the row
    by: np.ndarray | None  # its time or its group's key, with 0 for missing


@dataclass(frozen=True)
class Split:
    """How target rows are held out when no validation or test file is given. By default a row's
    part follows from its contents.

    Args:
        share: of the target, for validation and again for test.
        time_column: hold out the latest rows by this column.
        group_column: hold out whole groups of rows that share this column's value.
        seed: the split's own, so that runs with other seeds share their test rows.
    """

    share: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    time_column: str | None = None
    group_column: str | None = None
    seed: NonNegativeInt = 0

    @property
    def column(self) -> tuple[str, Kind] | None:
        if self.time_column and self.group_column:
            raise UserError("Bind Split.time_column or Split.group_column, not both.")
        if self.time_column:
            return self.time_column, "timestamp"
        return (self.group_column, "category") if self.group_column else None

    @property
    def reason(self) -> str:
        """Why `barred` rows may not train, for a message."""
        return "from the held-out period" if self.time_column else "from held-out groups"

    def cut(self, rows: Candidates, wanted: Sequence[int]) -> np.ndarray:
        """Each row's part: TRAIN, or one of `wanted`. Each part gets a low and a high label."""
        rows = rows._replace(labels=halves(rows.labels))
        if self.time_column:
            return self._by_time(rows, wanted)
        keys = rows.keys
        if rows.by is not None:
            keys = np.where(rows.by != 0, rows.by.astype(np.uint64), keys)
        # A unit is a group, or a row with its copies. Its draw depends on nothing but itself.
        units, unit = np.unique(keys, return_inverse=True)
        draws = row_keys.mixed(units, [self.seed + 1]) / 2.0**64
        is_free, share = np.bincount(unit, rows.trained) == 0, self.share
        if rows.trained.any() and np.mean(is_free & (draws < 2 * share)) < share:
            # The earlier run trained on most rows that this cut would hold out. So a larger share
            # of the untrained rows is held out, up to half of them.
            share = max(share, min(share / max(is_free.mean(), 1e-9), 0.25))
        parts = np.select([draws < share, draws < 2 * share], [TEST, VALIDATION], TRAIN)
        parts = np.where(np.isin(parts, wanted) & is_free, parts, TRAIN)
        classes = np.stack([np.bincount(unit, rows.labels == label) > 0 for label in (0, 1)], 1)
        for part in (*wanted, TRAIN):
            for label in (0, 1):
                if not classes[parts == part, label].any():
                    _borrow(parts, part, classes[:, label] & is_free, classes, draws)
        return parts[unit]

    def _by_time(self, rows: Candidates, wanted: Sequence[int]) -> np.ndarray:
        """No instant lands on both sides of a cut. A part starts earlier if it lacks a class."""
        assert rows.by is not None
        times = np.where(rows.by == 0, -np.inf, rows.by)
        rank, parts = np.searchsorted(np.sort(times), times), np.full(len(times), TRAIN)
        for turn, part in enumerate(reversed(wanted), 1):
            free = (parts == TRAIN) & ~rows.trained & np.isfinite(times)
            start = times[rank >= round(len(times) * (1 - self.share * turn))].min(initial=np.inf)
            for label in (0, 1):
                latest = times[free & (rows.labels == label)]
                start = min(start, latest.max()) if len(latest) else start
            parts[free & (times >= start)] = part
        return parts

    def barred(self, by: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        """Which rows are from the time or the groups of the held-out ones, whose `by` is given."""
        held_out = held_out[held_out != 0]
        if self.time_column and len(held_out):
            return (by != 0) & (by >= held_out.min())
        return np.isin(by, held_out)


def _borrow(
    parts: np.ndarray, part: int, suitable: np.ndarray, classes: np.ndarray, draws: np.ndarray
) -> None:
    """Moves a `suitable` unit into `part`, from a part that can spare it."""
    held = np.stack([classes[parts == other].sum(0) for other in (TRAIN, VALIDATION, TEST)])
    spare = np.flatnonzero(suitable & ((held[parts] > 1) | ~classes).all(1))
    if len(spare):
        parts[spare[np.lexsort((draws[spare], parts[spare]))[0]]] = part
