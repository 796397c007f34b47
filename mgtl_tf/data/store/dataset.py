"""From a run's inputs to encoded rows: one pass to learn the schema, one to encode."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.features.vocabulary import Sample, Vocabulary, emptiness
from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.io.tables import Chunk, Table, loose_key
from mgtl_tf.data.schema import sample
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.domains import split_by_domain, without_empty_columns
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import LabelReader, Labels
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.schema.splits import TEST, TRAIN, VALIDATION, Split
from mgtl_tf.data.schema.trained import TrainedRows
from mgtl_tf.data.store import excerpt
from mgtl_tf.data.store.context import Context, fit_context
from mgtl_tf.data.store.disk import Store
from mgtl_tf.data.store.reader import Cleaner, Reader
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.data.store.source import Source
from mgtl_tf.data.store.target import Target, read_labels
from mgtl_tf.errors import UserError
from mgtl_tf.workers import ALONE, Workers

if TYPE_CHECKING:
    from mgtl_tf.objectives import Objective

EXAMPLE_ROWS = 20_000


@dataclass
class Data:
    preprocessor: Preprocessor
    objective: Objective  # adapted to the training rows
    source: Store  # all sources, mixed
    target: Store
    validation: Rows
    test: Rows
    source_names: Sequence[str]
    context: Context = field(default_factory=Context)
    # Each validation row's fold, and a store of the target's rows and those `in_folds`. A refit has
    # neither, since its target already holds the validation rows.
    folds: np.ndarray | None = None
    with_validation: Store | None = None
    # The rest serves explanations and later runs, not training.
    label_totals: Any = None  # the objective's, by domain
    test_chunks: Sequence[Chunk] = ()
    target_chunk: Chunk | None = None  # some of its training rows, as given
    examples: Sequence[tuple[Chunk, Rows]] = ()  # sampled source rows, as given and as encoded
    source_only: Sequence[str] = ()  # columns that the selector may read, and the model never does
    target_only: Sequence[str] = ()  # columns that read as missing in a source
    trained: Sequence[TrainedRows] = ()
    held_out: Mapping[str, Any] = field(default_factory=dict)  # see `Target.held_out_places`
    notes: list[str] = field(default_factory=list)

    @property
    def domains(self) -> int:
        return 1 + len(self.source_names)

    @property
    def id_counts(self) -> np.ndarray:
        return self.source.id_counts + self.target.id_counts

    @property
    def example_rows(self) -> Rows:
        return Rows.join([rows for _, rows in self.examples])


@dataclass(frozen=True)
class Rules:
    """How the rows are to be read and cut, and what an earlier run has settled."""

    objective: Callable[..., LabelReader]  # as `Objective.of`
    labels: Labels = Labels()
    columns: Columns = Columns()
    split: Split = Split()
    vocabulary: Vocabulary = Vocabulary()
    earlier: Preprocessor | None = None
    trained: Sequence[TrainedRows] = ()
    # Whether columns that carry nothing, and source rows that may not train, shape the ids.
    fits_everything: bool = False
    refits: bool = False  # whether the held-out rows train too
    excerpt_rows: float = 500_000  # of a larger target, about so many are held in memory
    validation_rows: float = 100_000  # at most


class Features(Protocol):
    """What a task says about its data."""

    needs_every_column: bool

    def columns(self, inputs: Sequence[Drawn], rules: Rules) -> list[Column]: ...

    def fit_preprocessor(
        self, columns: Sequence[Column], sample: Sample, rules: Rules
    ) -> Preprocessor: ...


def prepare(
    inputs: Inputs, task: Features, rules: Rules, folder: Path, workers: Workers = ALONE
) -> Data:
    """A target is held in memory, or an excerpt of a large one. All other rows only pass through,
    each worker's own share."""
    if inputs.domain:  # it is no feature
        ignored = replace(rules.columns, ignore=(*rules.columns.ignore, inputs.domain))
        inputs, rules = split_by_domain(inputs), replace(rules, columns=ignored)
    labels, shares = rules.labels, inputs.shares(workers)
    tables = {TRAIN: inputs.target, VALIDATION: inputs.validation, TEST: inputs.test}
    loaded = {
        part: excerpt.load(table, rules.excerpt_rows if part == TRAIN else np.inf)
        for part, table in tables.items()
        if table
    }
    if inputs.target_domain is not None:
        trimmed = without_empty_columns(loaded[TRAIN].chunks, labels.column)
        loaded[TRAIN] = loaded[TRAIN]._replace(chunks=trimmed)
    drawn = [one._replace(chunks=sample.draw(one.chunks)[0]) for one in loaded.values()]
    drawn += [
        _draw(*pair, len(shares), workers) for pair in zip(inputs.sources, shares, strict=True)
    ]
    if inputs.domain:
        drawn[-1].chunks[0].column(inputs.domain, "It is named by --domain.")
    chunks = [chunk for one in loaded.values() for chunk in one.chunks]
    objective = rules.objective(labels, chunks, drawn, rules.columns)
    if labels.weight_column:
        drawn[0].chunks[0].column(labels.weight_column, "It is bound as Labels.weight_column.")

    cleaner, own = Cleaner(task.columns(drawn, rules)), drawn[len(loaded) :]
    target = _target(loaded, drawn, cleaner, objective, rules)
    pairs = zip(own, shares, strict=True)
    sources = [Source(one, share, target, workers) for one, share in pairs]
    preprocessor = _fit_preprocessor(task, target, sources, rules)
    source_only = _source_only(cleaner.columns, own, rules)
    context = fit_context(inputs, own, source_only, preprocessor, rules.columns, rules.vocabulary)
    reader = Reader(cleaner, preprocessor, context, objective)
    data = _encode(reader, target, sources, target.record(rules.trained), folder, workers)
    data = replace(data, source_only=source_only, held_out=target.held_out_places())
    if not rules.refits:
        data.folds = target.folds()
        validation = data.validation.in_folds(data.folds).take(data.target.workers.own)
        rows = chain(data.target.scan(), [validation])
        data.with_validation = data.target.beside("validation", rows)
    pa.default_memory_pool().release_unused()
    return data


