"""The fully-shared transfer model, and the networks that a task gives a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.models.layers import Embedded, Layer, Mlp


class Heads(Layer):
    """One head per domain. With `common`, each is a correction to a head that all share, so a
    small target need not learn a whole head alone."""

    def __init__(self, widths: Sequence[int], base_rates: Sequence[float], common: bool) -> None:
        super().__init__()
        self.common = Mlp(widths, logit=True) if common else None
        self.own = [Mlp(widths, logit=True) for _ in base_rates]
        for head, rate in zip(self.own, base_rates, strict=True):
            assert head.last
            head.last.bias.assign_add(np.full(head.last.bias.shape, np.log(rate / (1 - rate))))
            if common:
                head.last.kernel.assign(np.zeros(head.last.kernel.shape))

    def call(self, features: tf.Tensor, *, domain: tf.Tensor | int) -> tf.Tensor:
        """[rows, width] → logits, for one domain or each row's own."""
        if isinstance(domain, int):
            own = self.own[domain](features)
        else:
            own = tf.add_n(
                [
                    head(features) * tf.cast(domain == index, tf.float32)
                    for index, head in enumerate(self.own)
                ]
            )
        return own + self.common(features) if self.common else own


class TransferModel(Layer):
    """ids → `embeddings` → `encoder` (both shared by all domains) → `heads`."""

    def __init__(self, embeddings: keras.Layer, encoder: keras.Layer, heads: Heads) -> None:
        super().__init__()
        self.embeddings, self.encoder, self.heads = embeddings, encoder, heads

    def embed(self, ids: tf.Tensor, training: bool = False) -> Embedded:
        return self.embeddings(ids, training=training)

    def logits(self, embedded: Embedded, domain: int = TARGET) -> tf.Tensor:
        return self.heads(self.encoder(embedded), domain=domain)

    def predict(self, ids: tf.Tensor) -> tf.Tensor:
        return self.logits(self.embed(ids))

    def features(self, ids: tf.Tensor) -> tf.Tensor:
        return self.encoder(self.embed(ids))

    def forward(self, rows: Rows, embedded: Embedded | None = None) -> "Forward":
        """A training pass, with each row under its own domain's head."""
        embedded = embedded or self.embed(rows.ids, training=True)
        features = self.encoder(embedded, training=True)
        logits = self.heads(features, domain=rows.domain)
        return Forward(features, logits, embedded.get("penalty", 0.0))

    def loss(self, rows: Rows, embedded: Embedded | None = None) -> tf.Tensor:
        """Eq. 13's objective."""
        return self.forward(rows, embedded).loss(rows)


class Forward(NamedTuple):
    features: tf.Tensor
    logits: tf.Tensor
    penalty: tf.Tensor

    def loss(self, rows: Rows) -> tf.Tensor:
        return mean_log_loss(rows, self.logits) + self.penalty


def mean_log_loss(rows: Rows, logits: tf.Tensor) -> tf.Tensor:
    """Weighted by the rows' weights; 0 if those are all 0."""
    losses = tf.reduce_sum((tf.nn.softplus(logits) - rows.label * logits) * rows.weight)
    return tf.math.divide_no_nan(losses, tf.reduce_sum(rows.weight))


@dataclass(frozen=True)
class Networks:
    """Each call makes a fresh network."""

    model: Callable[[], TransferModel]
    discriminator: Callable[
        [], keras.Layer
    ]  # the model's `Embedded` → a logit, high for the target
    selector: Callable[[], keras.Layer]  # ids → a logit, on embeddings of its own


class Chain(Layer):
    def __init__(self, *layers: keras.Layer) -> None:
        super().__init__()
        self.layers = list(layers)

    def call(self, values: tf.Tensor | Embedded) -> tf.Tensor:
        for layer in self.layers:
            values = layer(values)
        return values


class UserEncoder(Layer):
    """A user's Keras layer, which takes plain tensors and returns [rows, width]."""

    def __init__(self, layer: keras.Layer, unpack: Callable, sample: Embedded) -> None:
        super().__init__()
        self.layer, self.unpack = layer, unpack
        self.width = self.call(sample).shape[-1]

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        return self.layer(self.unpack(embedded), training=training)
