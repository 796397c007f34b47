"""`predict` and `select`: an export's scores for rows, and what is amiss with those rows."""

import glob
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features import forms
from mgtl_tf.data.features.drift import Usual
from mgtl_tf.data.features.preprocessor import cut_note
from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.data.schema.column import Column, Raw
from mgtl_tf.data.schema.conventions import Conventions
from mgtl_tf.errors import UserError
from mgtl_tf.runtime import tidy_logging
from mgtl_tf.selection import is_kept
from mgtl_tf.threads import in_batches, map_ahead

DESCRIPTION = "assets.extra/signature.json"
BATCH_ROWS = 8192
Scores = dict[str, np.ndarray]  # by output


class Scored(NamedTuple):
    chunk: Chunk
    added: dict[str, np.ndarray]  # the new columns
    ids: Any
    wanted: np.ndarray | None = None  # the rows to write, if not all

    def where(self, wanted: np.ndarray) -> Scored:
        """Those rows alone, as they were given."""
        return self._replace(added={}, wanted=wanted)


class Scorer:
    """Runs an export, so files get the very scores that a server would give.

    It enters after the signature's first step, to spare repeating each string.
    """

    def __init__(self, path: Path) -> None:
        try:
            description = json.loads((path / DESCRIPTION).read_text(encoding="utf-8"))
            self._model = _load(path)
        except (OSError, ValueError, tf.errors.OpError) as error:
            raise UserError(f"Cannot load the export {path}: {error}") from None
        self.description, self.threshold = description, description.get("threshold")
        self.bound = description.get("bound")
        self.optional = description.get("optional", ())
        self.columns = {
            one["input"]: Column.from_json(one["column"]) for one in description["inputs"]
        }
        self.usual = [Usual(**usual) for usual in description.get("usual", ())]

    @property
    def outputs(self) -> list[str]:
        return self.description["outputs"]

    def score_table(
        self, table: Table, columns: Sequence[Column], notes: list[str]
    ) -> Iterator[Scored]:
        """Reads `table` by `columns`, which are the export's own but for what the user has bound.
        After the last chunk, `notes` has what the user should hear of."""
        conventions, cut = Conventions(table, columns), Counter[str]()
        tallies = np.zeros((len(self.usual), 5), np.int64)

        def score(chunk: Chunk) -> tuple[Scored, Mapping[str, Any], list[np.ndarray]]:
            ids, cut_rows = self.encode(raw := conventions.read(chunk, self.optional))
            counts = [usual.tally(ids, raw[usual.name]) for usual in self.usual]
            return Scored(chunk, self._columns(self.forward(ids)), ids), cut_rows, counts

        for scored, cut_rows, counts in map_ahead(score, table.chunks()):
            cut.update({name: int(rows) for name, rows in cut_rows.items()})
            tallies += np.reshape(counts, tallies.shape).astype(np.int64)
            yield scored
        for usual, tally in zip(self.usual, tallies, strict=True):
            for difference in usual.differences(tally):
                notes.append(f"The column {usual.name!r} is unlike training's: {difference}.")
        notes += [cut_note(column, cut[column.name]) for column in columns if cut[column.name]]

    def score(self, chunk: Chunk) -> Scores:
        return self.forward(self.encode(self.read(chunk))[0])

    def read(self, chunk: Chunk) -> Raw:
        return {column.name: column.read(chunk) for column in self.columns.values()}

    def encode(self, raw: Raw) -> tuple[np.ndarray, Mapping[str, Any]]:
        """As `Preprocessor`. It takes all rows at once, since their values repeat."""
        ids, cut = self._model.encode(*tf.nest.flatten(list(raw.values())))
        return ids.numpy(), cut

    def forward(self, ids: np.ndarray) -> Scores:
        return in_batches(self._model.network, ids, BATCH_ROWS, threads=0)

    def request(self, chunk: Chunk) -> dict[str, tf.Tensor]:
        """The rows as a server's client would send them."""
        raw = self.read(chunk)
        return {name: forms.to_tensor(c, raw[c.name]) for name, c in self.columns.items()}

    def serve(self, request: Mapping[str, tf.Tensor], signature: str = "serving_default") -> Scores:
        answer = self._model.signatures[signature](**request)
        return {name: values.numpy() for name, values in answer.items()}

    def _columns(self, scores: Scores) -> Scores:
        """The scores, and what follows from them if this is a selector."""
        added = {name: _decoded(scores[name]) for name in self.outputs}
        if self.threshold is not None:
            added["kept"] = is_kept(scores["keep_probability"], self.threshold)
        if self.bound:
            added["source_weight"] = scores["keep_probability"] * self.bound
        return added


def _decoded(values: np.ndarray) -> np.ndarray:
    return np.vectorize(bytes.decode, [object])(values) if values.dtype == object else values


@tidy_logging()
def _load(path: Path) -> Any:
    """TensorFlow takes the weights' path for a pattern, so `shop [v2]` would match nothing."""
    if not glob.has_magic(str(path)) and "\\" not in path.as_posix():
        return tf.saved_model.load(str(path))
    with tempfile.TemporaryDirectory() as folder:
        return tf.saved_model.load(shutil.copytree(path, f"{folder}/export"))
