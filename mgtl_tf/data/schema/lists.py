"""Lists and vectors that are written as text. Each cell is read by itself."""

import functools
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.spelling import changed_where, on_strings, rewritten
from mgtl_tf.data.schema.strings import Lists, Strings

BRACKETED = r"(?s)^\s*(\[.*\]|\{[^:]*\})\s*$"
BREAK = "\x1f"  # stands between items while a cell is rewritten
ITEM = r"""(?s)[\s,]*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,]+))[\s,]*"""
NUMPY_SCALAR = r"np\.\w+\(([^()]*)\)", r"\1"
# What a vector's text needs to become numbers between single spaces.
VECTOR_RULES = NUMPY_SCALAR, (r"[\s,;|^\[\](){}'\"]+", " "), (r"^ | $", "")


@functools.cache
def splitter(separator: str) -> Callable:
    """Text → lists, from `a|b`, or from `[a, b]` as JSON, Python, NumPy and SQL print them."""

    def unbracket(text: tf.Tensor) -> tf.Tensor:
        text = rewritten(text, ((r"^\s*.|.\s*$", ""), NUMPY_SCALAR))
        has_numbers_only = tf.strings.regex_full_match(text, r"[-+.\de\s]*")
        text = tf.where(has_numbers_only, tf.strings.regex_replace(text, r"\s+", ","), text)
        text = tf.strings.regex_replace(text, ITEM, rf"\1\2\3{BREAK}")
        return changed_where(tf.strings.regex_full_match(text, r"(?s).*\\.*"), _unescaped, text)

    @on_strings
    def split(text: tf.Tensor) -> tf.RaggedTensor:
        bracketed = tf.strings.regex_full_match(text, BRACKETED)
        bracketed &= ~tf.strings.regex_full_match(text, rf"(?s).*\]{re.escape(separator)}\S.*")
        joined = tf.strings.regex_replace(text, re.escape(separator), BREAK)
        text = changed_where(bracketed, unbracket, tf.where(bracketed, text, joined))
        return tf.strings.split(text, BREAK)

    return split


def _unescaped(text: tf.Tensor) -> tf.Tensor:
    r"""JSON writes é as \u00e9. Those are UTF-16 code units, so the rest is made UTF-16 too."""
    controls = {"\\": "5c", "n": "0a", "r": "0d", "t": "09"}
    marks = [(re.escape(f"\\{letter}"), rf"\\u00{code}") for letter, code in controls.items()]
    marks += [("\x1e", ""), (r"\\u([[:xdigit:]]{4})|\\(.)", "\x1e\\1\x1e\\2")]
    pieces = tf.strings.split(rewritten(text, marks), "\x1e")
    rows = pieces.value_rowids()
    place = tf.range(tf.size(rows, tf.int64)) - tf.gather(pieces.row_splits, rows)
    is_code = (place % 2 == 1) & (pieces.values != "")
    digits = tf.io.decode_raw(tf.strings.lower(tf.where(is_code, pieces.values, "0000")), tf.uint8)
    digits = (tf.cast(tf.reshape(digits, [-1, 2, 2]), tf.int32) - ord("0")) % 39  # "a" is 49
    octets = tf.gather([bytes([n]) for n in range(256)], digits[..., 0] * 16 + digits[..., 1])
    others = tf.strings.unicode_transcode(pieces.values, "UTF-8", "UTF-16-BE")
    units = tf.where(is_code, tf.strings.reduce_join(octets, 1), others)
    joined = tf.strings.unsorted_segment_join(units, rows, tf.size(text))
    return tf.strings.unicode_transcode(joined, "UTF-16-BE", "UTF-8")


def read_lists(values: pa.Array, separator: str | None, wrapped: bool = False) -> Strings:
    """From list cells or from text. Each string of a `wrapped` list is a list written as text."""
    if not cells.is_list((values := cells.plain(values)).type):
        items, splits = cells.as_text(values).fill_null(""), np.arange(len(values) + 1)
    else:
        items, splits = values.flatten(), np.r_[0, np.cumsum(cells.list_lengths(values))]
    if not cells.is_list(values.type) or wrapped and cells.is_text(items.type):
        text = cells.as_text(items)
        if cells.may_start_with(text, "[{").any():
            lists = Strings.of_lists(splitter(separator or "|")(cells.as_tensor(text)))
            lists = lists._replace(splits=tf.gather(lists.splits, splits))
            cells.check_list_length(lists.lengths.numpy().max(initial=0))
            return lists
        parts = pc.split_pattern(text, separator or "|")
        items, splits = parts.flatten(), np.r_[0, np.cumsum(cells.list_lengths(parts))][splits]
    distinct, places = cells.coded(items)
    return Strings(cells.as_tensor(distinct), tf.constant(places), tf.constant(splits, tf.int32))


@tf.function(input_signature=[Strings.spec()], autograph=False)
def without_repeated_start(lists: Strings) -> Lists:
    """Drops the copies of a list's first item from its end. TF Serving pads a request with its
    own first item, so the copies must not count, in training either."""

    def ending_so(rows: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        first, last = tf.gather(lists.splits, rows), tf.gather(ends, rows) - 1
        long = tf.where(last > first)[:, 0]
        items = (tf.gather(lists.places, tf.gather(place, long)) for place in (first, last))
        return tf.gather(rows, tf.gather(long, tf.where(tf.equal(*items))[:, 0]))

    def shorten(rows: tf.Tensor, ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ends = tf.tensor_scatter_nd_sub(ends, rows[:, None], tf.ones_like(rows))
        return ending_so(rows, ends), ends

    ends = lists.splits[1:]
    start = ending_so(tf.range(tf.size(ends)), ends), ends
    return Lists(lists, tf.while_loop(lambda rows, _: tf.size(rows) > 0, shorten, start)[1])


def vector_items(values: pa.Array) -> tuple[np.ndarray | None, np.ndarray]:
    """All cells' numbers in a row, or None if some item is not a number; and each cell's count."""
    values = cells.plain(values)
    if cells.is_list(values.type) and cells.is_text(values.type.value_type):
        values = pc.binary_join(values.cast(pa.list_(pa.string())), " ")
    if not cells.is_list(values.type):
        text = cells.as_text(values)
        for pattern, rewrite in VECTOR_RULES:
            text = pc.replace_substring_regex(text, pattern, rewrite)
        values = pc.split_pattern(cells.present(text), " ")
    items = cells.plain(values.flatten())
    items = cells.present(items) if cells.is_text(items.type) else items
    return cells.as_floats(items), cells.list_lengths(values)


def read_vectors(values: pa.Array, width: int) -> np.ndarray:
    """[cells, width], with NaN for missing."""
    numbers, lengths = vector_items(values)
    if numbers is None:
        raise cells.CellError("holds something other than numbers, such as NumPy's `...`.")
    if len(wrong := lengths[(lengths != width) & (lengths > 0)]):
        raise cells.CellError(f"has a cell of {wrong[0]} numbers, where others have {width}.")
    vectors = np.full((len(lengths), width), np.nan, np.float32)
    with np.errstate(over="ignore"):
        vectors[lengths > 0] = numbers.reshape(-1, width)
    return vectors
