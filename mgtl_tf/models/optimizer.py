"""Adam that updates only the embedding rows a batch touched."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from mgtl_tf.models.base import register


@register
class LazyAdam(keras.optimizers.Optimizer):
    """Keras's Adam rewrites every row of a table at every step. Here a row with no gradient keeps
    its value and its moments, so a step's cost does not depend on the table's size.

    Args:
        learning_rate: a number, or a Keras schedule.
        beta_1: the decay of the gradient's running mean.
        beta_2: the decay of its running square.
        epsilon: is added to the root of that square.
        kwargs: those of any Keras optimizer, such as `clipnorm`. `weight_decay` is decoupled, as
            in AdamW, and shrinks only the rows that a step touches.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self._row_wise: frozenset = frozenset()

    def share_second_moments(self, tables: Iterable[keras.Variable]) -> None:
        """Before `build`: gives these tables one second moment per row, the mean over its columns.
        For a wide table that saves a third of the memory that training needs."""
        self._row_wise = frozenset(map(self._var_key, tables))

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._means, self._squares = [], []
        for variable in variables:
            self._means.append(self.add_variable_from_reference(variable, "momentum"))
            if self._var_key(variable) in self._row_wise:
                self._squares.append(self.add_variable((variable.shape[0], 1), name="velocity"))
            else:
                self._squares.append(self.add_variable_from_reference(variable, "velocity"))

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        step = tf.cast(self.iterations + 1, tf.float32)
        self._powers = self.beta_1**step, self.beta_2**step  # once for all variables
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: tf.Tensor) -> None:
        place, powers = self._get_variable_index(variable), self._powers
        weight = variable.value if isinstance(variable, keras.Variable) else variable
        mean, square = self._means[place].value, self._squares[place].value
        decays = self.weight_decay and self._use_weight_decay(variable)
        rate = tf.convert_to_tensor(learning_rate, tf.float32)
        kept = 1 - rate * self.weight_decay if decays else None
        if square.shape != weight.shape and not isinstance(gradient, tf.IndexedSlices):
            gradient = tf.IndexedSlices(gradient, tf.range(weight.shape[0]))
        if isinstance(gradient, tf.IndexedSlices):
            rate *= tf.sqrt(1 - powers[1]) / (1 - powers[0])
            self._update_rows(weight, mean, square, gradient, rate, kept)
            return
        if decays:
            weight.assign(weight * kept)
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=mean.handle,
            v=square.handle,
            beta1_power=powers[0],
            beta2_power=powers[1],
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _update_rows(
        self,
        table: tf.Variable,
        means: tf.Variable,
        squares: tf.Variable,
        slices: tf.IndexedSlices,
        rate: tf.Tensor,
        kept: tf.Tensor | None,
    ) -> None:
        rows, places = tf.unique(slices.indices)
        gradient = tf.cond(
            tf.size(rows) == tf.size(places),
            lambda: slices.values,
            lambda: tf.math.unsorted_segment_sum(slices.values, places, tf.size(rows)),
        )
        mean = self.beta_1 * tf.gather(means, rows) + (1 - self.beta_1) * gradient
        square = tf.square(gradient)
        if squares.shape != table.shape:
            square = tf.reduce_mean(square, 1, keepdims=True)
        square = self.beta_2 * tf.gather(squares, rows) + (1 - self.beta_2) * square
        # Reading and writing the rows takes half the time of `scatter_sub`.
        values = tf.gather(table, rows) if kept is None else tf.gather(table, rows) * kept
        values -= mean * (rate / (tf.sqrt(square) + self.epsilon))
        for variable, update in ((means, mean), (squares, square), (table, values)):
            variable.scatter_update(tf.IndexedSlices(update, rows))

    def _apply_weight_decay(self, variables: Sequence[keras.Variable]) -> None:
        """Left to `update_step`, which knows the rows."""

    def get_config(self) -> dict[str, Any]:
        own = {"beta_1": self.beta_1, "beta_2": self.beta_2, "epsilon": self.epsilon}
        return super().get_config() | own
