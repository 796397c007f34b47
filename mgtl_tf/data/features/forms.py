"""The three forms in which a server is sent a column, each turned into raw tensors in the graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.schema import cells, dates, lists
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.readings import has_custom
from mgtl_tf.data.schema.spelling import rewritten
from mgtl_tf.data.schema.strings import Strings


def to_tensor(column: Column, raw: Any) -> tf.Tensor:
    """What a client of `serving_default` sends."""
    if column.kind == "list":
        items = tf.RaggedTensor.from_row_splits(raw.items, raw.splits).to_tensor("")
        return tf.pad(items, [[0, 0], [0, 1]], constant_values="")
    return raw.items if column.kind == "category" else raw


def from_tensor(column: Column, sent: tf.Tensor) -> Any:
    if column.kind == "list":
        return _from_padded(sent)
    return Strings.of_cells(sent) if column.kind == "category" else sent


def from_text(column: Column, text: tf.Tensor) -> Any:
    """From cells as a CSV file has them."""
    if column.kind == "list":
        return Strings.of_lists(lists.splitter(column.separator or "|")(text))
    if column.kind == "vector":
        missing = cells.any_of(cells.MISSING)
        items = tf.strings.split(rewritten(text, (*lists.VECTOR_RULES, (missing, ""))))
        numbers = tf.strings.to_number(tf.strings.regex_replace(items.values, missing, "nan"))
        return _vectors(column, items.with_values(numbers))
    if column.kind in ("category", "text"):
        return from_tensor(column, text)
    readings = column.parse(text)
    is_clear = readings.readable
    if column.reading is None:
        is_clear &= ~readings.ambiguous | has_custom(text)
    _check(
        is_clear, f"The {column.kind} column {column.name!r} has an unreadable or ambiguous cell."
    )
    return tf.cast(readings.chosen(column.reading or 0), column.spec.dtype)


def from_examples(examples: tf.Tensor, columns: Sequence[Column]) -> list[Any]:
    """From serialised `tf.Example`s. An absent feature is a missing value."""
    dtypes = {c.name: tf.as_dtype(c.example_dtype or c.spec.dtype) for c in columns}
    parsed = tf.io.parse_example(examples, {n: tf.io.RaggedFeature(d) for n, d in dtypes.items()})
    return [_from_feature(column, parsed[column.name]) for column in columns]


def _from_feature(column: Column, values: tf.RaggedTensor) -> Any:
    """Features of the user's own types are read as they were in training."""
    is_own = column.example_dtype is not None
    if values.dtype != tf.string and (
        column.spec.dtype == tf.string or is_own and column.time_format
    ):
        values = values.with_values(_as_text(values.values))
    if column.kind == "list":
        if column.example_dtype == "string":
            items = from_text(column, values.values)
            return items._replace(splits=tf.gather(items.splits, values.row_splits))
        return Strings.of_lists(values)
    if column.kind == "vector":
        if values.dtype == tf.string:
            return from_text(column, tf.strings.reduce_join(values, 1, separator=" "))
        return _vectors(column, tf.cast(values, tf.float32))
    if values.dtype == tf.string:
        return from_text(column, values.to_tensor("", shape=[None, 1])[:, 0])
    numbers = tf.cast(values, tf.float64).to_tensor(np.nan, shape=[None, 1])[:, 0]
    if column.kind == "timestamp" and is_own:
        numbers = dates.from_numbers(numbers, column.unit, column.years)
    if column.kind == "timestamp":
        numbers = tf.where(tf.math.is_nan(numbers), tf.zeros_like(numbers), numbers)
    return tf.cast(numbers, column.spec.dtype)


def _as_text(numbers: tf.Tensor) -> tf.Tensor:
    """As `cells.as_text` writes them: with the fewest digits that give the number back."""
    if numbers.dtype.is_integer:
        return tf.strings.as_string(numbers)
    text = tf.strings.as_string(numbers, precision=9, shortest=True)
    for digits in (8, 7, 6):
        shorter = tf.strings.as_string(numbers, precision=digits, shortest=True)
        text = tf.where(tf.strings.to_number(shorter) == numbers, shorter, text)
    return tf.where(numbers % 1 == 0, tf.strings.as_string(numbers, precision=0), text)


def _vectors(column: Column, numbers: tf.RaggedTensor) -> tf.Tensor:
    lengths, width = numbers.row_lengths(), column.max_items
    _check((lengths == 0) | (lengths == width), f"{column.name!r} takes {width} numbers a row.")
    return tf.ensure_shape(numbers.to_tensor(np.nan, shape=[None, width]), [None, width])


def _check(holds: tf.Tensor, message: str) -> None:
    tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=[tf.constant(message)])


@tf.function(input_signature=[tf.TensorSpec([None, None], tf.string)], autograph=False)
def _from_padded(sent: tf.Tensor) -> Strings:
    """From [rows, items], less the padding that TF Serving adds when it batches requests.

    It widens each request with the request's own first item. That shows in the request's first row,
    which then starts and ends alike, and the rows after it end in the same way. The first row
    itself is left to `without_repeated_start`.
    """
    sent = tf.pad(
        sent, [[0, 0], [0, tf.cast(tf.shape(sent)[1] == 0, tf.int32)]], constant_values=""
    )
    rows, width = tf.range(tf.shape(sent)[0]), tf.shape(sent)[1]
    last = sent[:, -1]
    run = tf.reduce_sum(
        tf.math.cumprod(tf.cast(sent == last[:, None], tf.int32), 1, reverse=True), 1
    )

    def latest(marked: tf.Tensor) -> tf.Tensor:
        """For each row, the last marked one up to it, or -1."""
        places = tf.pad(tf.boolean_mask(rows, marked), [[1, 0]], constant_values=-1)
        return tf.gather(places, tf.cumsum(tf.cast(marked, tf.int32)))

    opener = latest(sent[:, 0] == last)
    follows = (opener >= latest(last != tf.roll(last, 1, 0))) & (opener >= 0) & (opener < rows)
    added = tf.minimum(tf.minimum(run, tf.gather(run, tf.maximum(opener, 0))), width - 1)
    is_item = (sent != "") & tf.sequence_mask(width - tf.where(follows, added, 0), width)
    lengths = tf.reduce_sum(tf.cast(is_item, tf.int32), 1)
    items = tf.gather_nd(sent, tf.where(is_item))
    return Strings.of_lists(tf.RaggedTensor.from_row_lengths(items, lengths, validate=False))
