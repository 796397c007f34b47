"""`train` and `compare` of the Python API. The command line is a thin layer over it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin
import keras
import pandas as pd

from mgtl_tf.data.io.inputs import Inputs, inputs
from mgtl_tf.runs import comparison, config
from mgtl_tf.runs import train as training
from mgtl_tf.runs.finished import Run
from mgtl_tf.runs.settings import settings
from mgtl_tf.training.distribution import connect

TABLES = ("source", "target", "validation", "test")


def train(
    source: Any = None,
    target: Any = None,
    *,
    gin_files: Sequence[str] = ("gin/rec.gin",),
    gin_params: Sequence[str] = (),
    encoder: Callable[[], keras.Layer] | None = None,
    quiet: bool = False,
    **flags: Any,
) -> Run | None:
    """Trains a model, or resumes its training, and returns the finished run.

    Tables are paths, globs or DataFrames, and `source` may be a list of them. `flags` are the
    command line's: `validation`, `test`, `label`, `word_vectors`, `run_dir`, `warm_start`, `seed`.
    `encoder` makes a Keras layer to replace the built-in shared encoder.
    Of several workers only the chief has the run, and the others return None.
    """
    tables = configure(gin_files, gin_params, flags | {"source": source, "target": target})
    if encoder:
        task = settings().task
        gin.bind_parameter(f"{type(task).__name__}.encoder", encoder)
    folder = training.train(settings(), tables, connect(), quiet)
    return Run(folder.path) if folder else None


def compare(
    source: Any = None,
    target: Any = None,
    *,
    methods: Sequence[str] = ("mgtl", "target_only", "shared", "fine_tune"),
    seeds: int = 3,
    gin_files: Sequence[str] = ("gin/rec.gin",),
    gin_params: Sequence[str] = (),
    **flags: Any,
) -> pd.DataFrame:
    """Trains each method with each seed; returns a row per method. Arguments as in `train`."""
    tables = configure(gin_files, gin_params, flags | {"source": source, "target": target})

    def switch_to(method: str) -> None:
        # The method's file comes first, so that the user's own files can adjust its settings.
        file = config.method_file(method)
        config.configure([file, *gin_files], gin_params)
        bindings = gin.config_str()
        config.configure([file])
        chosen = config.bound("Settings.method")
        gin.parse_config(bindings)
        gin.bind_parameter("Settings.method", chosen)

    return comparison.compare(settings(), tables, list(dict.fromkeys(methods)), seeds, switch_to)


def configure(files: Sequence[str], params: Sequence[str], flags: dict[str, Any]) -> Inputs:
    """Paths become bindings. DataFrames cannot, and go straight to `inputs`."""
    if unknown := flags.keys() - config.FLAGS.keys():
        raise TypeError(f"Unexpected arguments: {', '.join(sorted(unknown))}")
    frames = {name: flags[name] for name in TABLES if not _is_path(flags.get(name))}
    config.configure(files, params, flags | dict.fromkeys(frames, "."))
    for name in frames:
        gin.bind_parameter(config.FLAGS[name], None)
    settings()
    return inputs(**frames)


def _is_path(given: Any) -> bool:
    if isinstance(given, list):
        return all(map(_is_path, given))
    return given is None or isinstance(given, str | Path)
