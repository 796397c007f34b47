"""Parquet, and Feather, which is Arrow's own file format."""

import struct
from collections.abc import Iterator
from typing import Any

import flatbuffers
import pyarrow as pa
import pyarrow.parquet as pq

from mgtl_tf.data.io.frames import without_views
from mgtl_tf.data.io.streams import DataFile
from mgtl_tf.data.io.tables import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    MAX_ROW_BYTES,
    check_width,
    in_chunks,
    row_too_long,
)


def read_parquet(file: DataFile) -> Iterator[pa.Table]:
    with file.open_seekable() as stream:
        # By its name, Arrow reads the file without calling back into Python.
        source = stream.name if isinstance(stream.name, str) else stream
        with pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20) as parquet:
            schema = parquet.schema_arrow
            check_width(str(file), len(schema))
            if parquet.metadata.num_rows == 0:
                yield without_views(schema.empty_table())
            if (row_bytes := _row_bytes(parquet.metadata)) > MAX_ROW_BYTES:
                raise row_too_long(str(file))
            for batch in parquet.iter_batches(min(CHUNK_ROWS, CHUNK_BYTES // row_bytes)):
                yield without_views(pa.Table.from_batches([batch]))


def _row_bytes(metadata: pq.FileMetaData) -> int:
    """The mean size of a row once read, in the group of rows where that is largest."""
    sizes = [1]
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        values = sum(group.column(place).num_values for place in range(group.num_columns))
        sizes.append(max(group.total_byte_size, 4 * values) // max(group.num_rows, 1))
    return max(sizes)


def read_feather(file: DataFile) -> Iterator[pa.Table]:
    with file.open_seekable() as stream:
        is_stream = stream.read(6) != b"ARROW1"
        stream.seek(0)
        reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stream)
        check_width(str(file), len(reader.schema))
        place = stream.tell()
        stream.seek(0 if is_stream else 8)
        for size in _unpacked_sizes(stream):
            file.check_unpacked(size)
        stream.seek(place)
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        yield without_views(reader.schema.empty_table())
        for batch in batches:
            yield from in_chunks(without_views(pa.Table.from_batches([batch])))


def _unpacked_sizes(stream: Any) -> Iterator[int]:
    """Of each compressed batch. Arrow unpacks one whole, and has no way to ask first.

    The field numbers are those of Message.fbs in Arrow's specification.
    """

    def child(table: flatbuffers.Table, number: int) -> flatbuffers.Table | None:
        offset = table.Offset(4 + 2 * number)
        return (
            flatbuffers.Table(table.Bytes, table.Indirect(table.Pos + offset)) if offset else None
        )

    # Polars writes the schema without the prefix that messages have.
    start = stream.tell()
    if stream.read(4) != b"\xff" * 4:
        start += stream.read(1 << 22).find(b"\xff" * 4) + 4
    stream.seek(start)
    for message in pa.ipc.MessageReader.open_stream(stream):
        metadata = message.metadata.to_pybytes()
        batch = child(flatbuffers.Table(metadata, struct.unpack_from("<I", metadata)[0]), 2)
        batch = child(batch, 1) if batch and message.type == "dictionary" else batch
        if message.type != "schema" and batch and child(batch, 3):
            buffers = batch.Offset(4 + 2 * 2)
            spans = metadata[batch.Vector(buffers) :][: 16 * batch.VectorLen(buffers)]
            starts = [start for start, length in struct.iter_unpack("<qq", spans) if length]
            yield sum(struct.unpack_from("<q", message.body, start)[0] for start in starts)
