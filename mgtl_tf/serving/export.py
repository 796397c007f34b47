"""Writes a SavedModel that takes raw columns, and checks it before publishing."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from mgtl_tf.atomic import publishing
from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.models.frozen import Results, frozen
from mgtl_tf.serving import signature
from mgtl_tf.serving.scoring import DESCRIPTION, Scorer

TOLERANCE = 1e-5


def export(
    path: Path,
    encoder: Encoder,
    score: Callable[[tf.Tensor], tf.Tensor],
    description: Mapping[str, Any],
    check: tuple[Chunk, np.ndarray],
) -> None:
    """`score` maps ids to the output that `description` names. The export appears only if,
    loaded again, it gives the rows in `check` the scores in `check`."""
    names, output = signature.input_names(encoder.columns), description["output"]
    specs = [tf.TensorSpec(c.spec.shape, c.spec.dtype, names[c.name]) for c in encoder.columns]
    raw_specs = [column.raw_spec for column in encoder.columns]
    ids_spec = tf.TensorSpec([None, sum(encoder.layout.slots)], tf.int32)
    precomputed: Results = {}
    with frozen(precomputed):
        score(encoder.read(check[0])[:1])

    @tf.function(input_signature=tf.nest.flatten(raw_specs), autograph=False)
    def encode(*values: tf.Tensor) -> tf.Tensor:
        return encoder(dict(zip(names, tf.nest.pack_sequence_as(raw_specs, values), strict=True)))

    @tf.function(input_signature=[ids_spec], autograph=False)
    def network(ids: tf.Tensor) -> tf.Tensor:
        with frozen(precomputed):
            return score(ids)

    @tf.function(input_signature=specs, autograph=False)
    def from_columns(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        raw = [column.receive(sent) for column, sent in zip(encoder.columns, values, strict=True)]
        return {output: network(encode(*tf.nest.flatten(raw)))}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")], autograph=False)
    def from_examples(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        return from_columns(*signature.parse_examples(examples, encoder.columns).values())

    traced = from_columns.get_concrete_function()
    # Only what the graph reads is tracked: no source head, optimizer or Keras object.
    module = tf.Module()
    module.weights = list(traced.variables)
    module.encode, module.network = encode, network  # for `Scorer`
    module.tables = [field.table for field in encoder.lookups]
    signatures = {"serving_default": traced, "serving_examples": from_examples}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with publishing(path) as draft:
        tf.saved_model.save(module, str(draft), signatures, options)
        (draft / DESCRIPTION).parent.mkdir()
        stored = {**description, "inputs": signature.describe(encoder.columns)}
        (draft / DESCRIPTION).write_text(json.dumps(stored, indent=2))
        _write_requests((draft / DESCRIPTION).parent, encoder)
        rows, expected = check
        loaded = Scorer(draft)
        served = loaded.serve(loaded.request(rows))
        if not np.allclose(served, expected, rtol=TOLERANCE, atol=TOLERANCE):
            raise RuntimeError(f"The export for {path} disagrees with the trained model.")


def _write_requests(folder: Path, encoder: Encoder) -> None:
    names, row = signature.input_names(encoder.columns), signature.sample_row(encoder)
    instance = {names[name]: value for name, value in row.items()}
    (folder / "request.json").write_text(json.dumps({"instances": [instance]}, indent=2))
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for rows in (1, 256):
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = "serving_default"
            for column in encoder.columns:
                tensor = tf.make_tensor_proto([row[column.name]] * rows, column.spec.dtype)
                request.inputs[names[column.name]].CopyFrom(tensor)
            writer.write(log.SerializeToString())
