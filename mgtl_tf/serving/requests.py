"""Requests for an export: a made-up one to ship with it, and real ones to check it with."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from mgtl_tf.data.features.fields import Buckets, Category, Field, Vector
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.io.tables import UNTYPED, WRAPPED, Chunk, marked
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.kinds import is_id_name

FEW_VALUES = 12  # a column with more might name people, and gets a made-up value
FEATURES = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}


def sample_row(preprocessor: Preprocessor) -> dict[str, Any]:
    """Typical values, as `serving_default` takes them. An export travels, so it has no real id."""
    return {
        c.name: _typical(c, preprocessor.fields[preprocessor.place_of(c)])
        for c in preprocessor.columns
    }


def _typical(column: Column, field: Field) -> Any:
    if isinstance(field, Vector):
        return [round(mean, 3) for mean in field.means]
    if isinstance(field, Buckets):
        middle = field.edges[len(field.edges) // 2] if field.edges else 0
        if column.kind == "timestamp":
            return int(middle) // 86_400 * 86_400
        return math.ceil(middle) if field.whole and abs(middle) < 100 else float(f"{middle:.2g}")
    if column.kind == "text":
        return "A short sentence."
    assert isinstance(field, Category)
    value = field.names.get(1 + field.hash_buckets, "")
    is_plain = len(field.keys) <= FEW_VALUES and re.fullmatch(r"[^\W\d_]+", value)
    value = value if is_plain and not is_id_name(column.name) else "example"
    return [value, ""] if column.kind == "list" else value


def as_text(column: Column, value: Any) -> str:
    """One row's value of `serving_default`, as `serving_strings` takes it."""
    if column.kind == "timestamp":
        return str(np.datetime64(value, "s")) if value else ""
    if column.kind == "number":
        text = "" if math.isnan(value) else repr(value)
        return text + "0" * bool(re.fullmatch(r"-?\d+\.\d{3}", text))  # `1.125` could be 1125
    if column.kind in ("list", "vector"):
        return json.dumps([item for item in value if item != ""], ensure_ascii=False)
    return value


def rows_of(sent: tf.Tensor) -> list[Any]:
    values = sent.numpy()
    return (
        np.vectorize(bytes.decode, [object])(values) if sent.dtype == tf.string else values
    ).tolist()


def as_strings(columns: Sequence[Column], sent: Sequence[tf.Tensor]) -> Chunk:
    """The rows as text cells."""
    text = {c.name: [as_text(c, v) for v in rows_of(t)] for c, t in zip(columns, sent, strict=True)}
    return Chunk("the check", marked(pa.table(text), UNTYPED))


def as_examples(
    columns: Sequence[Column], sent: Sequence[tf.Tensor], chunk: Chunk
) -> tuple[list[bytes], Chunk]:
    """The rows as serialised `tf.Example`s, and the cells that those hold.

    A feature of the user's own type has the user's own cells. It is left out if these rows are not
    from such records.
    """
    examples, fields, arrays = [tf.train.Example() for _ in range(len(chunk))], [], []
    for column, tensor in zip(columns, sent, strict=True):
        own, mark, values = chunk.column(column.name), chunk.mark(column.name), rows_of(tensor)
        if column.example_dtype:
            is_own = (
                mark == WRAPPED and cells.dtype_name(own.type.value_type) == column.example_dtype
            )
            own = own if is_own else pa.nulls(len(chunk), pa.string())
            values = own.to_pylist()
        fields.append(pa.field(column.name, own.type, metadata=mark))
        arrays.append(own)
        kind = FEATURES[column.example_dtype or tensor.dtype.name]
        for example, value in zip(examples, values, strict=True):
            items = value if isinstance(value, list) else [value] * (value is not None)
            feature = getattr(example.features.feature[column.name], kind)
            feature.value.extend(one.encode() if isinstance(one, str) else one for one in items)
    cells_held = Chunk(chunk.origin, pa.Table.from_arrays(arrays, schema=pa.schema(fields)))
    return [example.SerializeToString() for example in examples], cells_held


def warm_up(signature: str, inputs: Mapping[str, tf.Tensor]) -> bytes:
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.model_spec.signature_name = signature
    for name, values in inputs.items():
        log.predict_log.request.inputs[name].CopyFrom(
            tf.make_tensor_proto(values.numpy(), values.dtype)
        )
    return log.SerializeToString()
