"""What a method delivers: a model from ids to the target's outputs, [rows, outputs].

It is what gets validated, rolled back, exported and warm-started. Most methods deliver their
transfer model as it is. The others' are here, so that a saved `run.model` can be loaded.
"""

from collections.abc import Sequence

import tensorflow as tf

from mgtl_tf.models.base import Model
from mgtl_tf.models.layers import dense, mlp
from mgtl_tf.models.transfer import TransferModel


class Predictor(Model):
    def __init__(self, model: TransferModel) -> None:
        super().__init__()
        self.model = model

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return self.model(ids)


class Averaged(Predictor):
    """The mean of a model's outputs and its `copy`'s."""

    def __init__(self, model: TransferModel, copy: TransferModel) -> None:
        super().__init__(model)
        self.copy = copy

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return (self.model(ids) + self.copy(ids)) / 2


class Committee(Predictor):
    """The logit of the mean probability of `count` binary classifiers on the model's features."""

    def __init__(self, model: TransferModel, count: int) -> None:
        super().__init__(model)
        self.voters = [mlp([model.backbone.width, 16], 1) for _ in range(count)]

    def votes(self, features: tf.Tensor) -> tf.Tensor:
        return tf.concat([voter(features) for voter in self.voters], 1)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        votes = self.votes(self.model.features(ids))
        yes, no = (tf.reduce_logsumexp(tf.math.log_sigmoid(side), 1) for side in (votes, -votes))
        return (yes - no)[:, None]


class Boosted(Predictor):
    """A weighted vote of `count` linear classifiers on the model's features. Each votes
    tanh(logit) in place of its sign, or there would be only a few distinct scores."""

    def __init__(self, model: TransferModel, count: int) -> None:
        super().__init__(model)
        self.planes = self.add_weight((model.backbone.width + 1, count), "zeros", trainable=False)
        self.vote_weights = self.add_weight((count, 1), "zeros", trainable=False)

    def votes(self, features: tf.Tensor) -> tf.Tensor:
        return tf.tanh(tf.matmul(features, self.planes[:-1]) + self.planes[-1])

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return 2 * tf.matmul(self.votes(self.model.features(ids)), self.vote_weights)


class Projected(Predictor):
    """An MLP on a fixed linear map of the model's features."""

    def __init__(self, model: TransferModel, widths: Sequence[int], outputs: int) -> None:
        super().__init__(model)
        self.classifier, width = mlp(widths, outputs), model.backbone.width
        self.mapping = self.add_weight((width, widths[0]), "zeros", trainable=False)
        self.centre = self.add_weight((width,), "zeros", trainable=False)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return self.classifier(tf.matmul(self.model.features(ids) - self.centre, self.mapping))


class Coded(Predictor):
    """A linear layer on a sigmoid code of the model's features."""

    def __init__(self, model: TransferModel, code_width: int, outputs: int) -> None:
        super().__init__(model)
        self.encode = dense(model.backbone.width, code_width, "sigmoid")
        self.classify = dense(code_width, outputs)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return self.classify(self.encode(self.model.features(ids)))
