"""What a run shows while it trains: a progress bar, and TensorBoard events."""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tqdm import tqdm


class Summaries:
    def __init__(self, folder: Path | None, quiet: bool = False) -> None:
        self.quiet = quiet
        self.writer = (
            tf.summary.create_file_writer(str(folder))
            if folder
            else tf.summary.create_noop_writer()
        )

    def progress(self, name: str, done: int, total: int) -> tqdm:
        # In a log file a bar would be noise: there, `finished` says it all.
        hidden = self.quiet or not sys.stderr.isatty()
        return tqdm(desc=name, initial=done, total=total, unit="step", leave=False, disable=hidden)

    def say(self, line: str) -> None:
        if not self.quiet:
            print(line, flush=True)

    def text(self, name: str, text: str) -> None:
        """As a Markdown code block, so that nothing in it is taken for markup."""
        with self.writer.as_default(0):
            tf.summary.text(name, "".join(f"    {line}\n" for line in text.splitlines()))

    def write(self, prefix: str, step: int, values: Mapping[str, np.ndarray | float]) -> None:
        with self.writer.as_default(step):
            for name, value in values.items():
                if np.ndim(value) == 2:
                    tf.summary.histogram(f"{prefix}/{name}", np.asarray(value)[-1])
                else:
                    tf.summary.scalar(f"{prefix}/{name}", np.mean(value))

    def close(self) -> None:
        self.writer.close()