def _source_only(features: Sequence[Column], sources: Sequence[Drawn], rules: Rules) -> list[str]:
    """The sources' columns that have no other use, and are not ignored."""
    used = rules.labels.column, rules.labels.weight_column, *(column.name for column in features)
    known = set(map(loose_key, filter(None, [*used, *rules.columns.ignore])))
    chunks = (chunk for source in sources for chunk in source.chunks)
    names = {loose_key(name): name for chunk in chunks for name in chunk.names.values()}
    return [name for key, name in names.items() if key not in known]


def _target(
    loaded: Mapping[int, Drawn],
    drawn: Sequence[Drawn],
    cleaner: Cleaner,
    objective: LabelReader,
    rules: Rules,
) -> Target:
    """From the user's files, by the part that they are for."""
    split, column, taken = rules.split, None, None
    if by := split.column:
        drawn[0].chunks[0].column(by[0], "It is bound in Split.")
        column = rules.columns.column(by[0], drawn, by[1])
    given = {part: (one.table, one.chunks) for part, one in loaded.items()}
    if (own := loaded[TRAIN]).rows > rules.excerpt_rows:
        labels_of = partial(read_labels, objective, cleaner, own.table)
        group = column if split.group_column else None
        taken = excerpt.take(own, rules.excerpt_rows, cleaner, labels_of, group)
        given[TRAIN] = own.table, taken.chunks
    target = Target(given, cleaner, objective, split, column, rules.refits, taken)
    target.hold_out(rules.columns.ignored(drawn), rules.trained)
    target.bound_validation(rules.validation_rows)
    return target


def _draw(source: Table, share: Table, sources: int, workers: Workers) -> Drawn:
    """A sample of a source from all its shares."""
    chunks, count = sample.draw(share.chunks(), sources * workers.count)
    drawn = workers.gather(([(chunk.origin, chunk.table) for chunk in chunks], count))
    chunks = [Chunk(origin, table) for own, _ in drawn for origin, table in own if len(table)]
    if not chunks:
        raise UserError(f"The source {source.name} has no rows.")
    return Drawn(source, chunks, sum(rows for _, rows in drawn))


def _fit_preprocessor(
    task: Features, target: Target, sources: Sequence[Source], rules: Rules
) -> Preprocessor:
    """On training rows alone."""
    table, chunks = target.chunks(TRAIN)
    if not chunks:
        raise UserError(f"No row of {table.name} is left to train on. {' '.join(target.notes)}")
    parts, rows = [], target.rest_rows
    for origin, own in target.training():
        chunks, count = sample.draw(own)
        parts += [(target.cleaner(origin, one)[0], np.ones(len(one), bool)) for one in chunks]
        rows += count
    for source in sources:
        usable = [rows | rules.fits_everything for rows in source.usable]
        parts, rows = [*parts, *zip(source.sample(), usable, strict=True)], rows + source.drawn.rows
    training = Sample(parts, sum(len(usable) for _, usable in parts) / rows)

    known = [column.name for column in rules.earlier.columns] if rules.earlier else []
    columns, empty = list(target.cleaner.columns), []
    for column in [] if task.needs_every_column or rules.fits_everything else columns.copy():
        is_wanted = column.name in known or rules.columns.kind_of(column.name)
        if not is_wanted and (reason := emptiness(column, training)):
            columns.remove(column)
            empty.append(f"{column.name!r} ({reason})")
    if not columns:
        raise UserError(f"No column of {table.name} carries anything: {', '.join(empty)}.")
    if empty:
        target.notes.append(f"Left out, as they carry nothing: {', '.join(empty)}.")
    return task.fit_preprocessor(columns, training, rules)


