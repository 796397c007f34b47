"""From a run's inputs to encoded rows: one pass to learn the schema, one to encode."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.io.tables import Chunk, Table, key
from mgtl_tf.data.schema import sample
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.schema.sample import Sample
from mgtl_tf.data.schema.splits import Split
from mgtl_tf.data.store.disk import Store
from mgtl_tf.data.store.reader import Reader
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.errors import UserError
from mgtl_tf.workers import ALONE, Workers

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


def prepare(
    inputs: Inputs,
    fit_encoder: Callable[[Sample], Encoder],
    folder: Path,
    workers: Workers = ALONE,
) -> Data:
    """The target is held in memory. The sources only pass through it, each worker's own share."""
    labels, sources = Labels(), inputs.shares(workers)
    train, validation, test = _split_target(inputs, labels)
    target_sample, target_rows = sample.draw(train)
    drawn = [_draw(source, len(sources), labels, workers) for source in sources]
    source_sample = [chunk for chunks, _ in drawn for chunk in chunks]
    source_rows = sum(rows for _, rows in drawn)
    sampled = sum(map(len, (*source_sample, *target_sample))) / (source_rows + target_rows)
    encoder = fit_encoder(Sample(source_sample, target_sample, sampled))
    reader = Reader(encoder, labels)
    layout, names = encoder.layout, [column.name for column in encoder.columns]

    test_chunks = [reader.labelled(chunk, "test")[0] for chunk in test]
    test_rows = Rows.join(list(reader.read(test_chunks, "test")))
    validation_rows = Rows.join(list(reader.read(validation, "validation")))
    _need_both_classes("validation", validation_rows)
    _need_both_classes("test", test_rows)

    target, pooled = (
        Store(folder / name, sum(layout.slots), layout.table_size) for name in ("target", "source")
    )
    for rows in reader.read(train, "target"):
        target.append(rows)
    examples, target_only = [], set()
    for domain, (source, (chunks, _)) in enumerate(zip(sources, drawn, strict=True), 1):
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
    pooled.count_all(workers)
    if len(pooled) and not pooled.own_rows:
        raise UserError("This worker's share of the source has no labelled row. Use fewer workers.")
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
        notes=list(reader.notes(workers)),
    )


def _draw(source: Table, sources: int, labels: Labels, workers: Workers) -> tuple[list[Chunk], int]:
    """A sample of a source from all its shares, and its number of rows."""
    drawn = workers.gather(sample.draw(source.chunks(), sources * workers.count))
    chunks, rows = [chunk for own, _ in drawn for chunk in own], sum(rows for _, rows in drawn)
    if rows == 0:
        raise UserError(f"The source {source.name} has no rows.")
    labels.read(chunks[0], Counter())
    return chunks, rows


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
