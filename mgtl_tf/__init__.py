"""Selective transfer learning: `train`, `load` and `compare` are the Python API."""

from typing import TYPE_CHECKING, Any

from mgtl_tf.errors import DataWarning, UserError

if TYPE_CHECKING:
    from mgtl_tf.api import Run, compare, load, train

__all__ = ["DataWarning", "Run", "UserError", "compare", "load", "train"]


def __getattr__(name: str) -> Any:
    """Defers TensorFlow's import, so that `--help` and flag errors are instant."""
    if name not in __all__:
        raise AttributeError(name)
    from mgtl_tf import runtime

    runtime.start()
    from mgtl_tf import api

    return getattr(api, name)
