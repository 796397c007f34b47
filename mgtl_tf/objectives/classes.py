"""One of several classes: a topic, a room type, entailment against neutral and contradiction."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.inference import Columns, real_words
from mgtl_tf.data.schema.labels import DROPPED, Labels, normal
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.errors import UserError
from mgtl_tf.models.outputs import ClassesOutput, Output
from mgtl_tf.objectives import metrics, ranking
from mgtl_tf.objectives.calibration import Calibration
from mgtl_tf.objectives.categorical import LEAST_PROBABILITY, Categorical
from mgtl_tf.objectives.functions import log_softmax, softmax, total
from mgtl_tf.objectives.metrics import ACCURACY, LOG_LOSS, Estimate

MAX_CLASSES = 1000  # each is a column of the output
SYNONYMS = {"entails": "entailment"}  # SciTail's word and MultiNLI's


@dataclass(frozen=True)
class Classes(Categorical):
    """A logit per class, under log loss. The AUC is the mean of each class's against the rest."""

    classes: Sequence[str] = ()  # each in its commonest spelling

    name = "classes"
    score_metric, headline = ACCURACY, LOG_LOSS
    calibration_axes = "probability of the likeliest class", "share that is right"

    @classmethod
    def of(
        cls, labels: Labels, target: Sequence[Chunk], drawn: Sequence[Drawn], columns: Columns
    ) -> Self:
        """The sources' classes count too: a small target may lack one that it will meet."""
        counts = [_spellings(labels, chunks) for chunks in (target, *(d.chunks for d in drawn))]
        words = real_words([pa.array(list(one), pa.string()) for one in counts])
        skipped = set(cells.MISSING) - set(words) | set(map(_key, labels.dropped))
        found = [{_key(cell) for cell in one} - skipped for one in counts]
        for one, keys in zip(drawn, found[1:], strict=True):
            if keys and not keys & found[0]:
                raise UserError(
                    f"{one.table.name} and the target share no class: one has {min(keys)!r}, and "
                    f"the other {min(found[0], default='none')!r}. Name the classes alike."
                )
        names: dict[str, str] = {}
        for own in counts:  # the target's spelling comes first
            for cell in sorted(sorted(own), key=own.__getitem__, reverse=True):
                names.setdefault(_key(cell), cell.strip())
        if len(keys := set().union(*found)) > MAX_CLASSES:
            raise _too_many(labels)
        if all(map(_is_number, keys)):
            are_codes = any(re.match(r"0\d", names[key]) for key in keys)  # such as 007
            return cls(
                labels, [names[key] if are_codes else key for key in sorted(keys, key=float)]
            )
        return cls(labels, [names[key] for key in sorted(keys)])

    @classmethod
    def for_run(
        cls, labels: Labels, drawn: Drawn, columns: Columns, classes: Sequence[str]
    ) -> Self:
        return cls(labels, classes)

    @property
    def outputs(self) -> int:
        return max(len(self.classes), 2)

    @cached_property
    def _numbers(self) -> dict[str, float]:
        known = {_key(name): float(number) for number, name in enumerate(self.classes)}
        dropped = dict.fromkeys(map(_key, self.labels.dropped), DROPPED)
        return dict.fromkeys(cells.MISSING, np.nan) | known | dropped

    def number_of(self, cell: str, origin: str) -> float:
        """A class too rare to be in the sample of a large source is dropped."""
        return self._numbers.get(_key(cell), DROPPED)

    def describe(self, totals: np.ndarray) -> str:
        count, commonest = int(np.count_nonzero(totals)), totals.max() / totals.sum()
        return f"{count} class{'es' * (count != 1)}, the commonest {commonest:.1%}"

    def usual_outputs(self, domain: int) -> np.ndarray:
        return np.log(self.rates[domain])

    def observed(self, rows: Rows) -> tf.Tensor:
        return tf.one_hot(tf.cast(rows.label, tf.int32), self.outputs)

    def expected(self, outputs: tf.Tensor) -> tf.Tensor:
        return softmax(outputs)

    def row_losses(self, observed: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return -total(log_softmax(outputs) * observed)

    def likeliest(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(1)

    def auc(self, rows: Rows, outputs: np.ndarray) -> Estimate:
        scores, present = log_softmax(outputs), np.unique(rows.label[rows.weight > 0])
        value, influence = 0.0, np.zeros(len(scores))
        for number in present.astype(int):
            one = metrics.auc(rows.label == number, scores[:, number], rows.weight)
            value, influence = value + one.value, influence + one.influence
        return Estimate(value / len(present), influence / len(present))

    def within_groups(
        self, groups: np.ndarray, rows: Rows, outputs: np.ndarray, k: int
    ) -> dict[str, np.ndarray]:
        scores, (sums, counts) = log_softmax(outputs), np.zeros((2, groups.max() + 1))
        for number in np.unique(rows.label).astype(int):
            aucs = ranking.group_aucs(groups, rows.label == number, scores[:, number], rows.weight)
            sums, counts = sums + np.nan_to_num(aucs), counts + np.isfinite(aucs)
        return {"auc": sums / np.where(counts, counts, np.nan)}

    def calibration_points(self, rows: Rows, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return softmax(outputs).max(1), self.likeliest(outputs) == rows.label

    def output_layer(self, calibration: Calibration) -> Output:
        values = _typed(self.classes)
        return ClassesOutput(calibration.slope, calibration.shift.tolist(), self.classes, values)

    def outputs_of(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        probabilities = np.stack([columns[f"probability_{name}"] for name in self.classes], 1)
        return np.log(probabilities.clip(LEAST_PROBABILITY))


def _spellings(labels: Labels, chunks: Iterable[Chunk]) -> Counter[str]:
    counts = Counter[str]()
    for distinct, places in map(labels.coded, chunks):
        for cell, count in zip(distinct, np.bincount(places).tolist(), strict=False):
            counts[cell] += count
        if len(counts) > 10 * MAX_CLASSES:  # too many even if each is spelt in several ways
            raise _too_many(labels)
    return counts


def _typed(classes: Sequence[str]) -> list[Any]:
    """As truth values or numbers if all are, so that a prediction can be compared with a label."""
    if [name.lower() for name in classes] == ["false", "true"]:
        return [False, True]
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,17})", name) for name in classes):
        return list(map(int, classes))
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", name) for name in classes):
        return list(map(float, classes))
    return list(classes)


def _too_many(labels: Labels) -> UserError:
    return UserError(
        f"The label {labels.column!r} has over {MAX_CLASSES:,} classes, which is the limit. If it "
        "is an amount, pass --objective=number."
    )


def _key(cell: Any) -> str:
    word = normal(cell)
    return SYNONYMS.get(word, word)


def _is_number(key: str) -> bool:
    try:
        return math.isfinite(float(key))
    except ValueError:
        return False
