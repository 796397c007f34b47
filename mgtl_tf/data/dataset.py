"""From a run's inputs to encoded rows: one pass to learn the schema, one to encode."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf

from mgtl_tf.data import sample
from mgtl_tf.data.cells import read_raw
from mgtl_tf.data.encoder import Encoder
from mgtl_tf.data.fields import Items
from mgtl_tf.data.inputs import Inputs
from mgtl_tf.data.labels import DROPPED, Labels
from mgtl_tf.data.sample import Sample
from mgtl_tf.data.splits import Split
from mgtl_tf.data.store import TARGET, Rows, Store
from mgtl_tf.data.tables import Chunk, key
from mgtl_tf.errors import UserError

EXAMPLE_ROWS = 20_000


@dataclass
class Data:
    encoder: Encoder
    source: Store  # all sources, mixed
    target: Store
    validation: Rows
    test: Rows
    source_names: Sequence[str]
    # The rest serves explanations, not training.
    test_chunks: Sequence[Chunk] = ()
    examples: Sequence[tuple[Chunk, Rows]] = ()  # sampled source rows, as given and as encoded
    source_only: Sequence[str] = ()  # columns that the target lacks, and so are unused
    target_only: Sequence[str] = ()  # columns that read as missing in a source
    notes: list[str] = field(default_factory=list)

    @property
    def domains(self) -> int:
        return 1 + len(self.source_names)

    @property
    def example_rows(self) -> Rows:
        return Rows.join([rows for _, rows in self.examples])


def prepare(inputs: Inputs, fit_encoder: Callable[[Sample], Encoder], folder: Path) -> Data:
    """The target is held in memory; the sources only pass through it."""
    labels = Labels()
    train, validation, test = _split_target(inputs, labels)
    target_sample, target_rows = sample.draw(train)
    drawn = [sample.draw(source.chunks(), len(inputs.sources)) for source in inputs.sources]
    source_sample = [chunk for chunks, _ in drawn for chunk in chunks]
    source_rows = sum(rows for _, rows in drawn)
    for source, (chunks, count) in zip(inputs.sources, drawn, strict=True):
        if count == 0:
            raise UserError(f"The source {source.name} has no rows.")
        labels.read(chunks[0], Counter())
    sampled = sum(map(len, (*source_sample, *target_sample))) / (source_rows + target_rows)
    encoder = fit_encoder(Sample(source_sample, target_sample, sampled))
    reader = _Reader(encoder, labels)
    layout, names = encoder.layout, [column.name for column in encoder.columns]

    test_chunks = [reader.labelled(chunk, "test")[0] for chunk in test]
    test_rows = Rows.join(list(reader.read(test_chunks, "test")))
    validation_rows = Rows.join(list(reader.read(validation, "validation")))
    _need_both_classes("validation", validation_rows)
    _need_both_classes("test", test_rows)

    def store(name: str, rows: int) -> Store:
        return Store(folder / name, sum(layout.slots), layout.table_size, rows)

    target, pooled = store("target", target_rows), store("source", source_rows)
    for rows in reader.read(train, "target"):
        target.append(rows)
    examples, target_only = [], set()
    for domain, (source, (chunks, _)) in enumerate(zip(inputs.sources, drawn, strict=True), 1):
        lacking = [name for name in names if not any(name in chunk for chunk in chunks)]
        if len(lacking) == len(names):
            raise UserError(f"The source {source.name} shares no feature column with the target.")
        target_only.update(lacking)
        for rows in reader.read(source.chunks(), "source", domain, lacking):
            pooled.append(rows)
        stride = -(-sum(map(len, source_sample)) // EXAMPLE_ROWS)
        for chunk in chunks:
            chunk = reader.labelled(chunk.take(np.arange(0, len(chunk), stride)))[0]
            examples += [(chunk, rows) for rows in reader.read([chunk], None, domain, lacking)]
    for role, stored in (("source", pooled), ("target", target)):
        is_unlabelled_target = stored is target and len(target) and not target.weight
        if not 0 < stored.positive_weight < stored.weight and not is_unlabelled_target:
            raise UserError(f"The {role}'s {len(stored):,} training rows need both classes.")

    in_target = {name for chunk in train for name in chunk.names} | {key(labels.column)}
    in_source = {k: name for chunk in source_sample for k, name in chunk.names.items()}
    return Data(
        encoder,
        pooled,
        target,
        validation_rows,
        test_rows,
        [source.name for source in inputs.sources],
        test_chunks,
        examples,
        source_only=[name for k, name in in_source.items() if k not in in_target],
        target_only=sorted(target_only),
        notes=list(reader.notes()),
    )


def _split_target(inputs: Inputs, labels: Labels) -> list[list[Chunk]]:
    def load(table_name: str, chunks: Iterable[Chunk]) -> list[Chunk]:
        if not (loaded := [chunk for chunk in chunks if len(chunk)]):
            raise UserError(f"{table_name} has no rows.")
        return loaded

    target = load(inputs.target.name, inputs.target.chunks())
    labels.read(target[0], Counter())
    if labels.weight_column:
        target[0].column(labels.weight_column, "It is bound as Labels.weight_column.")
    given = [inputs.validation, inputs.test]
    train, *cut = Split().cut(target, given.count(None))
    return [train, *(load(t.name, t.chunks()) if t else cut.pop(0) for t in given)]


def _need_both_classes(role: str, rows: Rows) -> None:
    counts = [int(np.sum((rows.label == value) & (rows.weight > 0))) for value in (1, 0)]
    if 0 in counts:
        raise UserError(
            f"The target's {role} rows hold {counts[0]} positives and {counts[1]} negatives, and "
            f"need both classes. Give more target rows, raise Split.share, or pass --{role}."
        )


class _Reader:
    """Encodes chunks, and counts what the user should hear of. Test rows must come first."""

    def __init__(self, encoder: Encoder, labels: Labels) -> None:
        self.encoder, self.labels = encoder, labels
        self.dropped: dict[str | None, Counter[str]] = {}
        self.cut: Counter[str] = Counter()
        self.unlabelled = 0
        self.test_prints = np.empty(0, np.uint64)
        self.repeated = {"source": np.empty(0, np.uint64), "target": np.empty(0, np.uint64)}
        specs = {column.name: column.spec for column in encoder.columns}
        self._encode = tf.function(self._ids_and_checks, input_signature=[specs], autograph=False)

    def labelled(self, chunk: Chunk, role: str | None = None) -> tuple[Chunk, np.ndarray]:
        tally = self.dropped.setdefault(role, Counter())
        label = self.labels.read(chunk, tally, keep_unlabelled=role == "target")
        kept = np.flatnonzero(label != DROPPED)
        return chunk if len(kept) == len(chunk) else chunk.take(kept), label[kept]

    def read(
        self,
        chunks: Iterable[Chunk],
        role: str | None,
        domain: int = TARGET,
        optional: Sequence[str] = (),
    ) -> Iterator[Rows]:
        for chunk in chunks:
            chunk, label = self.labelled(chunk, role)
            ids, prints, cut = self._encode(read_raw(chunk, self.encoder.columns, optional))
            if role:
                self.cut.update({name: int(count) for name, count in cut.items()})
                self._track_repeats(role, prints.numpy().view(np.uint64)[:, 0])
            self.unlabelled += int(np.isnan(label).sum())
            weight = self.labels.weights(chunk) * ~np.isnan(label)
            domains = np.full(len(chunk), domain, np.int32)
            yield Rows(ids.numpy(), np.nan_to_num(label), weight, domains)

    def _ids_and_checks(self, raw: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, dict]:
        columns = [tf.strings.reduce_join(v, 1) if v.shape.rank == 2 else v for v in raw.values()]
        prints = tf.fingerprint(tf.stack([tf.fingerprint(values) for values in columns], 1))
        cut = {
            field.column: tf.math.count_nonzero(
                field.split(raw[field.column]).row_lengths() > field.slots
            )
            for field in self.encoder.fields
            if isinstance(field, Items) and raw[field.column].shape.rank == 1
        }
        return self.encoder(raw), prints, cut

    def _track_repeats(self, role: str, prints: np.ndarray) -> None:
        if role == "test":
            self.test_prints = np.r_[self.test_prints, prints]
        elif role in self.repeated:
            repeats = np.intersect1d(prints, self.test_prints)
            self.repeated[role] = np.union1d(self.repeated[role], repeats)

    def notes(self) -> Iterator[str]:
        for role, tally in self.dropped.items():
            if role and tally:
                reasons = ", ".join(f"{count:,} with {value}" for value, count in tally.items())
                yield f"Dropped {tally.total():,} {role} rows by their label: {reasons}."
        if self.unlabelled:
            yield f"{self.unlabelled:,} target rows have no label; only their features are used."
        for field_ in self.encoder.fields:
            if count := self.cut[field_.column]:
                yield f"Cut {field_.column!r} to its first {field_.slots} tokens in {count:,} rows."
        for role, repeats in self.repeated.items():
            if count := int(np.isin(self.test_prints, repeats).sum()):
                yield (
                    f"{count:,} of {len(self.test_prints):,} test rows also occur in the {role}'s "
                    "training rows, which can flatter the test figures."
                )
