"""What the selector may know of a source row and the model may not: above all, the columns that
only the source has."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import tensorflow as tf

from mgtl_tf.data.features.fields import ANONYMOUS_ROWS, Buckets, Category, Field
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.features.vocabulary import Sample, Vocabulary, emptiness, keys_of
from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.column import Column, Raw
from mgtl_tf.data.schema.conventions import Conventions
from mgtl_tf.data.schema.domains import domain_column, one_cell
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.rows import TARGET
from mgtl_tf.errors import UserError

MAX_COLUMNS = 50
MAX_CODES = 4096  # a column of up to so many whole numbers may hold codes
MAX_DOMAINS = 16  # each has a head of its own
FEWEST_DOMAIN_ROWS = 200


@dataclass
class Context:
    """Its fields have one slot each, and their own ids from 0.

    With `--domain` that column is the first field, and `domains` has each of its ids' domain.
    """

    columns: Sequence[Column] = ()
    fields: Sequence[Field] = ()
    domains: np.ndarray | None = None
    domain_names: Sequence[str] = ()

    def reader(self, table: Table) -> Callable[[Chunk], np.ndarray]:
        """A column that the table lacks reads as missing."""
        conventions, names = Conventions(table, self.columns), [c.name for c in self.columns]
        if not self.fields:
            return lambda chunk: np.zeros((len(chunk), 0), np.int32)
        return lambda chunk: self._encode(conventions.read(chunk, names)).numpy()

    def added_to(self, preprocessor: Preprocessor, places: Sequence[int]) -> Preprocessor:
        """A preprocessor whose rows end in the fields at these `places`."""
        fields = [self.fields[place] for place in places]
        own = [column for column in self.columns if any(f.column == column.name for f in fields)]
        columns = list(dict.fromkeys([*preprocessor.columns, *own]))
        return replace(preprocessor, columns=columns, context=fields) if fields else preprocessor

    @cached_property
    def _encode(self) -> Callable[[Raw], tf.Tensor]:
        def encode(raw: Raw) -> tf.Tensor:
            clean = {column.name: column.clean(raw[column.name]) for column in self.columns}
            return tf.concat([field.ids(clean) for field in self.fields], 1)

        specs = {column.name: column.raw_spec for column in self.columns}
        return tf.function(encode, input_signature=[specs], autograph=False).get_concrete_function()


def fit_context(
    inputs: Inputs,
    sources: Sequence[Drawn],
    names: Sequence[str],
    preprocessor: Preprocessor,
    settings: Columns,
    vocabulary: Vocabulary,
) -> Context:
    """`names` are the source-only columns. One that has no single value per row, or cannot be read,
    is left out without an error: the model does not need it."""
    context = _with_domains(inputs, sources[0]) if inputs.domain else Context()
    columns, fields = list(context.columns), list(context.fields)
    fine = replace(vocabulary, max_buckets=MAX_CODES)
    for name in names[:MAX_COLUMNS]:
        with suppress(UserError):
            having = [one._replace(chunks=[c for c in one.chunks if name in c]) for one in sources]
            column = settings.column(name, having)
            column = settings.column(name, having, "category") if column.kind == "text" else column
            if column.kind in ("category", "number", "timestamp"):
                column = replace(column, is_lenient=True)
                if not emptiness(column, sample := _sample(column, sources)):
                    columns.append(column)
                    fields += fine.fields(column, sample)
    # The model's buckets of a number lump its codes together, and a fault may lie in some of them.
    for column in (column for column in preprocessor.columns if column.kind == "number"):
        field = preprocessor.fields[preprocessor.place_of(column)]
        if isinstance(field, Buckets) and field.whole and field.size > vocabulary.max_buckets / 2:
            sample = _sample(column, sources)
            if field.size < len(np.unique(np.concatenate(sample.values(column)))) <= MAX_CODES:
                columns.append(column)
                fields += fine.fields(column, sample)
    return replace(context, columns=columns, fields=fields)


def _sample(column: Column, sources: Sequence[Drawn]) -> Sample:
    parts = []
    for source in sources:
        conventions = Conventions(source.table, [column])
        for chunk in source.chunks:
            raw = conventions.read(chunk, [column.name])[column.name]
            parts.append(({column.name: column.clean(raw)}, np.ones(len(chunk), bool)))
    return Sample(parts, sum(len(rows) for _, rows in parts) / sum(one.rows for one in sources))


def _with_domains(inputs: Inputs, log: Drawn) -> Context:
    """The commonest values are a source each, and the rest are one together."""
    assert inputs.domain
    column = domain_column(inputs.domain)
    (field,) = Vocabulary().fields(column, _sample(column, [log]))
    assert isinstance(field, Category)
    if inputs.target_domain is not None:  # so that `select` knows the target's rows in the log
        own = column.clean(column.read(one_cell(column.name, inputs.target_domain)))
        field = replace(field, keys=[*field.keys, *keys_of(own.distinct)])
    context = Context([column], [field])
    ids = np.concatenate([context.reader(log.table)(chunk)[:, 0] for chunk in log.chunks])
    counts = np.bincount(ids, minlength=field.size)
    counts[: 1 + field.hash_buckets] = 0
    is_large = counts >= max(FEWEST_DOMAIN_ROWS * log.share, ANONYMOUS_ROWS)
    large = [id for id in np.argsort(-counts, kind="stable")[:MAX_DOMAINS] if is_large[id]]

    spelt = pa.concat_arrays([cells.as_text(chunk.column(column.name)) for chunk in log.chunks])
    names = [cells.usual_spelling(spelt.filter(ids == id)) for id in large]
    names += [f"(other values of {column.name})"] * (not np.isin(ids, large).all())
    domains = np.full(field.size, len(names), np.int32)
    domains[large] = 1 + np.arange(len(large))
    if inputs.target_domain is not None:
        domains[-1] = TARGET
    return replace(context, domains=domains, domain_names=names)
