"""Encodes chunks for training, and counts what the user should hear of."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.features.fields import Words
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.cells import Raw, read_raw
from mgtl_tf.data.schema.labels import DROPPED, Labels
from mgtl_tf.data.schema.strings import Strings
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.threads import map_ahead
from mgtl_tf.workers import Workers


@dataclass
class _Tally:
    dropped: Counter[str] = field(default_factory=Counter)  # by label
    cut: Counter[str] = field(default_factory=Counter)  # by column
    repeated: set[int] = field(default_factory=set)  # fingerprints that test rows have too

    def __add__(self, other: "_Tally") -> "_Tally":
        dropped, cut = self.dropped + other.dropped, self.cut + other.cut
        return _Tally(dropped, cut, self.repeated | other.repeated)


class Reader:
    """Test rows must come first. Rows with no role are not counted."""

    def __init__(self, encoder: Encoder, labels: Labels) -> None:
        self.encoder, self.labels = encoder, labels
        self.tallies: dict[str | None, _Tally] = defaultdict(_Tally)
        self.unlabelled = 0
        self.test_prints = np.empty(0, np.int64)  # sorted
        specs = {column.name: column.raw_spec for column in encoder.columns}
        self._encode = tf.function(self._ids_and_checks, input_signature=[specs], autograph=False)

    def labelled(self, chunk: Chunk, role: str | None = None) -> tuple[Chunk, np.ndarray]:
        label = self.labels.read(chunk, self.tallies[role].dropped, role == "target")
        kept = np.flatnonzero(label != DROPPED)
        return chunk if len(kept) == len(chunk) else chunk.take(kept), label[kept]

    def read(
        self,
        chunks: Iterable[Chunk],
        role: str | None,
        domain: int = TARGET,
        optional: Sequence[str] = (),
    ) -> Iterator[Rows]:
        def encode(labelled: tuple[Chunk, np.ndarray]) -> tuple:
            return *labelled, *self._encode(read_raw(labelled[0], self.encoder.columns, optional))

        encoded = map_ahead(encode, (self.labelled(chunk, role) for chunk in chunks))
        for chunk, label, ids, prints, cut in encoded:
            self.tallies[role].cut.update({name: int(count) for name, count in cut.items()})
            self._track_repeats(role, prints.numpy())
            self.unlabelled += int(np.isnan(label).sum())
            weight = self.labels.weights(chunk) * ~np.isnan(label)
            domains = np.full(len(chunk), domain, np.int32)
            yield Rows(ids.numpy(), np.nan_to_num(label), weight, domains)

    def _ids_and_checks(self, raw: Raw) -> tuple[tf.Tensor, tf.Tensor, dict]:
        prints = _fingerprint(tf.stack([_fingerprint(values) for values in raw.values()], 1))
        cut = {
            words.column: tf.math.count_nonzero(
                words.split(raw[words.column]).lengths > words.slots
            )
            for words in self.encoder.fields
            if isinstance(words, Words)
        }
        return self.encoder(raw), prints, cut

    def _track_repeats(self, role: str | None, prints: np.ndarray) -> None:
        if role == "test":
            self.test_prints = np.sort(np.r_[self.test_prints, prints])
        elif role in ("source", "target") and len(self.test_prints):
            nearest = self.test_prints.take(np.searchsorted(self.test_prints, prints), mode="clip")
            self.tallies[role].repeated.update(prints[nearest == prints].tolist())

    def notes(self, workers: Workers) -> Iterator[str]:
        tallies = {role: tally for role, tally in self.tallies.items() if role}
        tallies["source"] = sum(workers.gather(tallies["source"]), _Tally())
        for role, tally in tallies.items():
            if dropped := tally.dropped:
                reasons = ", ".join(f"{count:,} with {value}" for value, count in dropped.items())
                yield f"Dropped {dropped.total():,} {role} rows by their label: {reasons}."
        if self.unlabelled:
            yield f"{self.unlabelled:,} target rows have no label; only their features are used."
        cut = sum(tallies.values(), _Tally()).cut
        for words in self.encoder.fields:
            if count := cut[words.column]:
                yield f"Cut {words.column!r} to its first {words.slots} tokens in {count:,} rows."
        for role in ("source", "target"):
            if count := int(np.isin(self.test_prints, list(tallies[role].repeated)).sum()):
                yield (
                    f"{count:,} of {len(self.test_prints):,} test rows also occur in the {role}'s "
                    "training rows, which can flatter the test figures."
                )


def _fingerprint(values: Any) -> tf.Tensor:
    """One int64 per row, whatever other rows its chunk holds. A list's order does not count."""
    if not isinstance(values, Strings):
        return tf.bitcast(tf.fingerprint(values), tf.int64)
    items = tf.gather(_fingerprint(values.distinct), values.places)
    sums = tf.gather(tf.pad(tf.cumsum(items), [[1, 0]]), values.splits)
    return sums[1:] - sums[:-1]
