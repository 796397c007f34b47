"""Selective transfer learning from a large source to a small target.

`train`, `load` and `compare` are the Python API. `help(mgtl_tf.settings)` explains every gin
setting, and `mgtl_tf.models` has the networks as plain Keras models.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mgtl_tf.errors import DataWarning, UserError
from mgtl_tf.runtime import tune_process

if TYPE_CHECKING:
    from mgtl_tf.api import Run, compare, load, train

__version__ = "0.2.0"
__all__ = ["DataWarning", "Run", "UserError", "compare", "load", "train", "tune_process"]


def __getattr__(name: str) -> Any:
    """Defers TensorFlow's import, so that `--help` and flag errors are instant."""
    if name in ("models", "settings"):
        return importlib.import_module(f"mgtl_tf.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'mgtl_tf' has no attribute {name!r}")
    return getattr(importlib.import_module("mgtl_tf.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
