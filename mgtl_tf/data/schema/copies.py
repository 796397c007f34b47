"""Finds the rows of a table that are copies of the target's, as a whole log's are."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mgtl_tf.data.schema.row_keys import alike_by_chance, conflicting, occurrences, with_labels
from mgtl_tf.workers import ALONE, Workers

MOST_COPIES = 4  # of one target row, which overlapping exports might bring
NO_INFLUENCE = 100  # one among this many equal rows changes nothing that a model learns


class Keyed(NamedTuple):
    keys: np.ndarray
    labels: np.ndarray

    def where(self, rows: np.ndarray) -> Keyed:
        return Keyed(self.keys[rows], self.labels[rows])


class Copies:
    """Where each event has features of its own, a row with a held-out row's features is a copy.

    In a table with few distinct rows that would remove most of the source, and flatter nothing.
    There a copy shows only in that a whole file of the target is found again, row for row. Then one
    equal row goes for each that is held out.
    """

    def __init__(self, known: Keyed, held_out: np.ndarray, sample: Keyed, share: float) -> None:
        """`sample` is that `share` of the table."""
        self.known, self.held_out = known, held_out
        patterns, pattern, counts = np.unique(known.keys, return_inverse=True, return_counts=True)
        self._labelled, self._row = np.unique(with_labels(*known), return_inverse=True)
        hits = _count(patterns, sample.keys)
        agreeing = _count(self._labelled, with_labels(*sample))
        common = (hits - 1) / share > MOST_COPIES * counts
        disagree = hits.sum() > 20 and agreeing.sum() < 0.9 * hits.sum() and _is_labelled(known)
        chance = alike_by_chance(*known) | common[pattern] | (common.mean() > 0.2 or disagree)
        self.by_chance = chance
        self.needs_counts = bool(np.any(chance & held_out & (hits > 0)[pattern]))
        self._barred = np.unique(known.keys[held_out & ~chance])
        # Copies of the target's training rows go too, as they would count twice. They stay if the
        # source holds little else.
        doubles = np.unique(self._row[~held_out & ~chance])
        found = agreeing[doubles].sum()
        holds_target = found / share > len(doubles) / 4 and hits.sum() < 0.95 * len(sample.keys)
        self._doubles = self._labelled[doubles if holds_target else doubles[:0]]
        self._quota = np.zeros(len(self._labelled), np.int64)

    def count(self, table: Iterable[Keyed], files: np.ndarray, workers: Workers = ALONE) -> None:
        """Call it with this worker's rows if it `needs_counts`. `files` numbers the known rows'."""
        own = sum((_count(self._labelled, with_labels(*part)) for part in table), self._quota)
        counts = np.array(workers.gather(own))
        total, wanted = counts.sum(0), np.zeros_like(own)
        for file in np.unique(files):
            rows = (files == file) & np.isfinite(self.known.labels)
            if np.all(total >= np.bincount(self._row[rows], minlength=len(own))):
                barred = self._row[rows & self.held_out & self.by_chance]
                wanted += np.bincount(barred, minlength=len(own))
        wanted *= total < NO_INFLUENCE
        self._quota = np.clip(wanted - counts[: workers.index].sum(0), 0, own)

    def surely(self, rows: Keyed) -> np.ndarray:
        """The copies that can be recognised without counting equal rows."""
        return is_among(self._barred, rows.keys) | is_among(self._doubles, with_labels(*rows))

    def take(self, rows: Keyed) -> np.ndarray:
        """All copies among the table's next rows."""
        found = self.surely(rows)
        if self._quota.any():
            place = _find(self._labelled, with_labels(*rows))
            due = (place >= 0) & (occurrences(place) < self._quota[place])
            self._quota = self._quota - np.bincount(place[due], minlength=len(self._quota))
            found |= due
        return found


def expected_by_chance(held_out: Keyed, training: Keyed) -> bool:
    """For two parts of one domain: whether they share no more rows than chance gives.

    If some features come with several labels, equal rows are different events. How many features
    the held-out rows have twice then tells how often another row will equal one that they have
    once (Good and Turing).
    """
    patterns, pattern, counts = np.unique(held_out.keys, return_inverse=True, return_counts=True)
    conflicts = conflicting(pattern, held_out.labels).sum()
    expected = 2 * np.sum(counts == 2) / len(pattern) * len(training.keys)
    found = _count(patterns[counts == 1], training.keys).sum()
    is_chance = conflicts >= max(3, np.sum(counts > 1) / 100)
    return bool(is_chance and found <= 1.2 * expected + 3 * expected**0.5)


def is_among(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`np.isin`, for `known` values that are sorted already."""
    return _find(known, keys) >= 0


def _is_labelled(rows: Keyed) -> bool:
    return bool(np.mean(np.isfinite(rows.labels)) > 0.95)


def _find(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's place among the sorted `known`, or -1."""
    if not len(known):
        return np.full(len(keys), -1)
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[places] == keys, places, -1)


def _count(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.bincount(_find(known, keys) + 1, minlength=len(known) + 1)[1:]
