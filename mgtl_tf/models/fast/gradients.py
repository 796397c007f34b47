"""Custom gradients that live no longer than their graph."""

import weakref
from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.framework.ops import gradient_registry


def custom_gradient(function: Callable[[tf.Tensor], tuple]) -> Callable[[tf.Tensor], tf.Tensor]:
    """As `tf.custom_gradient`, which registers each traced gradient for the rest of the process.
    That keeps its graph alive, and with it all the tables and optimizers that the graph reads."""

    def call(values: tf.Tensor) -> tf.Tensor:
        result = tf.custom_gradient(function)(values)
        if tf.is_symbolic_tensor(result):
            entry = gradient_registry._registry[result.op.get_attr("_gradient_op_type").decode()]
            result.op.custom_gradient = entry["type"]
            entry["type"] = weakref.proxy(entry["type"])
        return result

    return call
