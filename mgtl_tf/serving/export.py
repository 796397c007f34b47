"""Writes a SavedModel that takes raw columns, and checks it before publishing."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.atomic import publishing
from mgtl_tf.data.features import forms, signature
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.cells import as_tensor
from mgtl_tf.runtime import lightly_optimised
from mgtl_tf.serving import requests
from mgtl_tf.serving.scoring import DESCRIPTION, Scorer, Scores
from mgtl_tf.threads import map_ahead

TOLERANCE = 1e-5


def export(
    path: Path,
    preprocessor: Preprocessor,
    score: Callable[[tf.Tensor], dict[str, tf.Tensor]],
    description: Mapping[str, Any],
    check: tuple[Chunk, Scores],
    for_server: bool = True,
) -> None:
    """`score` maps ids to the outputs, by name. The export appears only if, loaded again, it gives
    the rows in `check` the scores in `check`. Unless it is `for_server`, it has only what `Scorer`
    needs."""
    missing = preprocessor.layout.join(np.zeros([1, sum(preprocessor.layout.slots)]))
    outputs = list(score(tf.pad(missing, [[0, 0], [0, len(preprocessor.context)]])))
    module, signatures = _module(preprocessor, score)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with publishing(path) as draft:
        tf.saved_model.save(module, str(draft), signatures if for_server else {}, options)
        (draft / DESCRIPTION).parent.mkdir()
        stored = {"output": outputs[0], "outputs": outputs, **description}
        stored["inputs"] = signature.describe(preprocessor.columns)
        (draft / DESCRIPTION).write_text(json.dumps(stored, indent=2), encoding="utf-8")
        if for_server:
            _write_requests((draft / DESCRIPTION).parent, preprocessor)
        if failing := _disagreeing(Scorer(draft), *check, for_server):
            raise RuntimeError(
                f"The export for {path} disagrees with the trained model: {failing}."
            )


def _module(preprocessor: Preprocessor, score: Callable) -> tuple[tf.Module, dict[str, Any]]:
    columns, names = preprocessor.columns, signature.input_names(preprocessor.columns)

    def traced(*specs: tf.TensorSpec) -> Callable:
        return tf.function(input_signature=specs, autograph=False)

    encode = preprocessor.traced
    network = traced(tf.TensorSpec([None, preprocessor.slots], tf.int32))(score)

    def scored(raw: Any) -> dict[str, tf.Tensor]:
        return network(encode(*tf.nest.flatten(list(raw)))[0])

    @traced(*(tf.TensorSpec(c.spec.shape, c.spec.dtype, names[c.name]) for c in columns))
    def from_tensors(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        return scored(map(forms.from_tensor, columns, values, strict=True))

    @traced(*(tf.TensorSpec([None], tf.string, name) for name in names.values()))
    def from_strings(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        return scored(map(forms.from_text, columns, values, strict=True))

    @traced(tf.TensorSpec([None], tf.string, "examples"))
    def from_examples(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        return scored(forms.from_examples(examples, columns))

    # Only what the graph reads is tracked: no source head, optimizer or Keras object.
    module = tf.Module()
    module.weights = list(network.get_concrete_function().variables)
    module.encode, module.network = encode, network  # for `Scorer`
    module.tables = preprocessor.tables
    return module, {
        "serving_default": from_tensors,
        "serving_strings": from_strings,
        "serving_examples": from_examples,
    }


@lightly_optimised(runs_once=True)
def _disagreeing(loaded: Scorer, rows: Chunk, expected: Scores, for_server: bool) -> list[str]:
    """The ways of calling it whose scores are off."""
    if not for_server:
        return [] if _are_close(loaded.score(rows), expected) else ["its scorer"]
    request, columns = loaded.request(rows), list(loaded.columns.values())
    text = requests.as_strings(columns, list(request.values()))
    strings = {name: as_tensor(text.column(c.name)) for name, c in loaded.columns.items()}
    examples, held = requests.as_examples(columns, list(request.values()), rows)
    checks = {
        "serving_default": (request, expected),
        "serving_strings": (strings, loaded.score(text)),
        "serving_examples": ({"examples": tf.constant(examples)}, loaded.score(held)),
    }

    @lightly_optimised(runs_once=True)
    def serve(name: str) -> Scores:
        return loaded.serve(checks[name][0], name)

    # A signature's first call is slow, and does not hold the GIL.
    pairs = zip(checks.items(), map_ahead(serve, checks, len(checks)), strict=True)
    return [name for (name, (_, scores)), found in pairs if not _are_close(found, scores)]


def _are_close(found: Scores, expected: Scores) -> bool:
    """A predicted class is left out: rounding may decide a tie either way."""
    return all(
        np.allclose(found[name], values, TOLERANCE, TOLERANCE * max(np.abs(values).max(), 1))
        for name, values in expected.items()
        if values.dtype == np.float32
    )


def _write_requests(folder: Path, preprocessor: Preprocessor) -> None:
    names, row = signature.input_names(preprocessor.columns), requests.sample_row(preprocessor)
    typed = {names[c.name]: row[c.name] for c in preprocessor.columns}
    text = {names[c.name]: requests.as_text(c, row[c.name]) for c in preprocessor.columns}
    for name, body in (
        ("request.json", {"instances": [typed]}),
        ("request_strings.json", {"signature_name": "serving_strings", "instances": [text]}),
    ):
        (folder / name).write_text(json.dumps(body, indent=2, allow_nan=False), encoding="utf-8")
    dtypes = {names[column.name]: column.spec.dtype for column in preprocessor.columns}
    # One row each: a server that batches refuses to load a warm-up over its `max_batch_size`.
    warm_ups = {
        "serving_default": {name: tf.constant([v], dtypes[name]) for name, v in typed.items()},
        "serving_strings": {name: tf.constant([value]) for name, value in text.items()},
        "serving_examples": {"examples": tf.constant([b""])},
    }
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for name, inputs in warm_ups.items():
            writer.write(requests.warm_up(name, inputs))
