"""`predict` and `select`: rows in, the same rows out with their scores."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.cells import Column, read_raw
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
        if hasattr(self._model, "network"):
            return self.forward(self.encode(chunk))
        parts = (chunk.take(rows) for rows in _batches(np.arange(len(chunk))))
        return np.concatenate([self.serve(self.request(part)) for part in parts])

    def encode(self, chunk: Chunk) -> np.ndarray:
        """All rows at once, since the more there are, the more of their values repeat."""
        raw = read_raw(chunk, list(self.columns.values()), self.optional)
        return self._model.encode(*tf.nest.flatten(list(raw.values()))).numpy()

    def forward(self, ids: np.ndarray) -> np.ndarray:
        return np.concatenate([self._model.network(part).numpy() for part in _batches(ids)])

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


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(BATCH_ROWS, len(rows), BATCH_ROWS))
