"""Sums and moves of looked-up rows, with gradients that are as fast as they are.

TensorFlow's own gradients scatter row by row, which on a CPU takes up to four times as long.
"""

from collections.abc import Callable

import tensorflow as tf

from mgtl_tf.models.fast.gradients import custom_gradient

# From this width the sparse product leaves its plain loop for a much slower one.
WIDE = 32
CACHED_FIELDS = 16  # whose vectors stay in a core's cache while every row visits them


def pooled_mean(
    vectors: tf.Tensor, places: tf.Tensor, segments: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """[count, width], whose row s averages `vectors[places[segments == s]]`, or is zeros.
    `segments` is sorted."""
    sizes = tf.math.unsorted_segment_sum(tf.ones(tf.shape(segments)), segments, count)
    sums = _pooled(lambda rows: _add_up(rows, places, segments, count), vectors, places, segments)
    return sums * (1 / tf.maximum(sizes, 1))[:, None]


def looked_up(
    vectors: tf.Tensor, places: tf.Tensor, segments: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """`pooled_mean` where no segment has two places, which a gather does in a fifth of the time."""
    origins = _spread(places, segments, count)
    return _pooled(lambda rows: rows_or_zeros(rows, origins), vectors, places, segments)


def sum_of_fields(vectors: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """`vectors[ids].sum(1)` for `ids` [rows, fields]."""

    def flat(fields: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.reshape(fields, [-1]), tf.range(tf.size(fields)) // fields.shape[1]

    def add_up(rows: tf.Tensor) -> tf.Tensor:
        groups = [ids[:, at : at + CACHED_FIELDS] for at in range(0, ids.shape[1], CACHED_FIELDS)]
        return tf.add_n([_add_up(rows, *flat(group), tf.shape(ids)[0]) for group in groups])

    return _pooled(add_up, vectors, *flat(ids))


def placed(vectors: tf.Tensor, places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """[count, width], with each vector at its own place and zeros elsewhere."""

    @custom_gradient
    def place(rows: tf.Tensor) -> tuple:
        origins = _spread(tf.range(tf.size(places)), places, count)
        return rows_or_zeros(rows, origins), lambda upstream: tf.gather(upstream, places)

    return place(vectors)


def rows_or_zeros(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Zeros where the place is -1."""
    return tf.gather(tf.concat([tf.zeros([1, values.shape[-1]]), values], 0), places + 1)


def _spread(values: tf.Tensor, places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """[count], with each value at its place and -1 elsewhere. `scatter_nd` is far slower."""
    return tf.math.unsorted_segment_sum(values + 1, places, count) - 1


def _pooled(
    add_up: Callable, vectors: tf.Tensor, places: tf.Tensor, segments: tf.Tensor
) -> tf.Tensor:
    """`add_up(vectors)`. Its gradient is the same sum with places and segments swapped."""

    @custom_gradient
    def pool(rows: tf.Tensor) -> tuple:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            add = _add_up_unsorted if rows.shape[-1] >= WIDE else _add_up
            return add(tf.convert_to_tensor(upstream), segments, places, tf.shape(rows)[0])

        return add_up(rows), gradient

    return pool(tf.convert_to_tensor(vectors))


def _add_up(rows: tf.Tensor, picks: tf.Tensor, sums: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Adds each `rows[pick]` to its sum. For wide rows, `sums` must be sorted."""
    if rows.shape[-1] >= WIDE:
        return tf.sparse.segment_sum(rows, picks, sums, num_segments=count)
    return tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=tf.transpose(tf.stack([sums, picks])),
        a_values=tf.ones(tf.shape(picks)),
        a_shape=tf.cast([count, tf.shape(rows)[0]], tf.int64),
        b=rows,
    )


def _add_up_unsorted(
    rows: tf.Tensor, picks: tf.Tensor, sums: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """The same where `picks` is what is sorted."""
    if tf.config.list_physical_devices("GPU"):  # whose CSR matrices may not repeat an entry
        order = tf.argsort(sums)
        return _add_up(rows, tf.gather(picks, order), tf.gather(sums, order), count)
    # Transposing a CSR matrix is a counting sort, four times as fast as `argsort`.
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.cast(tf.transpose(tf.stack([picks, sums])), tf.int64),
        values=tf.ones(tf.shape(picks)),
        # A spare sum, since the product kills the process if its result has no rows.
        dense_shape=tf.cast([tf.shape(rows)[0], count + 1], tf.int64),
    )
    transposed = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32)
    total = tf.raw_ops.SparseMatrixMatMul(a=transposed, b=rows)
    return tf.ensure_shape(total[:count], [None, rows.shape[-1]])
