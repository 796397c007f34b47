"""Arrow cells → the raw tensors that fields read, checked against the column's kind."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from mgtl_tf.data.io.tables import Chunk, sql
from mgtl_tf.data.schema.strings import Strings
from mgtl_tf.errors import UserError

Kind = Literal["category", "number", "timestamp", "list", "text"]
Raw = Mapping[str, Any]  # by column: `Strings` for categories and lists, or else a tensor
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?", "-")
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
YEAR_FIRST = r"^\d{4}[-/]\d\d?[-/]\d\d?([ T]|$)"
# Spellings that leave no doubt about which part is the day.
PLAIN_DATES = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%d.%m.%Y")
MAX_CELL_BYTES = 1_000_000
MAX_LIST_ITEMS = 10_000


class CellError(Exception):
    """Says what is wrong with a cell; `Column.read` adds the file and the column."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    separator: str | None = None  # between the items of a list written as text
    time_format: str | None = None
    max_items: int = 1  # a list keeps its last items
    example_dtype: str | None = None  # its type in the user's `tf.Example` records, if any

    @property
    def spec(self) -> tf.TensorSpec:
        """What a server is sent."""
        dtype = {"number": tf.float32, "timestamp": tf.int64}.get(self.kind, tf.string)
        return tf.TensorSpec([None, None] if self.kind == "list" else [None], dtype)

    @property
    def raw_spec(self) -> Any:
        return Strings.spec() if self.kind in ("category", "list") else self.spec

    def send(self, raw: Any) -> tf.Tensor:
        """What `read` gives → what a server is sent."""
        if not isinstance(raw, Strings):
            return raw
        values = tf.gather(raw.distinct, raw.places)
        if self.kind == "list":
            return tf.RaggedTensor.from_row_splits(values, raw.splits).to_tensor("")
        return values

    def receive(self, sent: tf.Tensor) -> Any:
        """The reverse of `send`."""
        forms = {"category": Strings.of_cells, "list": Strings.of_lists}
        return forms[self.kind](sent) if self.kind in forms else sent

    def read(self, chunk: Chunk) -> Any:
        return self.convert(chunk.column(self.name), chunk.origin)

    def convert(self, values: pa.Array, origin: str) -> Any:
        try:
            match self.kind:
                case "number":
                    with np.errstate(over="ignore"):
                        return tf.constant(as_numbers(values).astype(np.float32))
                case "timestamp":
                    return tf.constant(as_seconds(values, self.time_format))
                case "list":
                    return _items(as_lists(values, self.separator), self.max_items)
                case "category":
                    return _strings(*coded(values), np.arange(len(values) + 1, dtype=np.int32))
                case _:
                    return _tensor(as_text(values).fill_null(""))
        except (CellError, pa.ArrowException) as error:
            raise UserError(f"{origin}: the {self.kind} column {self.name!r} {error}") from None


def read_raw(chunk: Chunk, columns: Sequence[Column], optional: Collection[str] = ()) -> Raw:
    """An `optional` column that the chunk lacks reads as missing."""
    return {
        column.name: column.convert(pa.nulls(len(chunk), pa.string()), chunk.origin)
        if column.name in optional and column.name not in chunk
        else column.read(chunk)
        for column in columns
    }


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(dtype: pa.DataType) -> bool:
    return "string" in str(dtype) and not pa.types.is_nested(dtype) or "binary" in str(dtype)


def single(values: pa.Array) -> pa.Array:
    """Unwraps lists of at most one item, which is how `tf.Example` holds a plain value."""
    if not is_list(values.type):
        return values
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    if lengths.max(initial=0) > 1:
        raise CellError(f"holds a list, {str(values[int(lengths.argmax())])[:60]}.")
    return values.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def as_text(values: pa.Array) -> pa.Array:
    values = single(values)
    if pa.types.is_nested(values.type):
        raise CellError(f"holds {values.type} values. Flatten it, or add it to Columns.ignore.")
    if pa.types.is_floating(values.type):
        # Ids turn into floats wherever one is missing, and Arrow prints large floats as 1e+15.
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        digits = pc.if_else(whole, values, None).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.coalesce(digits, values.cast(pa.string()))
    text = values.cast(pa.string())
    if (pc.max(pc.binary_length(text)).as_py() or 0) > MAX_CELL_BYTES:
        raise CellError("has a cell of over 1 MB, which is the limit.")
    return text


def coded(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells as text, with "" for null, and each cell's place among them."""
    values = single(values)
    if not pa.types.is_integer(values.type):
        values = as_text(values).fill_null("")
    found = values.dictionary_encode(null_encoding="encode")
    return as_text(found.dictionary).fill_null(""), found.indices.to_numpy()


def present(values: pa.Array) -> pa.Array:
    """Trimmed text, with null for every spelling of a missing value."""
    text = pc.utf8_trim_whitespace(as_text(values))
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING)), None, text)


