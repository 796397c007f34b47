"""Click prediction, or any label on a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import keras
import numpy as np
from pydantic import Field

from mgtl_tf.bounds import Count, NonNegativeInt, Rate, Strength
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.features.separation import separating_fields
from mgtl_tf.data.features.vocabulary import Sample, matches
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.dataset import Data, Rules
from mgtl_tf.data.store.rows import FOLDS, TARGET, Rows
from mgtl_tf.models.compact import compact_places
from mgtl_tf.models.fast.folding import folding_pays
from mgtl_tf.models.members import Pack
from mgtl_tf.models.tables import CtrTower, Discriminator, Selector
from mgtl_tf.models.transfer import Member, Networks, TransferModel
from mgtl_tf.tasks.base import Task, adapted


@dataclass(frozen=True)
class Rec(Task):
    """The networks for a table.

    Args:
        width: of each field's embedding.
        shared_layers: the units of the layers that all domains share.
        head_layers: the units of the layers in each domain's head.
        common_head: whether each head corrects a common one.
        dropout: the share of the first shared layer's units that training drops.
        knots: of the curve that keeps a number's buckets in order. 0 is no curve.
        l2: the penalty on the embeddings, against the loss summed over an epoch.
        find_matches: whether to add the field "this id is in that list" where two columns share
            their values.
        discriminator_layers: the units of the discriminator's layers.
        hide_giveaways: whether to hide from it any column that alone tells a row's domain.
        selector_width: of the selector's own embeddings.
        selector_layers: the units of its layers. With none, its score is a sum over the columns.
        id_dropout: the share of a large category's ids that training replaces by an unseen one.
            None is 0.2 for a number, whose squared error punishes a wild guess, and otherwise 0.
        members: the ensemble's, by name. With `{}` the model is a single tower.
        encoder: a function that makes a Keras layer from [rows, fields, width] to
            [rows, features]. That layer replaces `shared_layers` and `dropout`.
    """

    width: Count
    shared_layers: Annotated[Sequence[Count], Field(min_length=1)]
    head_layers: Sequence[Count]
    common_head: bool
    dropout: Rate
    knots: NonNegativeInt
    l2: Strength
    find_matches: bool
    discriminator_layers: Sequence[Count]
    hide_giveaways: bool
    selector_width: Count
    selector_layers: Sequence[Count]
    id_dropout: Rate | None = None
    members: Mapping[str, Member] = field(default_factory=dict)
    encoder: Callable[[], keras.Layer] | None = None

    name = "rec"

    def columns(self, inputs: Sequence[Drawn], rules: Rules) -> list[Column]:
        labels = rules.labels
        reserved = [name for name in (labels.column, labels.weight_column) if name]
        return rules.columns.infer(inputs, reserved, rules.earlier.columns if rules.earlier else ())

    def fit_preprocessor(
        self, columns: Sequence[Column], sample: Sample, rules: Rules
    ) -> Preprocessor:
        vocabulary, earlier = rules.vocabulary, rules.earlier
        by_name = {column.name: column for column in columns}
        old = {(column.name, column.kind) for column in earlier.columns} if earlier else set()
        kept = {column.name for column in columns if (column.name, column.kind) in old}
        fields = [
            vocabulary.extend(one, by_name[one.column], sample)
            for one in (earlier.fields if earlier else ())
            if one.columns <= kept
        ]
        for column in (column for column in columns if column.name not in kept):
            fields += vocabulary.fields(column, sample)
        found = matches(columns, sample) if self.find_matches else []
        return Preprocessor(
            columns, fields + [match for match in found if not match.columns <= kept]
        )

    def networks(self, data: Data) -> Networks:
        layout = data.preprocessor.layout
        hidden = _domain_fields(data) if self.hide_giveaways else []
        fold = self.encoder is None and folding_pays(layout, self.width)
        id_dropout = data.objective.id_dropout if self.id_dropout is None else self.id_dropout

        def tower[Made: CtrTower | Pack](kind: type[Made], **own: Any) -> Made:
            return kind(
                layout,
                width=self.width,
                shared_layers=self.shared_layers,
                head_layers=self.head_layers,
                outputs=data.objective.outputs,
                domains=data.domains,
                common_head=self.common_head,
                dropout=self.dropout,
                knots=self.knots,
                id_dropout=id_dropout,
                **own,
            )

        def model() -> TransferModel:
            backbone = self.encoder() if self.encoder else None
            return adapted(tower(CtrTower, l2=self.l2, backbone=backbone, fold=fold), data)

        def pack(name: str, reads_source: bool) -> TransferModel:
            member, signals = self.members[name], data.objective.signals(data.validation).shape[1]
            is_learnt = ((data.with_validation or data.target).id_counts > 0) | reads_source
            is_read = ~layout.is_large | (member.ids != "statistics")
            sizes, places = compact_places(layout, is_learnt, is_read)
            is_compact = not np.array_equal(places, np.arange(layout.table_size))
            made = tower(
                Pack,
                towers=FOLDS,
                backbones=[self.encoder() for _ in range(FOLDS)] if self.encoder else (),
                l2=self.l2 * member.l2_factor,
                signals=signals * (member.ids != "vector"),
                large_vectors=member.ids != "statistics",
                cross_rank=member.cross_rank,
                sizes=sizes * is_compact,
            )
            if is_compact:
                made.embeddings.places.assign(places)
            return adapted(made, data, is_learnt)

        def discriminator() -> Discriminator:
            return Discriminator(layout, self.width, self.discriminator_layers, hidden, fold)

        def selector() -> Selector:
            sizes = self.selector_width, self.selector_layers, data.domains - 1
            return Selector(layout, *sizes, fold=folding_pays(layout, self.selector_width))

        return Networks(model, discriminator, selector, self.members, pack)


def _domain_fields(data: Data) -> list[int]:
    """The fields that alone tell a row's domain. A discriminator that sees one is always right,
    and its reward says nothing."""
    rows = Rows.join([store.sample_of_all(10_000) for store in (data.source, data.target)])
    found = separating_fields(
        data.preprocessor.layout, rows.ids, (rows.domain == TARGET).astype(np.float32)
    )
    if found:
        names = ", ".join(repr(data.preprocessor.fields[place].name) for place in found)
        data.notes.append(f"Hidden from the discriminator, as they give the domain away: {names}.")
    return list(found)
