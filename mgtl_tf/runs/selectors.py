"""The exports that `select` runs: one for each source, or one for a log with a domain column."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from mgtl_tf.data.features.drift import usual_columns
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Method
from mgtl_tf.serving.export import export


@dataclass
class SelectorExport:
    """It takes the model's columns, and those of the context that its scores depend on."""

    method: Method
    number: int  # the source's, or 1 for a whole log
    target_rows: Chunk

    def __post_init__(self) -> None:
        data, findings = self.method.data, self.method.findings
        self.is_log = data.context.domains is not None
        self.places = sorted({*(findings.context_used() if findings else ()), *[0] * self.is_log})
        # Now, while the networks are as they were trained.
        self.expected = self.score(self.preprocessor.read(self._checked))["keep_probability"]

    @classmethod
    def all_of(cls, method: Method, target_rows: Chunk) -> list[SelectorExport]:
        data = method.data
        count = data.domains - 1 if data.context.domains is None else 1
        return [cls(method, 1 + n, target_rows) for n in range(count * method.scores_source)]

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return self.method.data.context.added_to(self.method.data.preprocessor, self.places)

    def score(self, ids: tf.Tensor) -> dict[str, tf.Tensor]:
        context = self.method.data.context
        ids, used = tf.split(ids, [sum(self.preprocessor.layout.slots), len(self.places)], 1)
        # A field that is not used reads as missing, from a first column of zeros.
        columns = np.zeros(len(context.fields), np.int32)
        columns[self.places] = 1 + np.arange(len(self.places))
        values = tf.gather(tf.pad(used, [[0, 0], [1, 0]]), columns, axis=1)
        domain = tf.fill(tf.shape(ids)[:1], self.number)
        domain = tf.gather(context.domains, values[:, 0]) if self.is_log else domain
        scores = self.method.source_score(Rows(ids, None, None, tf.maximum(domain, 1), values))
        return {"keep_probability": tf.where(domain == TARGET, 1.0, scores)}

    def write(self, folder: Path) -> None:
        method, data = self.method, self.method.data
        rows = data.example_rows
        chunks = [chunk for chunk, own in data.examples if self._is_own(own).any()]
        lacking = [name for name in self._source_only if not all(name in one for one in chunks)]
        about = {
            "threshold": method.threshold,
            "bound": method.bound,
            "optional": [*data.target_only, *lacking],
            "usual": usual_columns(data.preprocessor, rows.ids[self._is_own(rows)]),
        }
        check = self._checked, {"keep_probability": self.expected.numpy()}
        path = folder / str(self.number)
        export(path, self.preprocessor, self.score, about, check, for_server=False)

    def _is_own(self, rows: Rows) -> np.ndarray:
        return (rows.domain == self.number) | self.is_log

    @property
    def _source_only(self) -> list[str]:
        features = self.method.data.preprocessor.columns
        return [column.name for column in self.preprocessor.columns if column not in features]

    @cached_property
    def _checked(self) -> Chunk:
        """The target's rows, with cells of the source's own columns beside them."""
        table = self.target_rows.table
        for name in self._source_only:
            having = [
                chunk for chunk, _ in self.method.data.examples if name in chunk and len(chunk)
            ]
            cells = having[0].column(name) if having else pa.nulls(1, pa.string())
            table = table.drop_columns(self.target_rows.spelling(name) or [])
            table = table.append_column(name, cells.take(np.arange(len(table)) % len(cells)))
        return Chunk(self.target_rows.origin, table)
