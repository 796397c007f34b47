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
    """Runs an export, so files get the very scores that a server would give.

    It enters after the signature's first step where it can, to spare repeating each string.
    """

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
        if not hasattr(self._model, "from_raw"):
            return self.serve(self.request(chunk))
        scores = [np.empty(0, np.float32)]
        for start in range(0, len(chunk), BATCH_ROWS):
            batch = Chunk(chunk.origin, chunk.table.slice(start, BATCH_ROWS))
            raw = read_raw(batch, list(self.columns.values()), self.optional)
            scores.append(self._model.from_raw(*tf.nest.flatten(list(raw.values()))).numpy())
        return np.concatenate(scores)

    def request(self, chunk: Chunk) -> dict[str, tf.Tensor]:
        """The rows as a server's client would send them."""
        raw = read_raw(chunk, list(self.columns.values()), self.optional)
        return {name: column.send(raw[column.name]) for name, column in self.columns.items()}

    def serve(self, request: dict[str, tf.Tensor]) -> np.ndarray:
        return self._model.signatures["serving_default"](**request)[self.output].numpy()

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
