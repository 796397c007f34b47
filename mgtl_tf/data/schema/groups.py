"""The groups that one column puts rows in, for grading a model within each."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.cells import as_text
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.row_keys import cell_keys


class Groups:
    def __init__(self, column: str, chunks: Iterable[Chunk] = ()) -> None:
        self.column = column
        self._keys: list[np.ndarray] = []
        self._names: dict[int, str] = {}
        for chunk in chunks:
            self.add(chunk)

    def add(self, chunk: Chunk) -> None:
        column = Column(self.column, "category", fold_case=False)
        self._keys.append(keys := np.asarray(cell_keys(column.clean(column.read(chunk)))))
        distinct, first = np.unique(keys, return_index=True)
        names = as_text(chunk.column(self.column).take(pa.array(first))).to_pylist()
        self._names |= dict(zip(distinct.tolist(), names, strict=True))

    def numbered(self) -> tuple[np.ndarray, list[str]]:
        """Each row's group, from 0, and each group's name."""
        keys, numbers = np.unique(np.concatenate(self._keys), return_inverse=True)
        return numbers, [self._names[key] if key else "(missing)" for key in keys.tolist()]
