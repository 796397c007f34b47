"""Averages gradients over the replicas of a `tf.distribute` strategy.

`ReplicaContext.all_reduce` cannot serve: under MirroredStrategy it may not be called inside a
loop, and an episode is one. So this uses the collective ops that lie beneath it.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.workers import GROUP_KEY

type Gradient = tf.Tensor | tf.IndexedSlices
# A collective's key is tied to one shape, so rows are padded to the next of these counts.
ROW_COUNTS = np.unique(np.geomspace(64, 2**24, 128).round().astype(np.int32))

# Each replica traces the same code, so each draws the same keys.
_keys: dict[tuple[int, int], Iterator[int]] = defaultdict(
    lambda: itertools.count(GROUP_KEY, len(ROW_COUNTS))
)


def average(gradients: Sequence[Gradient], token: tf.Variable) -> list[Gradient]:
    """The same bits on every replica. Dense gradients travel as one message, and of a table only
    the rows that were touched.

    `token` is any mirrored variable. TensorFlow orders a replica's collectives by it; without one
    it would order those of all replicas, and the first would wait for ever.
    """
    context = tf.distribute.get_replica_context()
    if context is None or (replicas := context.num_replicas_in_sync) == 1:
        return list(gradients)
    replica = int(tf.get_static_value(context.replica_id_in_sync_group))
    keys = _keys[replicas, replica]
    group: dict[str, Any] = {"group_size": replicas, "group_key": GROUP_KEY + replicas}
    group["ordering_token"] = [token.handle]
    group["communication_hint"] = "nccl"  # GPUs use it only if asked, and CPUs ignore it
    own_place = np.float32(np.arange(replicas) == replica)
    parts = [
        own_place * tf.cast(tf.size(one.indices), tf.float32)
        if isinstance(one, tf.IndexedSlices)
        else one / replicas
        for one in gradients
    ]
    message = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
    received = tf.raw_ops.CollectiveReduceV2(
        input=message, instance_key=next(keys), merge_op="Add", final_op="Id", **group
    )
    sums = tf.split(received, [part.shape.num_elements() for part in parts])
    averages: list[Gradient] = []
    for one, total in zip(gradients, sums, strict=True):
        if not isinstance(one, tf.IndexedSlices):
            averages.append(tf.reshape(total, one.shape))
            continue
        counts = tf.cast(total, tf.int32)
        size = tf.searchsorted(ROW_COUNTS, tf.reduce_max(counts, keepdims=True))[0]
        padded = tf.gather(ROW_COUNTS, size)
        rows = tf.concat([tf.bitcast(one.indices, tf.float32)[:, None], one.values / replicas], 1)
        rows = tf.pad(rows, [[0, padded - counts[replica]], [0, 0]])
        rows = tf.raw_ops.CollectiveGatherV2(input=rows, instance_key=next(keys) + size, **group)
        rows = tf.gather_nd(rows, tf.where(tf.reshape(tf.sequence_mask(counts, padded), [-1])))
        indices = tf.bitcast(rows[:, 0], tf.int32)
        averages.append(tf.IndexedSlices(rows[:, 1:], indices, one.dense_shape))
    return averages
