"""Transfer learning with deep autoencoders (Zhuang et al., 2015)."""

import tensorflow as tf

from mgtl_tf.bounds import Count, Strength
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.methods.toolbox.distances import by_domain
from mgtl_tf.models.layers import dense
from mgtl_tf.models.predictors import Coded


def symmetric_kl(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Between the domains' mean codes, each scaled to sum to 1."""
    p, q = (tf.reduce_mean(codes, 0) + 1e-6 for codes in (source, target))
    p, q = p / tf.reduce_sum(p), q / tf.reduce_sum(q)
    return tf.reduce_sum((p - q) * tf.math.log(p / q))


class Tlda(Method):
    """X → Q → R → Q̃ → X̃, with one autoencoder for all domains and R as the label.

    Raw ids cannot be reconstructed at a sane cost, so X is the shared features.

    Args:
        code_width: the units of Q.
        reconstruction_weight: of the error in X̃.
        kl_weight: of the divergence between the domains' mean codes.
        decay: of the autoencoder's squared weights.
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
        width = self.model.backbone.width
        outputs = self.objective.outputs
        self.predictor = self.coded = Coded(self.model, code_width, outputs)
        self.unclassify = self.track("unclassify", dense(outputs, code_width, "sigmoid"))
        self.decode = self.track("decode", dense(code_width, width))
        self.autoencoder = [self.coded.encode, self.coded.classify, self.unclassify, self.decode]

    def train(self, fit: Fit) -> None:
        layers = [self.model.embeddings, self.model.backbone, *self.autoencoder]
        fit(supervised(self, self.name, losses=self.losses, layers=layers))

    def losses(self, rows: Rows) -> Logs:
        features, _, penalty = self.forward(rows)
        codes = self.coded.encode(features)
        outputs = self.coded.classify(codes)
        rebuilt = self.decode(self.unclassify(self.objective.expected(outputs)))
        terms = {
            # The backbone is not told to be easy to rebuild, or it would output a constant.
            "reconstruction": tf.reduce_mean(tf.square(rebuilt - tf.stop_gradient(features))),
            "kl": symmetric_kl(*by_domain(codes, rows.domain)),
            "norm": tf.add_n([tf.nn.l2_loss(w) for part in self.autoencoder for w in part.weights]),
        }
        loss = self.objective.loss(rows, outputs) + penalty
        return terms | {"loss": loss + sum(self.strengths[name] * terms[name] for name in terms)}
