"""TFRecord files of `tf.Example`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from mgtl_tf.data.io.tables import CHUNK_ROWS, WRAPPED
from mgtl_tf.errors import UserError

DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}


def read_tfrecord(path: Path) -> Iterator[pa.Table]:
    """Every feature comes out as a list; the schema decides which ones hold a single value."""
    records = tf.data.TFRecordDataset(str(path), "GZIP" if path.suffix == ".gz" else "")
    batches = records.batch(CHUNK_ROWS)
    features = _features(path, batches)
    for batch in batches:
        parsed = tf.io.parse_example(batch, features)
        table = pa.table({name: to_arrow(parsed[name]) for name in features})
        yield table.cast(pa.schema([field.with_metadata(WRAPPED) for field in table.schema]))


def _features(path: Path, batches: tf.data.Dataset) -> dict[str, tf.io.RaggedFeature]:
    """An example omits what it lacks, so any record may hold a feature's first use."""
    features = {}
    for batch in batches:
        # Parsing concatenated protobufs merges their maps.
        try:
            merged = tf.train.Example.FromString(tf.strings.reduce_join(batch).numpy())
        except DecodeError:
            raise UserError(f"The records of {path} are not tf.Example messages.") from None
        names = set(merged.features.feature)
        for record in [merged, *_if_untyped(merged, batch)]:
            for name in names:
                if kind := record.features.feature[name].WhichOneof("kind"):
                    features[name] = tf.io.RaggedFeature(DTYPES[kind])
    return dict(sorted(features.items()))


def _if_untyped(merged: tf.train.Example, batch: tf.Tensor) -> Iterator[tf.train.Example]:
    """Every record, if the last use of some feature was an empty one that names no type."""
    if not all(feature.WhichOneof("kind") for feature in merged.features.feature.values()):
        yield from map(tf.train.Example.FromString, batch.numpy())


def to_arrow(values: tf.Tensor | tf.RaggedTensor) -> pa.Array:
    if isinstance(values, tf.RaggedTensor):
        offsets = values.row_splits.numpy().astype(np.int32)
        return pa.ListArray.from_arrays(offsets, to_arrow(values.values))
    return pa.array(values.numpy(), pa.string() if values.dtype == tf.string else None)
