"""The fully-shared transfer model, and the networks that a task gives a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.store import TARGET, Rows
from mgtl_tf.models.layers import Embedded, Layer, Mlp


class Heads(Layer):
    """One head per domain. With `common`, each is a correction to a head that all share, so a
    small target need not learn a whole head alone."""

    def __init__(
        self, widths: Sequence[int], base_rates: Sequence[float], members: int, common: bool
    ) -> None:
        super().__init__()
        self.common = Mlp(widths, members, logit=True) if common else None
        self.own = [Mlp(widths, members, logit=True) for _ in base_rates]
        for head, rate in zip(self.own, base_rates, strict=True):
            assert head.last
            head.last.bias.assign_add(np.full(head.last.bias.shape, np.log(rate / (1 - rate))))
            if common:
                head.last.kernel.assign(np.zeros(head.last.kernel.shape))

    def call(self, features: tf.Tensor, *, domain: tf.Tensor | int) -> tf.Tensor:
        """[members, rows, width] → logits [members, rows], for one domain or each row's own."""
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
    """ids → `embeddings` → `encoder` (both shared by all domains) → `heads`.

    The encoder returns [members, rows, width]. Each member is trained on its own loss, and a
    prediction is their mean.
    """

    def __init__(self, embeddings: keras.Layer, encoder: keras.Layer, heads: Heads) -> None:
        super().__init__()
        self.embeddings, self.encoder, self.heads = embeddings, encoder, heads

    def embed(self, ids: tf.Tensor, training: bool = False) -> Embedded:
        return self.embeddings(ids, training=training)

    def logits(self, embedded: Embedded, domain: int = TARGET) -> tf.Tensor:
        return tf.reduce_mean(self.heads(self.encoder(embedded), domain=domain), 0)

    def predict(self, ids: tf.Tensor) -> tf.Tensor:
        return self.logits(self.embed(ids))

    def loss(self, rows: Rows, embedded: Embedded | None = None) -> tf.Tensor:
        """Eq. 13's objective: the mean log loss of the rows, each under its domain's head."""
        embedded = embedded or self.embed(rows.ids, training=True)
        features = self.encoder(embedded | {"domain": rows.domain}, training=True)
        logits = self.heads(features, domain=rows.domain)
        return mean_log_loss(rows, logits) + embedded.get("penalty", 0.0)


def mean_log_loss(rows: Rows, logits: tf.Tensor) -> tf.Tensor:
    """Weighted over rows, and averaged over members if `logits` has them."""
    losses = tf.reduce_sum((tf.nn.softplus(logits) - rows.label * logits) * rows.weight, -1)
    return tf.math.divide_no_nan(tf.reduce_mean(losses), tf.reduce_sum(rows.weight))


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
        return self.layer(self.unpack(embedded), training=training)[None]
