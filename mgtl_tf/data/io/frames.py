"""DataFrames, and columns of Python values, as Arrow."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from mgtl_tf.data.io.tables import UNTYPED, Chunk, Table, in_chunks
from mgtl_tf.errors import UserError


class Frame(Table):
    """A pandas or Polars DataFrame, or an Arrow table. A pandas index is not a column."""

    def __init__(self, frame: Any, name: str = "the DataFrame") -> None:
        self.name = name
        try:
            if isinstance(frame, pd.DataFrame):
                self.table = from_columns(list(frame), [values for _, values in frame.items()])
            else:
                self.table = without_views(pa.table(frame))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise UserError(f"Cannot read {name}: {error}") from None

    def chunks(self) -> Iterator[Chunk]:
        return (Chunk(self.name, part) for part in in_chunks(self.table))


def from_columns(names: Sequence[Any], columns: Sequence[Any]) -> pa.Table:
    """A column whose values fit no one type becomes text, as if it had come from a CSV file."""
    fields, arrays = [], []
    for name, values in zip(names, columns, strict=True):
        try:
            array, mark = pa.array(values, from_pandas=True), None
            if pa.types.is_temporal(array.type) and pd.api.types.infer_dtype(values).startswith(
                "mixed"
            ):
                raise TypeError  # Arrow takes a number among dates for microseconds
        except pa.ArrowException, OverflowError, TypeError:
            array, mark = pa.array([_text(value) for value in values], pa.string()), UNTYPED
        fields.append(pa.field(str(name), array.type, metadata=mark))
        arrays.append(array)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _text(value: Any) -> str | None:
    if pd.isna(value) is True:
        return None
    return str(value.tolist() if hasattr(value, "tolist") else value)


def without_views(table: pa.Table) -> pa.Table:
    """Polars writes Arrow's view types, which many of Arrow's own functions do not take."""

    def plain(dtype: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(dtype):
            return pa.dictionary(dtype.index_type, plain(dtype.value_type), dtype.ordered)
        if pa.types.is_struct(dtype):
            return pa.struct([field.with_type(plain(field.type)) for field in dtype])
        if "view" in str(dtype) and hasattr(dtype, "value_type"):
            return pa.large_list(plain(dtype.value_type))
        views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
        return next((other for view, other in views.items() if dtype == view), dtype)

    fields = [field.with_type(plain(field.type)) for field in table.schema]
    schema = pa.schema(fields, table.schema.metadata)
    return table if schema == table.schema else table.cast(schema)
