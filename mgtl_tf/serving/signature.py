"""The inputs of an export: their names, their description and a sample request."""

import itertools
import keyword
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.features.fields import Buckets, Category
from mgtl_tf.data.schema.cells import Column

MISSING: dict[str, Any] = {"number": np.nan, "timestamp": 0}
FORMS = {
    "category": "an id or a category as text; missing is ''",
    "number": "missing is NaN",
    "timestamp": "seconds since 1970-01-01 UTC; missing is 0",
    "list": "shape [rows, items], padded with ''; the last max_items count",
    "text": "a raw sentence; missing is ''",
}


def input_names(columns: Sequence[Column]) -> dict[str, str]:
    """Each column's input name: its own, unless TensorFlow refuses that."""
    names: dict[str, str] = {}
    taken = {"self", *(word.lower() for word in keyword.kwlist)}

    def parameter(name: str) -> str:
        """TensorFlow also makes a Python parameter of each input, and those must differ."""
        return re.sub(r"\W", "_", name).lower()

    def is_legal(name: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.\-]*", name))

    for name in sorted((column.name for column in columns), key=lambda name: not is_legal(name)):
        stem = (
            name if is_legal(name) else re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "column"
        )
        options = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
        names[name] = next(option for option in options if parameter(option) not in taken)
        taken.add(parameter(names[name]))
    return {column.name: names[column.name] for column in columns}


def describe(columns: Sequence[Column]) -> list[dict[str, Any]]:
    names = input_names(columns)
    return [
        {"input": names[c.name], "dtype": c.spec.dtype.name, "form": FORMS[c.kind]}
        | {"column": asdict(c)}
        for c in columns
    ]


def sample_row(encoder: Encoder) -> dict[str, Any]:
    """A made-up row of typical values: an export travels, so it carries no real one."""
    row: dict[str, Any] = {}
    for column in encoder.columns:
        field = next(field for field in encoder.fields if field.column == column.name)
        if isinstance(field, Buckets):
            row[column.name] = field.edges[len(field.edges) // 2] if field.edges else 0
        elif isinstance(field, Category):
            common = list(field.values[:3]) or [""]
            forms = {"list": common, "text": "A short sentence."}
            row[column.name] = forms.get(column.kind, common[0])
    return row


def parse_examples(examples: tf.Tensor, columns: Sequence[Column]) -> dict[str, tf.Tensor]:
    """Serialised `tf.Example`s → raw columns. An absent feature is a missing value."""
    features = {
        c.name: tf.io.RaggedFeature(tf.as_dtype(c.example_dtype or c.spec.dtype)) for c in columns
    }
    parsed, raw = tf.io.parse_example(examples, features), {}
    for column in columns:
        values, dtype = parsed[column.name], column.spec.dtype
        if values.dtype != dtype:
            if dtype == tf.string:
                flat = tf.strings.as_string(values.values)
            elif values.dtype == tf.string:
                flat = tf.strings.to_number(values.values, dtype)
            else:
                flat = tf.cast(values.values, dtype)
            values = values.with_values(flat)
        if column.kind == "list":
            raw[column.name] = values.to_tensor("")
        else:
            raw[column.name] = values.to_tensor(MISSING.get(column.kind, ""), shape=[None, 1])[:, 0]
    return raw
