"""TFRecord files of `tf.Example` or `tf.SequenceExample`."""

import struct
from collections.abc import Iterator, Sequence

import google_crc32c
import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from mgtl_tf.data.io.streams import DataFile
from mgtl_tf.data.io.tables import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    MAX_ROW_BYTES,
    WRAPPED,
    check_width,
    marked,
    row_too_long,
)
from mgtl_tf.errors import UserError

DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
HEADER = struct.Struct("<QI")  # a record's length, and the checksum of that length
Features = dict[str, tf.io.RaggedFeature]


class TfRecordReader:
    """An example omits what it lacks, so any record of any file may be a feature's first use."""

    def __init__(self, files: Sequence[DataFile]) -> None:
        self.features: Features = {}
        self.sequences: Features = {}
        for file, records in _batches(files):
            # Parsing joined protobufs merges their maps, and keeps each feature's last use.
            if not self._note(file, b"".join(records)):
                for record in records:
                    self._note(file, record)
            check_width(str(file), len(self.features) + len(self.sequences))

    def _note(self, file: DataFile, record: bytes) -> bool:
        """False if some feature is empty here, and its type is not known yet."""
        try:
            example = tf.train.SequenceExample.FromString(record)  # an Example is its context
        except DecodeError:
            raise UserError(f"The records of {file} are not tf.Example messages.") from None
        lists = example.feature_lists.feature_list
        uses = [(self.features, name, [one]) for name, one in example.context.feature.items()]
        uses += [(self.sequences, name, steps.feature) for name, steps in lists.items()]
        for found, name, values in uses:
            if kind := next(filter(None, (one.WhichOneof("kind") for one in values)), None):
                found[name] = tf.io.RaggedFeature(DTYPES[kind])
        return all(name in found for found, name, _ in uses)

    def read(self, files: Sequence[DataFile]) -> Iterator[tuple[DataFile, pa.Table]]:
        """Every feature comes out as a list; the schema decides which ones hold a single value."""
        for file, records in _batches(files):
            batch = tf.constant(np.array(records, object), tf.string)
            try:
                if self.sequences:
                    plain, steps, _ = tf.io.parse_sequence_example(
                        batch, self.features, self.sequences
                    )
                else:
                    plain, steps = tf.io.parse_example(batch, self.features), {}
            except (tf.errors.OpError, ValueError) as error:
                raise file.damaged(getattr(error, "message", error)) from None
            table = marked(pa.table({n: to_arrow(plain[n]) for n in sorted(plain)}), WRAPPED)
            columns = [*table.columns, *(to_arrow(one.merge_dims(1, 2)) for one in steps.values())]
            types = [values.type for values in columns[table.num_columns :]]
            schema = pa.schema([*table.schema, *zip(steps, types, strict=True)])
            yield file, pa.Table.from_arrays(columns, schema=schema)


def is_tfrecord(head: bytes) -> bool:
    return len(head) >= HEADER.size and HEADER.unpack_from(head)[1] == _checksum(head[:8])


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _batches(files: Sequence[DataFile]) -> Iterator[tuple[DataFile, list[bytes]]]:
    """Small files of one partition share a batch, since each call to parse has a fixed cost."""
    records: list[bytes] = []
    size = 0
    for file, following in zip(files, [*files[1:], None], strict=True):
        for record in _records(file):
            records.append(record)
            size += len(record)
            if len(records) == CHUNK_ROWS or size > CHUNK_BYTES // 4:
                yield file, records
                records, size = [], 0
        if records and (following is None or following.partition != file.partition):
            yield file, records
            records, size = [], 0


def _records(file: DataFile) -> Iterator[bytes]:
    """TensorFlow's own reader would load a record of any length, and knows fewer compressions."""
    with file.open() as stream:
        while header := stream.read(HEADER.size):
            if not is_tfrecord(header):
                raise file.damaged("a record's header fails its checksum")
            if (length := HEADER.unpack(header)[0]) > MAX_ROW_BYTES:
                raise row_too_long(str(file))
            record = stream.read(length)
            if stream.read(4) != struct.pack("<I", _checksum(record)):
                raise file.damaged("a record is cut short, or fails its checksum")
            yield record


def to_arrow(values: tf.Tensor | tf.RaggedTensor) -> pa.Array:
    if isinstance(values, tf.RaggedTensor):
        offsets = values.row_splits.numpy().astype(np.int32)
        return pa.ListArray.from_arrays(offsets, to_arrow(values.values))
    if values.dtype != tf.string:
        return pa.array(values.numpy())
    try:
        return pa.array(values.numpy(), pa.string())
    except pa.ArrowInvalid:  # bytes that are not text
        return pa.array(values.numpy(), pa.binary())
