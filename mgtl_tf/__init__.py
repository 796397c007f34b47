"""Selective transfer learning: `train`, `load` and `compare` are the Python API."""

import importlib
from typing import TYPE_CHECKING, Any

from mgtl_tf.errors import DataWarning, UserError

if TYPE_CHECKING:
    from mgtl_tf.api import compare, train
    from mgtl_tf.runs.finished import Run, load

__all__ = ["DataWarning", "Run", "UserError", "compare", "load", "train"]


def __getattr__(name: str) -> Any:
    """Defers TensorFlow's import, so that `--help` and flag errors are instant."""
    if name not in __all__:
        raise AttributeError(name)
    from mgtl_tf import runtime

    runtime.start()
    # Scoring needs none of the methods, whose imports take seconds.
    module = "mgtl_tf.runs.finished" if name in ("Run", "load") else "mgtl_tf.api"
    return getattr(importlib.import_module(module), name)
