"""Digests of all that a run is made from and its bindings do not show."""

import hashlib
import json
import re
from collections.abc import Callable
from types import CodeType
from typing import Any

import keras

from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.paths import local_path
from mgtl_tf.runtime import seeded
from mgtl_tf.tasks.base import Task
from mgtl_tf.workers import ALONE, Workers


def fingerprints(task: Task, inputs: Inputs, workers: Workers = ALONE) -> dict[str, str]:
    """By role."""
    found = inputs.fingerprints(workers)
    for role, path in task.files().items():
        with local_path(path).open("rb") as file:
            found[role] = hashlib.file_digest(file, "sha256").hexdigest()
    if task.encoder:
        found["encoder"] = _of_encoder(task.encoder)
    return found


def _of_encoder(make: Callable[[], keras.Layer]) -> str:
    """Of the layer's settings, the code of the user's own layers, and any weights it comes with."""
    with seeded(0):
        layer, described = make(), []
    for part in layer._flatten_layers():
        try:
            settings = keras.saving.serialize_keras_object(part)
        except NotImplementedError, TypeError, ValueError:
            settings = None
        plain = {k: v for k, v in vars(part).items() if k[0] != "_" and _is_plain(v)}
        own = [kind for kind in type(part).__mro__ if not kind.__module__.startswith("keras")]
        functions = [*(f for kind in own for f in vars(kind).values()), *vars(part).values()]
        code = [_of_function(one) for one in functions if _is_users(one)]
        described.append([type(part).__name__, settings, plain, code])
    text = json.dumps(described, default=str)
    # Keras numbers layers and objects as they are made, and stores a lambda's place in its file.
    text = re.sub(r'_\d+(?=")|"(shared_object_id": \d+|code": "[^"]*")', "", text)
    weights = b"".join(weight.numpy().tobytes() for weight in layer.weights)
    return hashlib.sha256(text.encode() + weights).hexdigest()


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def _is_users(value: Any) -> bool:
    is_ours = str(getattr(value, "__module__", "")).startswith(("keras", "tensorflow"))
    return hasattr(value, "__code__") and not is_ours and not hasattr(value, "__wrapped__")


def _of_function(function: Any) -> list[Any]:
    def of_code(code: CodeType) -> list[Any]:
        constants = [of_code(c) if isinstance(c, CodeType) else c for c in code.co_consts]
        return [
            code.co_code.hex(),
            code.co_names,
            [c for c in constants if not isinstance(c, frozenset)],
        ]

    closed_over = (cell.cell_contents for cell in function.__closure__ or ())
    return [of_code(function.__code__), list(filter(_is_plain, closed_over))]
