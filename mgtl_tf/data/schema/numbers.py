"""Numbers as people write them: `$1,186.29`, `1.200,00`, `(45)`, `12 %`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.readings import Readings
from mgtl_tf.data.schema.spelling import on_strings, rewritten, tidied

PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
THREE_PLACES = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
CURRENCY = r"(?:[a-z]{0,2}\p{Sc}|usd|eur|gbp|chf)"
DRESSED = (
    rf"^(\(?)([-+]?) ?{CURRENCY}? ?([-+]?)"
    rf"([\d.,' ]*\d\.?(?:e[-+]?\d+)?) ?(?:{CURRENCY}|%)?(-?)(\)?)$"
)
ENOUGH_GROUPED = 30  # distinct cells, for `by_grouping` to be sure


def _form(point: str, group: str) -> str:
    thousands = rf"[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+"
    lakhs = rf"[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}" if group == "," else thousands
    whole = rf"(?:\d+|{thousands}|{lakhs})"
    return rf"[-+]?(?:(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"


@on_strings
def parse(text: tf.Tensor) -> Readings:
    """A missing cell is NaN."""
    text = tf.strings.lower(tidied(text))
    in_dollars = tf.strings.regex_full_match(text, r"[-(]?[$£].*")
    undress = (
        (cells.any_of(cells.MISSING), "nan"),
        (DRESSED, r"\1\2\3\4\5\6"),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),  # as accountants write a negative number
    )
    text, values, valid = rewritten(text, undress), [], []
    for point, group in (".,", ",."):
        valid.append(tf.strings.regex_full_match(text, _form(point, group)))
        digits = rewritten(text, ((f"[{group}' ]", ""), (",", ".")))
        values.append(tf.strings.to_number(tf.where(valid[-1], digits, "nan"), tf.float64))
    readings = Readings(tf.stack(values), tf.stack(valid))
    # Nobody prices to a thousandth of a dollar, so `$1,186` has only one reading.
    valid[1] &= ~(in_dollars & readings.ambiguous & tf.strings.regex_full_match(text, ".*,.*"))
    return readings._replace(valid=tf.stack(valid))


def read_plain(text: pa.Array) -> np.ndarray | None:
    """The common case, at Arrow's speed. None where `parse` has to decide."""
    if (numbers := cells.as_floats(text)) is None:
        return None
    dotted = text.filter(pc.match_substring(text, "."))
    # Any other number with a point proves that the points are decimal ones.
    in_doubt = len(dotted) and all(
        cells.matches(p, THREE_PLACES).all() for p in (dotted[:9], dotted)
    )
    return None if in_doubt else numbers


def by_grouping(text: pa.Array) -> set[int]:
    """What `980` beside `1.200` says. A program that wrote decimals would either have written
    `980.000` or have dropped the zeros. People type anything, so a few such cells leave both."""
    grouped = pc.unique(text.filter(cells.matches(text, THREE_PLACES)))
    if not (cells.matches(grouped, r"0\D*$").any() and cells.matches(text, r"^[1-9]\d*$").any()):
        return set()
    marks = {n for n, mark in enumerate((",", r"\.")) if cells.matches(grouped, mark).any()}
    return marks if len(grouped) >= ENOUGH_GROUPED else {0, 1}
