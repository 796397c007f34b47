"""Kernels and the maximum mean discrepancy."""

import tensorflow as tf

from mgtl_tf.data.store.rows import TARGET


def squared_distances(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    norms = tf.reduce_sum(a * a, 1)[:, None] + tf.reduce_sum(b * b, 1)
    return tf.nn.relu(norms - 2 * tf.matmul(a, b, transpose_b=True))


def squared_mmd(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """‖mean Φ(source) − mean Φ(target)‖² under three Gaussian kernels around the data's own
    scale, so that shrinking the features cannot lower it."""
    points = tf.concat([source, target], 0)
    distances = squared_distances(points, points)
    distances /= tf.reduce_mean(distances) + 1e-8
    kernel = tf.add_n([tf.exp(-distances / width) for width in (0.25, 1.0, 4.0)]) / 3
    shares = [
        tf.ones_like(side[:, 0]) / tf.cast(tf.shape(side)[0], tf.float32)
        for side in (source, target)
    ]
    signs = tf.concat([shares[0], -shares[1]], 0)
    return tf.tensordot(signs, tf.linalg.matvec(kernel, signs), 1)


def by_domain(values: tf.Tensor, domain: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The sources' values, then the target's."""
    source, target = tf.dynamic_partition(values, tf.cast(domain == TARGET, tf.int32), 2)
    return source, target
