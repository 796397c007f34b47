"""Adam that updates only the embedding rows a batch touched."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from mgtl_tf.models import replicas

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7
SHARED_SQUARE_FROM_WIDTH = 64


class Adam:
    """Keras's Adam rewrites every row of a table at every step. Here a row that has no gradient
    keeps its value and its moments, so a step's cost does not depend on the table's size.

    A wide table has one second moment per row, the mean over its columns. That saves a third of
    the memory that training needs, where it needs most.
    """

    def __init__(self, weights: Sequence[keras.Variable], learning_rate: float) -> None:
        self.weights = [weight.value for weight in weights]
        self.learning_rate = learning_rate
        self.steps = tf.Variable(0.0, trainable=False)
        self.moments = [
            [tf.Variable(tf.zeros(shape), trainable=False) for shape in _moment_shapes(weight)]
            for weight in weights
        ]

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.steps, *tf.nest.flatten(self.moments)]

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor) -> None:
        gradients = tape.gradient(loss, self.weights)
        for weight, gradient in zip(self.weights, gradients, strict=True):
            if gradient is None:
                raise ValueError(f"The loss does not depend on {weight.name}, which should train.")
        gradients = replicas.average(gradients, self.steps)
        steps = self.steps.assign_add(1.0)
        powers = BETA_1**steps, BETA_2**steps
        for weight, moments, gradient in zip(self.weights, self.moments, gradients, strict=True):
            if isinstance(gradient, tf.IndexedSlices):
                rate = self.learning_rate * tf.sqrt(1 - powers[1]) / (1 - powers[0])
                _update_rows(weight, moments, gradient, rate)
            else:
                tf.raw_ops.ResourceApplyAdam(
                    var=weight.handle,
                    m=moments[0].handle,
                    v=moments[1].handle,
                    beta1_power=powers[0],
                    beta2_power=powers[1],
                    lr=self.learning_rate,
                    beta1=BETA_1,
                    beta2=BETA_2,
                    epsilon=EPSILON,
                    grad=gradient,
                )


def _moment_shapes(weight: keras.Variable) -> list[Sequence[int]]:
    is_wide_table = weight.name == "table" and weight.shape[-1] >= SHARED_SQUARE_FROM_WIDTH
    return [weight.shape, (weight.shape[0], 1) if is_wide_table else weight.shape]


def _update_rows(
    table: tf.Variable, moments: Sequence[tf.Variable], slices: tf.IndexedSlices, rate: tf.Tensor
) -> None:
    rows, places = tf.unique(slices.indices)
    gradient = tf.cond(
        tf.size(rows) == tf.size(places),
        lambda: slices.values,
        lambda: tf.math.unsorted_segment_sum(slices.values, places, tf.size(rows)),
    )
    mean = BETA_1 * tf.gather(moments[0], rows) + (1 - BETA_1) * gradient
    square = tf.square(gradient)
    if moments[1].shape != table.shape:
        square = tf.reduce_mean(square, 1, keepdims=True)
    square = BETA_2 * tf.gather(moments[1], rows) + (1 - BETA_2) * square
    # Reading and writing the rows takes half the time of `scatter_sub`.
    moved = tf.gather(table, rows) - mean * (rate / (tf.sqrt(square) + EPSILON))
    for variable, values in zip((*moments, table), (mean, square, moved), strict=True):
        variable.scatter_update(tf.IndexedSlices(values, rows))
