import keras
import numpy as np
import pytest
import tensorflow as tf

from mgtl_tf.models import LazyAdam


def step(optimizer, weights, loss, dense=False):
    with tf.GradientTape() as tape:
        value = loss(weights)
    gradients = tape.gradient(value, [weight.value for weight in weights])
    optimizer.apply(list(map(tf.convert_to_tensor, gradients)) if dense else gradients, weights)


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.3}, {"clipvalue": 0.2}])
def test_it_equals_keras_on_touched_rows_and_leaves_the_others(options):
    start = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")
    ours, theirs = ([keras.Variable(start), keras.Variable(start[0])] for _ in range(2))
    rate = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    adam, reference = LazyAdam(rate, **options), keras.optimizers.Adam(rate, **options)
    repeats = [] if "clipvalue" in options else [2, 0]  # Keras clips a sparse gradient's entries
    for rows in ([0, 2, 4, *repeats], [4, 0, 2], [2, 0, 4, *repeats]):

        def loss(weights, rows=rows):
            return tf.reduce_sum(tf.sin(tf.gather(weights[0].value, rows) * weights[1]))

        step(adam, ours, loss)
        step(reference, theirs, loss, dense=True)
    np.testing.assert_allclose(ours[0][::2], theirs[0][::2], atol=1e-5)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-5)
    assert np.array_equal(ours[0][1::2], start[1::2])


def test_a_table_can_have_one_second_moment_per_row():
    rng = np.random.default_rng(0)
    expected, mean, square = rng.normal(size=(5, 64)), np.zeros((5, 64)), np.zeros((5, 1))
    table, adam = keras.Variable(np.float32(expected)), LazyAdam(0.1)
    adam.share_second_moments([table])
    for count, rows in enumerate(([0, 2], [2, 4], [0, 2, 3]), 1):
        gradient = rng.normal(size=(len(rows), 64))
        adam.apply([tf.IndexedSlices(tf.constant(gradient, "float32"), tf.constant(rows))], [table])
        mean[rows] = 0.9 * mean[rows] + 0.1 * gradient
        square[rows] = 0.999 * square[rows] + 0.001 * np.mean(gradient**2, 1, keepdims=True)
        corrected = mean[rows] / (1 - 0.9**count), square[rows] / (1 - 0.999**count)
        expected[rows] -= 0.1 * corrected[0] / np.sqrt(corrected[1])
    np.testing.assert_allclose(table, expected, atol=1e-4)
