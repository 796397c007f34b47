"""What a run shows while it trains: a progress bar, and TensorBoard events."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.hparams.summary_v2 import hparams
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tqdm import tqdm

from mgtl_tf.training.stopwatch import Stopwatch


class Summaries:
    """Each phase is a TensorBoard run of its own, with the same tags, so that they share charts."""

    def __init__(
        self, folder: Path | None, quiet: bool = False, stopwatch: Stopwatch | None = None
    ) -> None:
        self.stopwatch = stopwatch or Stopwatch()
        self.folder, self.quiet, self.prefix = folder, quiet, ""
        self._writers: dict[str, tf.summary.SummaryWriter] = {}

    def progress(self, name: str, done: int, total: int) -> tqdm:
        # In a log file a bar would be noise: there, `finished` says it all.
        hidden = self.quiet or not sys.stderr.isatty()
        return tqdm(desc=name, initial=done, total=total, unit="step", leave=False, disable=hidden)

    def say(self, line: str) -> None:
        if not self.quiet:
            print(line, flush=True)

    def text(self, name: str, text: str) -> None:
        """As a Markdown code block, so that nothing in it is taken for markup."""
        with self._writer("").as_default(0):
            tf.summary.text(name, "".join(f"    {line}\n" for line in text.splitlines()))

    def write(self, phase: str, step: int, values: Mapping[str, np.ndarray | float]) -> None:
        """In one op: one for each value would take longer than a short episode does."""
        parts = (
            histogram_pb(name, np.asarray(value)[-1])
            if np.ndim(value) == 2
            else scalar_pb(name, np.mean(value))
            for name, value in values.items()
        )
        joined = b"".join(part.SerializeToString() for part in parts)
        with self._writer(self.prefix + phase).as_default(step):
            tf.summary.experimental.write_raw_pb(joined)

    def results(self, settings: Mapping[str, str], metrics: Mapping[str, Any]) -> None:
        """The delivered model's test metrics beside the run's settings, and each candidate's."""
        self.prefix = ""
        with self._writer("").as_default():
            hparams({name: _typed(value) for name, value in settings.items()})
        for run, grades in {"": metrics, **metrics["models"]}.items():
            self.write(run, 0, {f"test/{name}": value for name, value in grades["test"].items()})

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _writer(self, run: str) -> tf.summary.SummaryWriter:
        if self.folder is None:
            return tf.summary.create_noop_writer()
        if run not in self._writers:
            self._writers[run] = tf.summary.create_file_writer(str(self.folder / run))
        return self._writers[run]


def _typed(text: str) -> float | str:
    """TensorBoard sorts and plots a setting only if it is a number."""
    try:
        return float(text)
    except ValueError:
        return text
