"""Encodes chunks for training, and counts what the user should hear of."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.fields import Clean
from mgtl_tf.data.features.preprocessor import Preprocessor, cut_note
from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.data.schema.column import Column, Raw
from mgtl_tf.data.schema.conventions import Conventions
from mgtl_tf.data.schema.labels import DROPPED, LabelReader
from mgtl_tf.data.schema.row_keys import CellKeys, cell_keys, joined
from mgtl_tf.data.store.context import Context
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.threads import map_ahead
from mgtl_tf.workers import Workers

# Which of a chunk's rows may train, given their keys and labels.
Gate = Callable[[Chunk, CellKeys, np.ndarray], np.ndarray]


class Cleaner:
    """Chunks → clean cells and their keys. It is traced once, for all of a run's inputs."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self._conventions: dict[Table, Conventions] = {}
        specs = {column.name: column.raw_spec for column in columns}
        self._clean = tf.function(self._in_graph, input_signature=[specs], autograph=False)

    def __call__(
        self, table: Table, chunk: Chunk, optional: Sequence[str] = ()
    ) -> tuple[Clean, CellKeys]:
        clean, keys = self._clean(self.conventions(table).read(chunk, optional))
        return clean, {name: values.numpy() for name, values in keys.items()}

    def keys(self, table: Table, chunks: Iterable[Chunk], optional: Sequence[str] = ()) -> CellKeys:
        return joined([self(table, chunk, optional)[1] for chunk in chunks])

    def conventions(self, table: Table) -> Conventions:
        return self._conventions.setdefault(table, Conventions(table, self.columns))

    def _in_graph(self, raw: Raw) -> tuple[Clean, dict]:
        clean = {column.name: column.clean(raw[column.name]) for column in self.columns}
        return clean, {name: cell_keys(values) for name, values in clean.items()}


@dataclass
class _Tally:
    dropped: Counter[str] = field(default_factory=Counter)  # by label
    cut: Counter[str] = field(default_factory=Counter)  # by column
    unlabelled: int = 0

    def __add__(self, other: _Tally) -> _Tally:
        unlabelled = self.unlabelled + other.unlabelled
        return _Tally(self.dropped + other.dropped, self.cut + other.cut, unlabelled)

    def of_all(self, workers: Workers) -> _Tally:
        unlabelled = sum(workers.gather(self.unlabelled))
        return _Tally(workers.counted(self.dropped), workers.counted(self.cut), unlabelled)


def dropped_note(dropped: Counter[str], role: str) -> str:
    reasons = ", ".join(f"{count:,} with {value}" for value, count in dropped.most_common(10))
    return f"Dropped {dropped.total():,} {role} rows by their label: {reasons}."


class Reader:
    """Turns chunks into `Rows`. What it drops or cuts is counted by role, unless that is None."""

    def __init__(
        self, cleaner: Cleaner, preprocessor: Preprocessor, context: Context, objective: LabelReader
    ) -> None:
        self.cleaner, self.preprocessor, self.objective = cleaner, preprocessor, objective
        self.context = context
        self.tallies: dict[str | None, _Tally] = defaultdict(_Tally)
        specs = {column.name: column.clean_spec for column in preprocessor.columns}
        self._encode = tf.function(preprocessor.encode, input_signature=[specs], autograph=False)

    def read(
        self,
        table: Table,
        chunks: Iterable[Chunk],
        role: str | None,
        domain: int = TARGET,
        optional: Sequence[str] = (),
        gate: Gate | None = None,
    ) -> Iterator[tuple[Chunk, Rows]]:
        """The rows that have a label and pass the `gate`, as given and as encoded."""
        read_context = self.context.reader(table)

        def labelled(chunk: Chunk) -> tuple[Chunk, np.ndarray]:
            arbiter, dropped = self.cleaner.conventions(table).possible, self.tallies[role].dropped
            label = self.objective.read(chunk, arbiter, dropped, keep_unlabelled=role == "target")
            return chunk.where(label != DROPPED), label[label != DROPPED]

        def encode(part: tuple[Chunk, np.ndarray]) -> tuple:
            clean, keys = self.cleaner(table, part[0], optional)
            used = {column.name: clean[column.name] for column in self.preprocessor.columns}
            return *part, keys, read_context(part[0]), *self._encode(used)

        for chunk, label, keys, context, ids, cut in map_ahead(encode, map(labelled, chunks)):
            self.tallies[role].cut.update({name: int(count) for name, count in cut.items()})
            self.tallies[role].unlabelled += int(np.isnan(label).sum())
            weight = self.objective.labels.weights(chunk) * ~np.isnan(label)
            domains = np.full(len(chunk), domain, np.int32)
            if domain != TARGET and self.context.domains is not None:
                domains = self.context.domains[context[:, 0]]
            rows = Rows(ids.numpy(), np.nan_to_num(label), weight, domains, context)
            if gate and not (passes := gate(chunk, keys, label)).all():
                chunk, rows = chunk.where(passes), rows.take(passes)
            yield chunk, rows

    def notes(self, source: Workers, target: Workers) -> Iterator[str]:
        """Given those who shared the reading of each."""
        tallies = {role: tally for role, tally in self.tallies.items() if role}
        for role, workers in (("source", source), ("target", target)):
            tallies[role] = self.tallies[role].of_all(workers)
        for role, tally in tallies.items():
            if tally.dropped:
                yield dropped_note(tally.dropped, role)
        if unlabelled := tallies["target"].unlabelled:
            yield f"{unlabelled:,} target rows have no label; only their features are used."
        cut = sum(tallies.values(), _Tally()).cut
        yield from (cut_note(c, cut[c.name]) for c in self.preprocessor.columns if cut[c.name])
