"""Sums of looked-up rows, with a gradient that is as fast as the sum."""

import tensorflow as tf

# From this width the sparse product leaves its plain loop for a much slower one.
WIDE = 32


def pooled_sum(
    vectors: tf.Tensor, places: tf.Tensor, segments: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """[count, width], whose row s adds up `vectors[places[segments == s]]`. `segments` is sorted.

    The gradient is the same sum with places and segments swapped. TensorFlow's own scatters row by
    row, which on a CPU takes up to four times as long.
    """
    is_wide = vectors.shape[-1] >= WIDE

    def add_up(rows: tf.Tensor, picks: tf.Tensor, sums: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        if is_wide:
            return tf.sparse.segment_sum(rows, picks, sums, num_segments=size)
        return tf.raw_ops.SparseTensorDenseMatMul(
            a_indices=tf.transpose(tf.stack([sums, picks])),
            a_values=tf.ones(tf.shape(picks)),
            a_shape=tf.cast([size, tf.shape(rows)[0]], tf.int64),
            b=rows,
        )

    @tf.custom_gradient
    def pool(rows: tf.Tensor) -> tuple:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            picks, sums = segments, places
            if is_wide:
                order = tf.argsort(places)
                picks, sums = tf.gather(picks, order), tf.gather(sums, order)
            return add_up(tf.convert_to_tensor(upstream), picks, sums, tf.shape(rows)[0])

        return add_up(rows, places, segments, count), gradient

    return pool(tf.convert_to_tensor(vectors))


def pooled_mean(
    vectors: tf.Tensor, places: tf.Tensor, segments: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """An empty segment gives zeros."""
    sizes = tf.math.unsorted_segment_sum(tf.ones(tf.shape(segments)), segments, count)
    return pooled_sum(vectors, places, segments, count) * (1 / tf.maximum(sizes, 1))[:, None]