def _encode(
    reader: Reader,
    target: Target,
    sources: Sequence[Source],
    trained: Sequence[TrainedRows],
    folder: Path,
    workers: Workers,
) -> Data:
    layout, used = (
        reader.preprocessor.layout,
        [column.name for column in reader.preprocessor.columns],
    )
    test_chunks, test = _held_out(reader, target, TEST, "test")
    _, validation = _held_out(reader, target, VALIDATION, "validation")
    sizes = sum(layout.slots), layout.table_size, len(reader.context.fields)
    own, pooled = (Store(folder / name, *sizes) for name in ("target", "source"))
    names = reader.context.domain_names or [source.table.name for source in sources]
    objective: Any = reader.objective
    totals = np.stack([objective.totals(np.zeros(0), np.zeros(0))] * (1 + len(names)), dtype=float)

    def add(store: Store, rows: Rows) -> None:
        store.append(rows)
        for domain in np.unique(rows.domain):
            totals[domain] += objective.totals(rows.label, rows.weight * (rows.domain == domain))

    sharing = workers if target.excerpt else ALONE
    for rows in _training_rows(reader, target, trained[-1], sharing):
        add(own, rows)
    own.count_all(sharing)
    totals[:1] = np.sum(sharing.gather(totals[:1]), 0)
    examples: list[tuple[Chunk, Rows]] = []
    stride = -(-sum(len(chunk) for one in sources for chunk in one.drawn.chunks) // EXAMPLE_ROWS)
    for domain, source in enumerate(sources, 1):
        read = partial(reader.read, source.table, domain=domain, optional=source.lacking)
        for _, rows in read(source.chunks(), "source", gate=partial(source.admit, trained[-1])):
            add(pooled, rows)
        usable = zip(source.drawn.chunks, source.usable, strict=True)
        examples += read(
            (chunk.take(np.flatnonzero(rows)[::stride]) for chunk, rows in usable), None
        )
        target.notes += source.notes()
    if workers.count > 1:
        trained[-1].words = np.bitwise_or.reduce(workers.gather(trained[-1].words))
    pooled.count_all(workers)
    if not len(pooled) and target.notes:
        raise UserError(f"No source row is left to train on. {' '.join(target.notes)}")
    if len(pooled) and not pooled.own_rows:
        raise UserError("This worker's share of the source has no labelled row. Use fewer workers.")
    totals[1:] = np.sum(workers.gather(totals[1:]), 0)
    for role, stored, part in (("source", pooled, totals[1:]), ("target", own, totals[:1])):
        is_unlabelled_target = stored is own and len(own) and not own.weight
        if not objective.varies(part.sum(0)) and not is_unlabelled_target:
            cause = objective.if_constant(part.sum(0)) if stored.weight else ""
            raise UserError(
                f"The {role}'s {len(stored):,} training rows {objective.needs}. {cause}"
            )
        part *= len(stored) / (stored.weight or 1)  # as if a row weighed 1 on average
    return Data(
        reader.preprocessor,
        objective.adapted(totals),
        pooled,
        own,
        validation,
        test,
        names,
        reader.context,
        label_totals=totals,
        test_chunks=test_chunks,
        target_chunk=max(target.chunks(TRAIN)[1], key=len),
        examples=examples,
        target_only=sorted({name for one in sources for name in one.lacking if name in used}),
        trained=trained,
        notes=[*reader.notes(workers, sharing), *target.notes],
    )


def _training_rows(
    reader: Reader, target: Target, record: TrainedRows, workers: Workers
) -> Iterator[Rows]:
    """This worker's share of the target's."""
    for table, chunks in target.training():
        own = (chunk.take(np.arange(len(chunk))[workers.own]) for chunk in chunks)
        for _, rows in reader.read(table, own if workers.count > 1 else chunks, "target"):
            yield rows
    if target.excerpt:
        rest, gate = target.excerpt.rest, partial(target.admit, record)
        share = rest.share(workers.index, workers.count)
        yield from (
            rows for _, rows in reader.read(rest.table, share.chunks(), "target", gate=gate)
        )
        for reason, count in workers.counted(target.left_out).items():
            target.notes.append(f"Left out {count:,} more target rows {reason}.")
        target.notes.append(
            f"The target is large, so {len(target.excerpt.numbers):,} of its rows stand for it "
            "when rows are held out."
        )


def _held_out(reader: Reader, target: Target, part: int, role: str) -> tuple[list[Chunk], Rows]:
    read = list(reader.read(*target.chunks(part), role))
    objective, rows = reader.objective, Rows.join([one for _, one in read]) if read else None
    if rows is None or not objective.varies(objective.totals(rows.label, rows.weight)):
        known = target.labels[np.isfinite(target.labels)]
        advice = f"Give more target rows, or pass other ones as --{role}. {' '.join(target.notes)}"
        if len(known) and not objective.varies(
            totals := objective.totals(known, np.ones(len(known)))
        ):
            advice = objective.if_constant(totals)
        count = 0 if rows is None else np.count_nonzero(rows.weight)
        raise UserError(f"The target's {count:,} {role} rows {objective.needs}. {advice.strip()}")
    return [chunk for chunk, _ in read], rows
