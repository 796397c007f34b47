"""Arrow cells of any type, as text or as numbers."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

MISSING = (
    *("", "na", "n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?", "-", "0000-00-00"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),  # a spreadsheet's errors
)
MAX_CELL_BYTES = 1_000_000
MAX_LIST_ITEMS = 10_000


class CellError(Exception):
    """Says what is wrong with a cell. Whoever catches it adds the file and the column."""


def any_of(spellings: Collection[str]) -> str:
    """A pattern for a whole cell, in any letter case."""
    return f"(?i)^(?:{'|'.join(map(re.escape, spellings))})$"


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string())


def is_time(dtype: pa.DataType) -> bool:
    return pa.types.is_date(dtype) or pa.types.is_timestamp(dtype)


def dtype_name(dtype: pa.DataType) -> str:
    """TensorFlow's name for the type of a `tf.Example`'s values."""
    return {pa.float32(): "float32", pa.int64(): "int64"}.get(dtype, "string")


def plain(values: pa.Array) -> pa.Array:
    """The same values in the few types that the rest of the code knows."""
    dtype = values.type
    if pa.types.is_dictionary(dtype):
        return plain(values.dictionary_decode())
    if isinstance(dtype, pa.UuidType) or str(dtype).startswith("extension<pandas."):
        objects = values.to_pylist() if isinstance(dtype, pa.UuidType) else _from_pandas(values)
        return pa.array([None if one is None else str(one) for one in objects], pa.string())
    if isinstance(dtype, pa.BaseExtensionType):
        return plain(values.storage)
    if pa.types.is_float16(dtype):
        return values.cast(pa.float32())
    if pa.types.is_duration(dtype):
        ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, float(np.timedelta64(1, "s") / np.timedelta64(1, dtype.unit)))
    if "binary" in str(dtype) and not pa.types.is_nested(dtype):
        return _decoded(values)
    return values


def _from_pandas(values: pa.Array) -> list:
    series = values.to_pandas()
    return series.astype(object).where(series.notna(), None).tolist()


def _decoded(values: pa.Array) -> pa.Array:
    """Bytes that are not UTF-8, as in a packed id, are written as escapes."""
    try:
        return values.cast(pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        cells = values.to_pylist()
        return pa.array([cell and cell.decode(errors="backslashreplace") for cell in cells])


def list_lengths(lists: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    check_list_length(lengths.max(initial=0))
    return lengths


def check_list_length(longest: int) -> None:
    if longest > MAX_LIST_ITEMS:
        raise CellError(f"has a list of over {MAX_LIST_ITEMS:,} items, which is the limit.")


def single(values: pa.Array) -> pa.Array:
    """Unwraps lists of at most one item, which is how `tf.Example` holds a plain value."""
    if not is_list((values := plain(values)).type):
        return values
    if (lengths := list_lengths(values)).max(initial=0) > 1:
        raise CellError(f"holds a list, {str(values[int(lengths.argmax())])[:60]}.")
    return plain(values.flatten()).take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def as_text(values: pa.Array) -> pa.Array:
    values = single(values)
    if pa.types.is_nested(values.type):
        raise CellError(f"holds {values.type} values. Flatten it, or add it to Columns.ignore.")
    if pa.types.is_floating(values.type):
        # Ids turn into floats wherever one is missing, and Arrow prints large floats as 1e+15.
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        digits = pc.if_else(whole, values, None).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.coalesce(digits, pc.if_else(pc.is_nan(values), None, values).cast(pa.string()))
    if is_text(values.type) and (pc.max(pc.binary_length(values)).as_py() or 0) > MAX_CELL_BYTES:
        raise CellError("has a cell of over 1 MB, which is the limit.")
    return values.cast(pa.string())


def usual_spelling(texts: pa.Array) -> str:
    """Of one value, which some rows may have in another letter case or with spaces."""
    spellings, counts = pc.value_counts(texts).flatten()
    return spellings[int(np.argmax(counts))].as_py().strip()


def coded(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells as text, with "" for null, and each cell's place among them."""
    values = single(values)
    if not (pa.types.is_integer(values.type) or values.type in (pa.float32(), pa.float64())):
        values = as_text(values).fill_null("")
    found = values.dictionary_encode(null_encoding="encode")
    return as_text(found.dictionary).fill_null(""), found.indices.to_numpy()


def present(values: pa.Array) -> pa.Array:
    """Trimmed text, with null for every spelling of a missing value."""
    text = pc.utf8_trim_whitespace(as_text(values))
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING)), None, text)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def may_start_with(text: pa.Array, marks: str) -> np.ndarray:
    """The cells that may start with a space or one of `marks`. It is faster than a pattern."""
    firsts = pa.array([mark.encode()[:1] for mark in marks + " \t\r\n"])
    found = pc.is_in(pc.binary_slice(text.cast(pa.binary()), 0, 1), firsts)
    return found.to_numpy(zero_copy_only=False)


def as_floats(values: pa.Array) -> np.ndarray | None:
    """With NaN for missing. None if some cell is text that is not a plain number."""
    try:
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        return None


def as_tensor(text: pa.Array) -> tf.Tensor:
    # Python objects are the only road from Arrow strings to TensorFlow.
    cells = text.fill_null("").cast(pa.binary()).to_numpy(zero_copy_only=False)
    return tf.constant(cells, tf.string)
