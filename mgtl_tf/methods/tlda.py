"""Transfer learning with deep autoencoders (Zhuang et al., 2015)."""

import gin
import tensorflow as tf

from mgtl_tf.bounds import Count, Strength
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.distances import by_domain
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.layers import dense
from mgtl_tf.models.transfer import Forward


def symmetric_kl(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Between the domains' mean codes, each scaled to sum to 1."""
    p, q = (tf.reduce_mean(codes, 0) + 1e-6 for codes in (source, target))
    p, q = p / tf.reduce_sum(p), q / tf.reduce_sum(q)
    return tf.reduce_sum((p - q) * tf.math.log(p / q))


@gin.configurable
class Tlda(Method):
    """X → Q → R → Q̃ → X̃, with one autoencoder for all domains and R as the label.

    Raw ids cannot be reconstructed at a sane cost, so X is the shared encoder's output.
    """

    name = "tlda"
    needs_target_labels = False

    def __init__(
        self,
        setup: Setup,
        code_width: Count = 32,
        reconstruction_weight: Strength = 0.1,
        kl_weight: Strength = 0.5,
        decay: Strength = 1e-5,
    ) -> None:
        super().__init__(setup)
        self.strengths = {"reconstruction": reconstruction_weight, "kl": kl_weight, "norm": decay}
        width = self.model.encoder.width
        self.encode, self.classify = dense(width, code_width, "sigmoid"), dense(code_width, 1)
        self.unclassify, self.decode = dense(1, code_width, "sigmoid"), dense(code_width, width)
        self.parts = [self.encode, self.classify, self.unclassify, self.decode]

    def predict(self, ids: tf.Tensor) -> tf.Tensor:
        return self.classify(self.encode(self.model.features(ids)))[:, 0]

    def train(self, fit: Fit) -> None:
        layers = [self.model.embeddings, self.model.encoder, *self.parts]
        fit(supervised(self, self.name, losses=self.losses, layers=layers))

    def losses(self, rows: Rows) -> Logs:
        features, _, penalty = self.model.forward(rows)
        codes = self.encode(features)
        logits = self.classify(codes)
        rebuilt = self.decode(self.unclassify(tf.sigmoid(logits)))
        terms = {
            # The encoder is not told to be easy to rebuild, or it would output a constant.
            "reconstruction": tf.reduce_mean(tf.square(rebuilt - tf.stop_gradient(features))),
            "kl": symmetric_kl(*by_domain(codes, rows.domain)),
            "norm": tf.add_n([tf.nn.l2_loss(w) for part in self.parts for w in part.weights]),
        }
        loss = Forward(features, logits[:, 0], penalty).loss(rows)
        return terms | {"loss": loss + sum(self.strengths[name] * terms[name] for name in terms)}
