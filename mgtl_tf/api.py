"""The Python API. The command line is a thin layer over it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mgtl_tf.resolve import for_scoring, resolve
from mgtl_tf.runs.finished import Run
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.runtime import tidy_logging

__all__ = ["Run", "compare", "load", "train"]


@tidy_logging()
def train(
    source: Any = None,
    target: Any = None,
    *,
    validation: Any = None,
    test: Any = None,
    domain: str | None = None,
    target_domain: str | int | float | None = None,
    label: str | None = None,
    objective: str | None = None,
    word_vectors: str | Path | None = None,
    pretrained: str | Path | None = None,
    run_dir: str | Path | None = None,
    warm_start: str | Path | None = None,
    seed: int | None = None,
    refit: bool | None = None,
    gin_files: Sequence[str] = ("gin/rec.gin",),
    gin_params: Sequence[str] = (),
    encoder: Callable[[], Any] | None = None,
    quiet: bool = False,
) -> Run | None:
    """Trains a model, or resumes its training, and returns the finished run.

    A table is a path, a glob, or a pandas, Polars or Arrow frame. An argument that is None is left
    to the gin files. Of several workers only the chief has the run, and the others return None.

    Args:
        source: the large, related table, or a list of them.
        target: the small table that the model is for.
        validation: target rows that stop training and calibrate. By default 10% of `target`.
        test: target rows that grade the model. By default 10% of `target`.
        domain: a column of `source`, each of whose values is a source of its own.
        target_domain: the value of that column whose rows are the target, in place of `target`.
        label: the label's column. By default "label".
        objective: what the label is: "binary", the default, "classes" or "number".
        word_vectors: for sentence pairs, a GloVe or word2vec text file, or a zip with one.
        pretrained: with "gin/pretrained.gin", an encoder's name on Hugging Face, or its folder.
        run_dir: the run's folder. By default a new one under runs/.
        warm_start: an earlier run's folder, to start from its model.
        seed: of the first weights and of the rows' order. By default 0.
        refit: whether to train again after grading, on the validation and test rows too.
        gin_files: settings; later files win. Start with "gin/rec.gin" or "gin/text.gin".
        gin_params: single bindings, such as "Game.threshold=0.4", which win over the files.
            `help(mgtl_tf.settings)` explains them all.
        encoder: a function that makes a Keras layer, to replace the shared layers.
        quiet: whether to print nothing.

    Raises:
        UserError: for a mistake in the files or the settings.
    """
    from mgtl_tf.runs import train as training  # takes seconds, and `load` does without it

    tables = {"source": source, "target": target, "validation": validation, "test": test}
    places = {"word_vectors": word_vectors, "run_dir": run_dir, "warm_start": warm_start}
    flags: dict[str, Any] = tables | places | {"label": label, "objective": objective, "seed": seed}
    flags |= {"domain": domain, "target_domain": target_domain, "refit": refit}
    flags["pretrained"] = pretrained and str(pretrained)
    folder = training.train(resolve(gin_files, gin_params, encoder=encoder, **flags), quiet)
    return load(folder.path) if folder else None


def load(run_dir: str | Path, gin_files: Sequence[str] = (), gin_params: Sequence[str] = ()) -> Run:
    """Opens a finished run.

    Args:
        run_dir: the run's folder.
        gin_files: `Csv`, `Files` or `Columns` settings, for files that are unlike training's.
        gin_params: the same, as single bindings. `Game.threshold` sets the threshold of `select`.
    """
    folder = RunFolder.finished(run_dir)
    return Run(folder, for_scoring(folder, gin_files, gin_params))


@tidy_logging()
def compare(
    source: Any = None,
    target: Any = None,
    *,
    methods: Sequence[str] = ("mgtl", "target_only", "shared", "fine_tune"),
    seeds: int = 3,
    sweep: str | Mapping[str, Sequence[Any]] | None = None,
    gin_files: Sequence[str] = ("gin/rec.gin",),
    gin_params: Sequence[str] = (),
    **flags: Any,
) -> pd.DataFrame:
    """Trains each method with each seed, and returns a row per method, the best first.

    Args:
        source: as in `train`.
        target: as in `train`.
        methods: the names of files in gin/methods.
        seeds: how many, counting up from `seed`.
        sweep: one setting and the values to try, as "Game.threshold=0.3,0.5" or as a dict.
        gin_files: as in `train`.
        gin_params: as in `train`.
        flags: `validation`, `test`, `domain`, `target_domain`, `label`, `objective`,
            `word_vectors`, `pretrained`, `run_dir` and `seed`.
    """
    from mgtl_tf.runs import comparison, sweeps

    def config(method: str | None = None, *bindings: str) -> Any:
        params = [*([gin_params] if isinstance(gin_params, str) else gin_params), *bindings]
        return resolve(gin_files, params, method, source=source, target=target, **flags)

    return comparison.compare(config(), sweeps.entries(config, methods, sweep), seeds)
