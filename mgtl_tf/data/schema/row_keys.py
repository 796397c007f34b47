"""64-bit keys for rows. A row's key is the same in any file, format, order and spelling."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.io.tables import Chunk, loose_key
from mgtl_tf.data.schema import cells, spelling
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.labels import DROPPED
from mgtl_tf.data.schema.strings import Strings

CellKeys = Mapping[str, np.ndarray]  # by column, one per row; 0 for a missing value
# Rows are alike by chance, and not copies of each other, if so many share their features; or if
# this share of all features comes with several labels; or if there are this few distinct rows.
MOST_COPIES, CONFLICTING_SHARE, DISTINCT_SHARE = 20, 0.02, 0.25


def cell_keys(clean: Any) -> tf.Tensor:
    """In the graph, from what `Column.clean` gives."""
    if tf.is_tensor(clean) and clean.dtype == tf.string:
        clean = spelling.words(clean)  # so that every task holds the same rows out
    if isinstance(clean, Strings):
        keys = spelling.fingerprints(clean.distinct) * tf.cast(clean.distinct != "", tf.int64)
        # Each item counts by its place, so that two sentences of the same words differ.
        places = tf.range(tf.size(clean.places)) - tf.gather(clean.splits, clean.rows)
        items = tf.gather(keys, clean.places) * tf.cast(2 * places + 1, tf.int64)
        return tf.math.unsorted_segment_sum(items, clean.rows, tf.size(clean.splits) - 1)
    if not clean.dtype.is_floating:
        return clean
    filled = tf.where(tf.math.is_nan(clean) | (clean == 0), tf.zeros_like(clean), clean)
    keys = tf.bitcast(tf.fingerprint(filled), tf.int64)
    missing = tf.math.is_nan(clean if clean.shape.rank == 1 else clean[:, 0])
    return tf.where(missing, tf.zeros_like(keys), keys)


def joined(parts: Sequence[CellKeys]) -> CellKeys:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def mixed(keys: np.ndarray, salt: Any = 0) -> np.ndarray:
    """SplitMix64's last step: keys that differ in any bit give unrelated ones."""
    keys = keys.astype(np.uint64) + np.asarray(salt).astype(np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    )
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


def row_keys(keys: CellKeys, names: Sequence[str]) -> np.ndarray:
    """A missing value adds nothing, so a new column leaves the keys of older rows as they were."""
    total = np.zeros(len(next(iter(keys.values()))), np.uint64)
    for name in names:
        salt = np.frombuffer(hashlib.sha256(loose_key(name).encode()).digest()[:8], np.uint64)
        total += mixed(keys[name], salt) * (keys[name] != 0)
    return total


def with_labels(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The salts of 0, 1, NaN and DROPPED are fixed: they decide which rows are held out."""
    bits = (labels.astype(np.float32) + 0).view(np.uint32).astype(np.int64)
    known = [labels == DROPPED, labels == 0, labels == 1, np.isnan(labels)]
    return mixed(keys, np.select(known, [1, 2, 3, 4], bits + 5))


def occurrences(keys: np.ndarray) -> np.ndarray:
    """For each key, how often it has come before."""
    order, before = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    before[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return before


def numbered(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A key of its own for each row. Shuffling equal rows only swaps their keys."""
    labelled = with_labels(keys, labels)
    return mixed(labelled, 1 + occurrences(labelled))


def conflicting(pattern: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each number in `pattern`, whether its rows differ in label, as copies never do."""
    known, count = np.isfinite(labels), pattern.max(initial=-1) + 1
    one = np.zeros(count, labels.dtype)
    one[pattern[known]] = labels[known]
    return np.bincount(pattern, known & (labels != one[pattern]), count) > 0


def alike_by_chance(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row, whether others with its features are other events, and not copies of it."""
    _, pattern, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_small = len(counts) < DISTINCT_SHARE * len(keys)
    if is_small or conflicting(pattern, labels).mean() > CONFLICTING_SHARE:
        return np.ones(len(keys), bool)
    return (counts > MOST_COPIES)[pattern]


def is_constant(keys: np.ndarray) -> bool:
    """One odd cell among many, such as a remark, does not count."""
    commonest = np.sort(keys[:3])[len(keys[:3]) // 2]
    return bool(np.count_nonzero(keys != commonest) <= (len(keys) > 50))


def identifying(
    columns: Sequence[Column], chunks: Sequence[Chunk], keys: CellKeys, share: float = 1.0
) -> list[str]:
    """The columns that tell rows apart: not constants, and not row numbers, which change. The
    `chunks` are that `share` of their table."""
    varied = [column for column in columns if not is_constant(keys[column.name])]
    telling = [column for column in varied if not _numbers_rows(column, chunks, keys, share)]
    return [column.name for column in telling or varied]


def _numbers_rows(column: Column, chunks: Sequence[Chunk], keys: CellKeys, share: float) -> bool:
    own = keys[column.name]
    if column.kind not in ("category", "number") or len(np.unique(own)) < len(own) / 3:
        return False
    parts = [cells.as_floats(cells.single(chunk.column(column.name))) for chunk in chunks]
    if any(part is None for part in parts):
        return False
    values: np.ndarray = np.concatenate(parts)  # type: ignore[arg-type]
    distinct = len(np.unique(values))
    if not np.isfinite(values).all() or np.any(values % 1) or distinct < 0.75 * len(values):
        return False
    return bool(0.75 * distinct - 1 < np.ptp(values) * share < 1.25 * distinct)
