"""`evaluate`: a finished run's metrics on new labelled rows, and how far those rows have moved."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.groups import Groups
from mgtl_tf.data.schema.labels import DROPPED
from mgtl_tf.data.schema.row_keys import row_keys
from mgtl_tf.data.schema.trained import TrainedRows
from mgtl_tf.data.store.reader import Cleaner, dropped_note
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.errors import UserError
from mgtl_tf.objectives import Objective
from mgtl_tf.serving.scoring import Scorer

LISTED_GROUPS = 100
CHANCE_SHARE = 0.01  # of new rows, which the record of trained rows may claim by mistake


@dataclass
class Evaluation:
    """It keeps a label and the outputs for each row, and nothing of its features."""

    scorer: Scorer
    objective: Objective
    trained: TrainedRows | None
    notes: list[str]

    def figures(
        self, table: Table, columns: Sequence[Column], group: str | None, k: int
    ) -> dict[str, Any]:
        objective, usual, groups = self.objective, self.scorer.usual, group and Groups(group)
        cleaner = Cleaner(self.trained.columns if self.trained else ())
        arbiter, dropped = Cleaner(columns).conventions(table).possible, Counter[str]()
        parts, counts, trained = [], list(np.zeros((len(usual), 1), int)), 0
        for chunk, scores, ids, _ in self.scorer.score_table(table, columns, self.notes):
            label = objective.read(chunk, arbiter, dropped, keep_unlabelled=False)
            weight, outputs = objective.labels.weights(chunk), objective.outputs_of(scores)
            chunk = chunk.where(is_graded := label != DROPPED)
            parts.append([one[is_graded] for one in (label, weight, outputs)])
            counts = [count + one.counts(ids) for count, one in zip(counts, usual, strict=True)]
            trained += self._trained_rows(cleaner, table, chunk)
            if groups:
                groups.add(chunk)
        if not (dropped or any(len(label) for label, *_ in parts)):
            raise UserError("The input has no rows.")
        label, weight, outputs = map(np.concatenate, zip(*parts, strict=True))
        self.notes += [dropped_note(dropped, "input")] if dropped else []
        if not objective.varies(totals := objective.totals(label, weight)):
            cause = objective.if_constant(totals) if weight.any() else " ".join(self.notes)
            raise UserError(f"The {len(label):,} labelled rows {objective.needs}. {cause}")
        if trained > CHANCE_SHARE * len(label):
            self.notes.append(
                f"The model was trained or tuned on {trained:,} of these {len(label):,} rows, so "
                "the figures flatter it."
            )
        nothing = np.zeros((len(label), 0), np.int32)
        rows = Rows(nothing, label, weight, np.full(len(label), TARGET), nothing)
        figures: dict[str, Any] = objective.evaluate(rows, outputs) | {"rows": len(label)}
        figures |= self._within(groups, rows, outputs, k) if groups else {}
        moved = {one.name: one.movement(count) for count, one in zip(counts, usual, strict=True)}
        ranked = sorted(moved.items(), key=lambda pair: -(pair[1]["distance"] or 0))
        return figures | {"columns": dict(ranked)}

    def _trained_rows(self, cleaner: Cleaner, table: Table, chunk: Chunk) -> int:
        names = [column.name for column in cleaner.columns]
        if not (self.trained and names and all(name in chunk for name in names)):
            return 0
        keys = row_keys(cleaner(table, chunk)[1], names)
        return int(np.sum(self.trained.holds(keys) | self.trained.has_validated(keys)))

    def _within(self, groups: Groups, rows: Rows, outputs: np.ndarray, k: int) -> dict[str, Any]:
        """A group's AUC counts by its rows, and each group's NDCG counts the same."""
        numbers, names = groups.numbered()
        by_group = self.objective.within_groups(numbers, rows, outputs, k)
        sizes, weights = np.bincount(numbers), np.bincount(numbers, rows.weight)
        is_graded = np.isfinite(list(by_group.values())).all(0)
        if not is_graded.any():
            raise UserError(f"No value of {groups.column!r} has rows with different labels.")
        figures: dict[str, Any] = {"groups": int(is_graded.sum())}
        for name, values in by_group.items():
            mean = np.average(values[is_graded], 0, weights[is_graded] if name == "auc" else None)
            figures["group_auc" if name == "auc" else name] = float(mean)
        largest = np.flatnonzero(is_graded)[np.argsort(-sizes[is_graded], kind="stable")]
        figures["by_group"] = {
            names[at]: {"rows": int(sizes[at])} | {n: float(v[at]) for n, v in by_group.items()}
            for at in largest[:LISTED_GROUPS]
        }
        return figures


def in_words(figures: dict[str, Any]) -> Iterator[str]:
    """For the console."""
    for name, value in figures.items():
        if isinstance(value, int | float):
            yield f"{name:10} {value:,}" if isinstance(value, int) else f"{name:10} {value:.4f}"
    moved = [item for item in figures["columns"].items() if item[1]["distance"] is not None]
    if moved:
        yield "Furthest from the target's training rows, from 0 (alike) to 1:"
    yield from (f"  {one['distance']:.3f}  {name}" for name, one in moved[:5])
