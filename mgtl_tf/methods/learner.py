"""A Keras optimizer, bound to the layers that it trains."""

from collections.abc import Sequence
from functools import partial

import keras
import tensorflow as tf
from keras.src.optimizers.base_optimizer import BaseOptimizer

from mgtl_tf.models import replicas
from mgtl_tf.models.base import sublayers
from mgtl_tf.models.embeddings import Embeddings
from mgtl_tf.models.memory import make_room
from mgtl_tf.models.optimizer import LazyAdam

WIDE_TABLE = 64  # from this width on, a table's rows each have one second moment


class Learner:
    """It averages gradients over replicas, so no method needs to know of them."""

    def __init__(self, optimizer: keras.Optimizer, layers: Sequence[keras.Layer]) -> None:
        self.optimizer, self.layers = optimizer, layers
        self.weights = [weight for layer in layers for weight in layer.trainable_weights]
        if isinstance(optimizer, LazyAdam):
            tables = (one.table for layer in layers for one in sublayers(layer, Embeddings))
            optimizer.share_second_moments(t for t in tables if t.shape[1] >= WIDE_TABLE)
        make_room(self.weights)
        optimizer.build(self.weights)
        self._start = [
            tf.gather(tf.reshape(slot.value, [-1]), 0).numpy() for slot in optimizer.variables
        ]
        # Keras would sum over replicas here, by a call that cannot run inside a loop.
        for name in ("_backend_update_step", "_apply_weight_decay"):
            if getattr(type(optimizer), name) is getattr(keras.Optimizer, name):
                setattr(optimizer, name, partial(getattr(BaseOptimizer, name), optimizer))

    def reset(self) -> None:
        """Back to the optimizer's first state, in which each of its variables holds one value."""
        if not self.optimizer.variables[0].numpy():  # its count of steps
            return
        for slot, value in zip(self.optimizer.variables, self._start, strict=True):
            slot.assign(tf.fill(slot.shape, value))

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor) -> None:
        gradients = tape.gradient(loss, [weight.value for weight in self.weights])
        for weight, gradient in zip(self.weights, gradients, strict=True):
            if gradient is None:
                raise ValueError(f"The loss does not depend on {weight.path}, which should train.")
        token = self.optimizer.variables[0].value
        self.optimizer.apply(replicas.average(gradients, token), self.weights)
