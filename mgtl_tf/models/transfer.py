"""The fully-shared transfer model, and the networks that a task gives a method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.bounds import NonNegativeInt, Positive, Strength
from mgtl_tf.data.store.rows import TARGET
from mgtl_tf.models.base import Embedded, Layer, Model
from mgtl_tf.models.embeddings import Embeddings
from mgtl_tf.models.layers import mlp

SOURCE_GAIN = 10  # one bias has to move as fast as a whole network's output


class Heads(Layer):
    """Features [rows, widths[0]] → [rows, outputs], by a head per domain.

    With `common`, each head corrects one that all domains share, so that a small target need not
    learn a whole head alone.
    """

    def __init__(
        self, widths: Sequence[int], outputs: int, domains: int, common: bool, towers: int = 1
    ) -> None:
        super().__init__()
        self.towers = towers
        self.common = mlp(widths, outputs, towers) if common else None
        self.own = [mlp(widths, outputs, towers) for _ in range(domains)]
        for head in self.own if common else ():
            head.layers[-1].kernel.assign(np.zeros((widths[-1], towers * outputs)))

    def start_from(self, biases: Sequence[np.ndarray]) -> None:
        """Gives each domain's head the outputs that it should have before it has learnt."""
        for head, bias in zip(self.own, biases, strict=True):
            head.layers[-1].bias.assign(np.tile(bias, self.towers))

    def call(self, features: tf.Tensor, *, domain: tf.Tensor | int = TARGET) -> tf.Tensor:
        """`domain` is one for all rows, or each row's own."""
        if isinstance(domain, int):
            own = self.own[domain](features)
        else:
            is_own = tf.unstack(tf.one_hot(domain, len(self.own), axis=0)[..., None])
            own = tf.add_n(
                [head(features) * one for head, one in zip(self.own, is_own, strict=True)]
            )
        return own + self.common(features) if self.common else own


class TransferModel(Model):
    """ids → `embeddings` → `backbone` → `heads`. All domains share the first two.

    Calling it gives the target's outputs, or those of another `domain`.
    """

    embeddings: Embeddings
    backbone: keras.Layer  # has the `width` of its features
    heads: Heads

    def call(
        self, ids: tf.Tensor, *, domain: tf.Tensor | int = TARGET, training: bool = False
    ) -> tf.Tensor:
        return self.heads(self.features(ids, training), domain=domain)

    def features(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.backbone(self.embeddings(ids, training=training), training=training)

    def adapt(self, ids: np.ndarray | None = None, counts: np.ndarray | None = None) -> None:
        """Before training, shows the model the training `ids`, or how often each id occurs."""
        if counts is None:
            counts = np.bincount(np.ravel(ids), minlength=self.embeddings.table.shape[0])  # type: ignore[arg-type]
        for part in (self.embeddings, self.backbone):
            if isinstance(part, Layer) and hasattr(part, "adapt"):
                part.adapt(counts)


class UserBackbone(Layer):
    """A user's own Keras layer as the backbone. It has to return [rows, features]."""

    def __init__(
        self, layer: keras.Layer, sample: Embedded, unpack: Callable | None = None
    ) -> None:
        super().__init__()
        self.layer, self.unpack = layer, unpack
        self.width = self.call(sample).shape[-1]

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        return self.layer(self.unpack(embedded) if self.unpack else embedded, training=training)


class RowSelector(Model):
    """ids → `embeddings` of its own → `network` → the logit [rows, 1] of keeping each row.

    Several `sources` get a bias each, since their rows may look just alike.
    """

    embeddings: Embeddings
    network: keras.Layer

    def __init__(self, sources: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.biases = self.add_weight((sources,), "zeros") if sources > 1 else None

    def call(
        self, ids: tf.Tensor, *, domain: tf.Tensor | int = 1, training: bool = False
    ) -> tf.Tensor:
        logits = self.network(self.embeddings(ids, training=training))
        if self.biases is None:
            return logits
        return logits + SOURCE_GAIN * tf.gather(self.biases.value, domain - 1)[..., None]


@dataclass(frozen=True)
class Member:
    """How one member of an ensemble differs from the single tower. A scope names whose setting it
    is, as in `crossed/Member.cross_rank`.

    Args:
        l2_factor: its penalty on the embeddings, as a multiple of `Rec.l2`.
        rate_factor: its learning rate, as a multiple of the recipe's.
        source_weight: how much the source counts against the target, as a multiple of what the
            recipe's batches give it.
        weight_decay: is added to the recipe's, if the optimizer is `LazyAdam`. It wears the random
            first weights away, so that seeds agree. It shrinks above 100 steps an epoch.
        cross_rank: the rank of a layer that multiplies fields with each other. 0 is no such layer.
        ids: what it knows of an id in a large category: a learnt 'vector', the 'statistics' of
            the id's labels, or 'both'.
    """

    l2_factor: Strength = 1.0
    rate_factor: Positive = 1.0
    source_weight: Positive = 1.0
    weight_decay: Strength = 0.0
    cross_rank: NonNegativeInt = 0
    ids: Literal["vector", "statistics", "both"] = "vector"


class Tuning(NamedTuple):
    """A model that is too slow for the game, and how it is fine-tuned: see `Pretrained`."""

    model: Callable[[], TransferModel]
    budget: int
    learning_rate: float
    batch: int
    epochs: float
    fewest_steps: int


@dataclass(frozen=True)
class Networks:
    """Each call makes a fresh network."""

    model: Callable[[], TransferModel]
    discriminator: Callable[[], keras.Model]  # reads what the model's embeddings give
    selector: Callable[[], RowSelector]
    members: Mapping[str, Member] = field(default_factory=dict)  # if the task has an ensemble
    # A member's towers, by its name and by whether they will read the source.
    pack: Callable[[str, bool], TransferModel] | None = None
    tuning: Tuning | None = None  # if the task delivers a cross-encoder
