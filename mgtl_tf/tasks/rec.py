"""Click prediction, or any binary label on a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import gin
import keras
import numpy as np
import tensorflow as tf
from pydantic import Field

from mgtl_tf.bounds import Count, Rate, Strength, Whole
from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.features.giveaways import giveaways
from mgtl_tf.data.features.vocabulary import Sample, Vocabulary, matches
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.dataset import Data, Rules
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.models.embeddings import Arrangement, FieldEmbeddings, Priors
from mgtl_tf.models.layers import Embedded
from mgtl_tf.models.tower import Scorer, Selector, Tower
from mgtl_tf.models.transfer import Networks, TransferModel, UserEncoder
from mgtl_tf.tasks.base import Task, heads


@gin.configurable
@dataclass
class Rec(Task):
    """gin/rec.gin says what each setting does."""

    width: Count
    shared_layers: Annotated[Sequence[Count], Field(min_length=1)]
    head_layers: Sequence[Count]
    common_head: bool
    dropout: Rate
    knots: Whole
    l2: Strength
    find_matches: bool
    discriminator_layers: Sequence[Count]
    hide_giveaways: bool
    selector_width: Count
    selector_layers: Sequence[Count]
    selector_l2: Strength = 0.0
    encoder: Callable[[], keras.Layer] | None = None

    name = "rec"

    def columns(self, inputs: Sequence[Drawn], rules: Rules) -> list[Column]:
        labels = Labels()
        reserved = [name for name in (labels.column, labels.weight_column) if name]
        return rules.columns.infer(inputs, reserved, rules.earlier.columns if rules.earlier else ())

    def fit_encoder(
        self, columns: Sequence[Column], sample: Sample, earlier: Encoder | None
    ) -> Encoder:
        vocabulary, by_name = Vocabulary(), {column.name: column for column in columns}
        old = {(column.name, column.kind) for column in earlier.columns} if earlier else set()
        kept = {column.name for column in columns if (column.name, column.kind) in old}
        fields = [
            vocabulary.extend(field, by_name[field.column], sample)
            for field in (earlier.fields if earlier else ())
            if field.columns <= kept
        ]
        for column in (column for column in columns if column.name not in kept):
            fields += vocabulary.fields(column, sample)
        found = matches(columns, sample) if self.find_matches else []
        return Encoder(columns, fields + [match for match in found if not match.columns <= kept])

    def networks(self, data: Data) -> Networks:
        layout = data.encoder.layout
        counts = data.source.id_counts + data.target.id_counts
        priors = Priors(counts, self.knots, self.l2)
        hidden = _domain_giveaways(data) if self.hide_giveaways else []
        shape = Arrangement(layout, self.width, fold=self.encoder is None)

        def by_field(embedded: Embedded) -> tf.Tensor:
            return tf.reshape(embedded["pooled"], [-1, len(layout), self.width])

        def model() -> TransferModel:
            embeddings = FieldEmbeddings(shape, priors)
            if self.encoder:
                encoder = UserEncoder(self.encoder(), by_field, embeddings(data.test.ids[:2]))
            else:
                encoder = Tower(shape, self.shared_layers, self.dropout)
            widths = [encoder.width, *self.head_layers]
            return TransferModel(embeddings, encoder, heads(data, widths, self.common_head))

        def selector() -> Selector:
            own = Arrangement(layout, self.selector_width)
            return Selector(own, self.selector_layers, Priors(counts, 0, self.selector_l2))

        return Networks(model, lambda: Scorer(shape, self.discriminator_layers, hidden), selector)


def _domain_giveaways(data: Data) -> list[int]:
    """A discriminator that sees such a field is always right, and its reward says nothing."""
    rows = Rows.join([data.source.sample(10_000), data.target.sample(10_000)])
    found = giveaways(data.encoder.layout, rows.ids, (rows.domain == TARGET).astype(np.float32))
    if found:
        names = ", ".join(repr(data.encoder.fields[field].name) for field in found)
        data.notes.append(f"Hidden from the discriminator, as they give the domain away: {names}.")
    return list(found)