def first_mismatch(text: pa.Array, pattern: str) -> str | None:
    others = text.filter(pc.invert(pc.match_substring_regex(text, pattern)))
    return others[0].as_py()[:60] if len(others) else None


def as_numbers(values: pa.Array) -> np.ndarray:
    """Float64, with NaN for missing."""
    values = single(values)
    if is_text(values.type):
        values = present(values)
    try:
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        raise CellError(not_a_number(first_mismatch(present(values), NUMBER))) from None


def not_a_number(value: str | None) -> str:
    fix = "bind Csv.decimal_comma=True if that is a decimal comma, " if "," in str(value) else ""
    return (
        f"holds {value!r}, which is not a plain number. Mend the cell, {fix}or bind the column "
        "to 'category' in Columns.kinds."
    )


def as_seconds(values: pa.Array, time_format: str | None = None) -> np.ndarray:
    """Seconds since 1970 in UTC, with 0 for missing. A time with no zone counts as UTC."""
    values = single(values)
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        seconds = values.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
        return seconds.fill_null(0).to_numpy()
    text = present(values)
    if time_format is None and first_mismatch(text, NUMBER) is None:
        numbers = np.nan_to_num(as_numbers(text), posinf=0, neginf=0)
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            numbers = np.where(numbers > 1e11, numbers / 1000, numbers)
        return numbers.astype(np.int64)
    year_first = "CASE WHEN regexp_matches(cell, $form) THEN TRY_CAST(cell AS TIMESTAMPTZ) END"
    formats = [time_format] if time_format else []
    formats += [day + clock for day in PLAIN_DATES for clock in ("", " %H:%M", " %H:%M:%S")]
    parsed = f"coalesce({year_first}, try_strptime(cell, $formats)::TIMESTAMPTZ)"
    if time_format:
        parsed = f"coalesce(try_strptime(cell, $formats)::TIMESTAMPTZ, {year_first})"
    parameters = {"form": YEAR_FIRST, "formats": formats}
    seconds = _evaluate(f"floor(epoch({parsed}))::BIGINT", text, parameters)
    if len(unread := text.filter(pc.is_null(seconds)).drop_null()):
        raise CellError(
            f"holds {unread[0].as_py()[:60]!r}. Write dates year first (2024-01-31 18:00:00), or "
            "give the column's form in Columns.time_formats, such as '%d/%m/%Y'."
        )
    return seconds.fill_null(0).to_numpy()


def as_lists(values: pa.Array, separator: str | None) -> pa.Array:
    """Lists from list cells, from `a|b`, or from `[a, b]` as JSON, Python and NumPy print them."""
    if not is_list(values.type):
        text = present(values)
        if first_mismatch(text, r"(?s)^\[.*\]$") is None:
            item = r"""'[^']*'|"[^"]*"|[^\s,\[\]]+"""
            items = "[regexp_replace(x, $quotes, '', 'g') FOR x IN regexp_extract_all(cell, $item)]"
            values = _evaluate(items, text, {"item": item, "quotes": "^['\"]|['\"]$"})
        else:
            values = pc.split_pattern(text, separator or "|")
    if (pc.max(pc.list_value_length(values)).as_py() or 0) > MAX_LIST_ITEMS:
        raise CellError("has a list of over 10,000 items, which is the limit.")
    return values


def _evaluate(expression: str, text: pa.Array, parameters: dict) -> pa.Array:
    connection = sql()
    connection.register("cells", pa.table({"cell": text}))
    try:
        result = connection.sql(f"SELECT {expression} FROM cells", params=parameters)
        return result.to_arrow_table().column(0).combine_chunks()
    except duckdb.Error as error:
        raise CellError(f"cannot be read: {str(error).splitlines()[0]}") from None


def _tensor(text: pa.Array) -> tf.Tensor:
    # Python objects are the only road from Arrow strings to TensorFlow.
    return tf.constant(text.cast(pa.binary()).to_numpy(zero_copy_only=False), tf.string)


def _strings(distinct: pa.Array, places: np.ndarray, splits: np.ndarray) -> Strings:
    return Strings(_tensor(distinct), tf.constant(places), tf.constant(splits, tf.int32))


def _items(lists: pa.Array, max_items: int) -> Strings:
    """Each list's last `max_items` that are not empty."""
    distinct, places = coded(lists.flatten())
    splits = np.r_[0, np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())]

    def only(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return places[kept], np.r_[0, np.cumsum(kept)][splits]

    if (empty := distinct.index("").as_py()) >= 0:
        places, splits = only(places != empty)
    if (lengths := np.diff(splits)).max(initial=0) > max_items:
        places, splits = only(np.repeat(splits[1:], lengths) - np.arange(len(places)) <= max_items)
    return _strings(distinct, places, splits.astype(np.int32))
