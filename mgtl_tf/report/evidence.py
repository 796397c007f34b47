"""What the report shows, computed from a bounded sample of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mgtl_tf.data.features.drift import wasserstein
from mgtl_tf.data.features.fields import ANONYMOUS_ROWS, Buckets, Field, Vector
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Outcome
from mgtl_tf.objectives import Objective

BARS = 10


class Evidence(NamedTuple):
    """One trained model, as the report sees it."""

    name: str
    test_outputs: np.ndarray
    outcomes: Sequence[Outcome]


@dataclass
class Shift:
    """One field's values in the source, its kept and dropped parts, and the target."""

    name: str
    labels: list[str]
    shares: dict[str, np.ndarray]  # by group, one per label
    distances: dict[str, float]  # by group, to the target


def shifts(preprocessor: Preprocessor, groups: dict[str, np.ndarray]) -> list[Shift]:
    """For each field, the most shifted first. `groups` holds ids by name, with `target`."""
    found = []
    for index, field in enumerate(preprocessor.fields):
        if isinstance(field, Vector):
            continue
        counts = {name: _counts(preprocessor, index, ids) for name, ids in groups.items()}
        shares = {name: count / count.sum() for name, count in counts.items() if count.any()}
        if not {"source", "target"} <= shares.keys():
            continue
        distances = {
            name: wasserstein(share - shares["target"], field.ordered)
            for name, share in shares.items()
        }
        overall = shares["source"] + shares["target"]
        if isinstance(field, Buckets):
            bins = _even_bins(overall)
            labels = [field.span(ids[0], ids[-1]) for ids in bins]
        else:
            bins = [[id] for id in np.argsort(-overall, kind="stable")[:BARS] if overall[id]]
            rows = _counts(preprocessor, index, groups["source"], once=True)
            labels = [_label(preprocessor, field, id, rows[id]) for (id,) in bins]
        binned = {n: np.array([share[ids].sum() for ids in bins]) for n, share in shares.items()}
        found.append(Shift(field.name, labels, binned, distances))
    return sorted(found, key=lambda one: -one.distances["source"])


def _label(preprocessor: Preprocessor, field: Field, id: int, rows: int) -> str:
    """Of an id that so many `rows` have."""
    if preprocessor.tokenizer and rows >= ANONYMOUS_ROWS:
        return preprocessor.tokenizer.pieces[id]
    return field.describe(id)


class Value(NamedTuple):
    field: str
    value: str
    rows: int
    keep_rate: float
    surprise: float  # standard errors from the overall keep rate


def telling_values(preprocessor: Preprocessor, ids: np.ndarray, kept: np.ndarray) -> list[Value]:
    """Column values, from the most surely dropped to the most surely kept."""
    rate, values = kept.mean(), []
    for index, field in enumerate(preprocessor.fields):
        if isinstance(field, Vector):
            continue
        rows, kept_rows = (
            _counts(preprocessor, index, part, once=True) for part in (ids, ids[kept])
        )
        if isinstance(field, Buckets):
            bins = {field.span(b[0], b[-1]): b for b in _even_bins(rows)}
        else:
            common = np.flatnonzero(rows >= ANONYMOUS_ROWS).tolist()
            bins = {_label(preprocessor, field, id, rows[id]): [id] for id in common}
        for label, members in bins.items():
            count = rows[members].sum()
            share = kept_rows[members].sum() / max(count, 1)
            surprise = (share - rate) * np.sqrt(count / max(rate * (1 - rate), 1e-9))
            values.append(Value(field.name, label, count, share, surprise))
    return sorted(values, key=lambda value: value.surprise)


def by_group(
    objective: Objective, rows: Rows, groups: np.ndarray, outputs: Sequence[np.ndarray]
) -> np.ndarray:
    """[group, rows, the headline metric per model] for each group whose labels vary, the largest
    first."""
    order, table = np.argsort(groups, kind="stable"), []
    for part in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        own = rows.take(part)
        if objective.varies(objective.totals(own.label, own.weight)):
            grades = (objective.estimate(objective.headline, own, one[part]) for one in outputs)
            table.append([groups[part[0]], len(part), *(grade.value for grade in grades)])
    return np.array(sorted(table, key=lambda row: -row[1])).reshape(-1, 2 + len(outputs))


def _counts(
    preprocessor: Preprocessor, field: int, ids: np.ndarray, once: bool = False
) -> np.ndarray:
    """With `once`, an id counts once however often a row repeats it."""
    layout = preprocessor.layout
    values = np.sort(ids[:, layout.field_of_slot == field], 1)
    used = (values > 0) & (np.diff(values, prepend=0) > 0 if once else True)
    return np.bincount(values[used] - layout.offsets[field], minlength=layout.sizes[field])


def _even_bins(mass: np.ndarray) -> list:
    """Runs of a number's buckets with about equal mass. Id 0, missing, is left out."""
    ids = np.arange(1, len(mass))
    if len(ids) <= BARS:
        return [[id] for id in ids]
    before = (np.cumsum(mass[1:]) - mass[1:]) / max(mass[1:].sum(), 1e-12)
    return np.split(ids, np.flatnonzero(np.diff(np.floor(before.clip(max=0.999) * BARS))) + 1)
