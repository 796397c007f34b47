"""A run's preprocessor as a Keras layer, and the model from raw columns to predictions."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.features import forms
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.features.signature import input_names
from mgtl_tf.data.schema.column import Column
from mgtl_tf.models.base import Layer, register


class Preprocessing(Layer):
    """Raw columns, as `serving_default` takes them → ids [rows, slots]."""

    def __init__(self, stored: str) -> None:
        """`stored` is a `Preprocessor` as JSON."""
        super().__init__()
        self.preprocessor = Preprocessor.from_json(json.loads(stored))

    def call(self, sent: Mapping[str, tf.Tensor]) -> tf.Tensor:
        columns, names = self.preprocessor.columns, input_names(self.preprocessor.columns)
        return self.preprocessor(
            {c.name: forms.from_tensor(c, sent[names[c.name]]) for c in columns}
        )[0]

    def compute_output_spec(self, sent: Mapping[str, keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor((None, sum(self.preprocessor.layout.slots)), "int32")


@register
class ExportLayer(keras.layers.TFSMLayer):
    """An export's `serving_default`: raw columns → predictions."""

    def call(self, sent: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return self.call_endpoint_fn(**sent)


@register
class RawModel(keras.Model):
    """From a dict of raw columns. Beside tensors it takes lists, Series and NumPy arrays of text,
    which Keras alone would refuse."""

    def __call__(self, columns: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(self._as_tensors(columns), *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(self._as_tensors(x), *args, **kwargs)

    def _as_tensors(self, columns: Any) -> Any:
        if not isinstance(columns, Mapping):
            return columns

        def tensor(values: Any, dtype: str) -> Any:
            if tf.is_tensor(values) or isinstance(values, keras.KerasTensor):
                return values
            values = values if isinstance(values, np.ndarray) else list(values)
            return tf.constant(np.asarray(values, object if dtype == "string" else dtype), dtype)

        return {name: tensor(columns[name], one.dtype) for name, one in self.input.items()}


def raw_model(columns: Sequence[Column], *layers: keras.Layer) -> RawModel:
    """`layers`, one after another, on these columns."""
    inputs = {
        name: keras.Input(tuple(column.spec.shape[1:]), dtype=column.spec.dtype.name, name=name)
        for column, name in zip(columns, input_names(columns).values(), strict=True)
    }
    values = inputs
    for layer in layers:
        values = layer(values)
    return RawModel(inputs, values)


def on_raw_columns(preprocessor: Preprocessor, *layers: keras.Layer) -> RawModel:
    preprocessing = Preprocessing(json.dumps(preprocessor.to_json()))
    return raw_model(preprocessor.columns, preprocessing, *layers)
