"""What a column's sampled cells look like, over all the files that have it."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mgtl_tf.data.io.tables import UNTYPED, WRAPPED, Chunk
from mgtl_tf.data.schema import cells


class Evidence:
    """Text cells are counted by their distinct values. Of a list, its items are."""

    def __init__(self, name: str, chunks: Sequence[Chunk]) -> None:
        self.name, self.chunks = name, [chunk for chunk in chunks if name in chunk]
        self.example_dtype: str | None = None
        self.has_lists = self.has_strings = self.has_numbers = self.has_times = False
        self._values = [self._note_type(chunk) for chunk in self.chunks]

    def _note_type(self, chunk: Chunk) -> pa.Array:
        values, mark = cells.plain(chunk.column(self.name)), chunk.mark(self.name)
        if cells.is_list(values.type):
            self.has_lists |= mark != WRAPPED or cells.list_lengths(values).max(initial=0) > 1
            values = cells.plain(values.flatten())
        if mark == WRAPPED:
            self.example_dtype = self.example_dtype or cells.dtype_name(values.type)
        if values.null_count < len(values) and mark != UNTYPED:
            self.has_strings |= cells.is_text(values.type)
            self.has_numbers |= pa.types.is_primitive(values.type)
        self.has_times |= values.null_count < len(values) and cells.is_time(values.type)
        return values

    @functools.cached_property
    def by_file(self) -> list[tuple[pa.Array, np.ndarray]]:
        """Each file's distinct cells, trimmed, with how often it has them."""
        coded = map(cells.coded, self._values)
        return [(pc.utf8_trim_whitespace(text), np.bincount(places)) for text, places in coded]

    @functools.cached_property
    def _present(self) -> pa.Table:
        text = cells.present(pa.concat_arrays([text for text, _ in self.by_file]))
        counts = np.concatenate([counts for _, counts in self.by_file])
        table = pa.table({"text": text, "count": counts}).drop_null()
        return table.group_by("text", use_threads=False).aggregate([("count", "sum")])

    @functools.cached_property
    def distinct(self) -> pa.Array:
        """The values that are not missing, the target's first."""
        return self._present["text"].combine_chunks()

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return self._present["count_sum"].to_numpy()

    def share(self, pattern: str) -> float:
        """Of the cells that are not missing."""
        return self.share_where(cells.matches(self.distinct, pattern))

    def share_where(self, wanted: np.ndarray) -> float:
        return float(self.counts[wanted].sum() / max(self.counts.sum(), 1))
