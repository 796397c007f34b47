"""`predict` and `select`: rows in, the same rows out with their scores."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from mgtl_tf.data.cells import Column, read_raw
from mgtl_tf.data.tables import Chunk
from mgtl_tf.errors import UserError

DESCRIPTION = "assets.extra/signature.json"
BATCH_ROWS = 4096


class Scorer:
    """Runs an export, so files get the very scores that a server would give."""

    def __init__(self, path: Path) -> None:
        try:
            description = json.loads((path / DESCRIPTION).read_text())
            self._model = tf.saved_model.load(str(path))
        except (OSError, ValueError, tf.errors.OpError) as error:
            raise UserError(f"Cannot load the export {path}: {error}") from None
        self.output, self.threshold = description["output"], description.get("threshold")
        self.bound = description.get("bound")
        self.optional = description.get("optional", ())
        self.columns = {one["input"]: Column(**one["column"]) for one in description["inputs"]}

    def score(self, chunk: Chunk) -> np.ndarray:
        raw = read_raw(chunk, list(self.columns.values()), self.optional)
        serve, scores = self._model.signatures["serving_default"], [np.empty(0, np.float32)]
        for start in range(0, len(chunk), BATCH_ROWS):
            batch = {i: raw[c.name][start : start + BATCH_ROWS] for i, c in self.columns.items()}
            scores.append(serve(**batch)[self.output].numpy())
        return np.concatenate(scores)

    def annotate(self, chunk: Chunk) -> Chunk:
        """The rows with their score appended, and what follows from it if this is a selector."""
        added = {self.output: self.score(chunk)}
        if self.threshold is not None:
            added["kept"] = added[self.output] > self.threshold
        if self.bound:
            added["source_weight"] = added[self.output] * self.bound
        table = chunk.table
        for name, values in added.items():
            if name in chunk:
                raise UserError(f"{chunk.origin} already has a column {name!r}. Rename or drop it.")
            table = table.append_column(name, pa.array(values))
        return Chunk(chunk.origin, table)
