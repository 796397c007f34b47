"""A column's kind, from its name and its cells. If two kinds fit, the one that keeps more wins."""

import re

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from mgtl_tf.data.io.tables import TYPED_NAME, key
from mgtl_tf.data.schema import cells, dates, lists, numbers, spelling
from mgtl_tf.data.schema.cells import CellError
from mgtl_tf.data.schema.column import Column, Kind
from mgtl_tf.data.schema.evidence import Evidence

ID_NAME = re.compile(
    r"(^|[^a-z])(\w*(user|item|movie|seg|product|session|group)_?ids?|ids?|uid|sku|zip|zipcode"
    r"|postcode|code|cat(egorical)?_?\d*|onehot\w*)$|^(user|item|customer|brand|shop|store|category)$"
    r"|:token(_seq)?$"
)
VERSION_NAME = re.compile(r"(^|[^a-z])(version|ver)(_\w+)?$")
DATE_NAME = re.compile(
    r"(^|[^a-z])(birth|join)?date(time)?([^a-z]|$)|(?<!per)_(day|dt)$"
    r"|^(day|birthday|dt|ds|dob|born|created|updated)(_at|_on)?$"
)
TIME_NAME = re.compile(rf"time|date|stamp|epoch|(^|_)ts$|_at$|{DATE_NAME.pattern}")
BY_SUFFIX: dict[str, Kind] = {"token": "category", "token_seq": "list"}
FRACTION = r"^[-+]?\d*\.\d*[1-9]"
FLOATS = r"(?i)^\(?[-+]?\d*\.\d+(e[-+]?\d+)?([\s,;]+[-+]?(\d*\.\d+(e[-+]?\d+)?|\d+))+\)?$"
CODE = r"(?i)^[a-z]{1,3}-?\d[\w.]*$"
WITH_UNIT = r"^[-+]?[\d.,]*\d ?(?P<unit>[\pL°][\pL°²³/]{0,7})$"
STRAY_SHARE = 0.01  # fewer words than this (or than 4) among numbers are typos
PARSED = 3_000  # distinct cells that the parsers are tried on


def words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\s+", "_", name.strip()).lower()


def is_id_name(name: str) -> bool:
    return bool(ID_NAME.search(words_of(name)))


def kind_of(evidence: Evidence) -> Kind:
    name, suffix = words_of(evidence.name), TYPED_NAME.search(key(evidence.name))
    if suffix and suffix[1] in BY_SUFFIX:
        return BY_SUFFIX[suffix[1]]
    if evidence.has_lists or _is_joined(evidence):
        return _list_kind(evidence)
    if evidence.has_times:
        return "timestamp"
    if evidence.share(r'(?s)^\{\s*".*:.*\}$') == 1:
        raise CellError("holds JSON objects. Flatten it, or add it to Columns.ignore.")
    if VERSION_NAME.search(name) or is_boolean(evidence) or not len(evidence.distinct):
        return "category"
    is_plain = cells.matches(evidence.distinct, numbers.PLAIN)
    if evidence.share_where(is_plain) < 0.5 and _holds_dates(evidence):
        return "timestamp"
    fractional = evidence.share(FRACTION) > 0 and evidence.share_where(is_plain) > 0.5
    if is_id_name(evidence.name) and not fractional:
        return "category"
    if is_plain.all():
        return _plain_number_kind(evidence, fractional)
    if _holds_numbers(evidence, is_plain, fractional):
        return "number"
    return "text" if _is_free_text(evidence) else "category"


def separator_of(evidence: Evidence) -> str | None:
    if key(evidence.name).endswith("_seq") and TYPED_NAME.search(key(evidence.name)):
        return " "
    best = max("|^", key=lambda mark: evidence.share(re.escape(mark)))
    return best if evidence.share(re.escape(best)) > 0.05 else None


def unit_of(evidence: Evidence) -> str | None:
    """The one unit that stands beside many different numbers, as in `5 kg`."""
    units = pc.extract_regex(evidence.distinct[:PARSED], WITH_UNIT).drop_null().field(0)
    return units[0].as_py() if len(units) >= 10 and len(pc.unique(units)) == 1 else None


def is_boolean(evidence: Evidence) -> bool:
    """Each file has one spelling of true and one of false, and some are words."""
    if evidence.share(cells.any_of(spelling.TRUE + spelling.FALSE)) < 1:
        return False
    files = [set(pc.utf8_lower(text).to_pylist()) for text, _ in evidence.by_file]
    sides = spelling.TRUE, spelling.FALSE
    distinct = all(len(file.intersection(side)) <= 1 for file in files for side in sides)
    return distinct and evidence.share(r"\D") > 0


def time_unit_of(counts: np.ndarray) -> str:
    """What one file's numbers count, if they are times."""
    if np.isfinite(dates.in_unit(tf.constant(counts), "digits")).all():
        return "digits"
    if counts.min() > 10_000 and counts.max() < 80_000:
        return "days"
    largest = np.quantile(np.abs(counts), 0.9)
    return dates.UNITS[int(np.searchsorted([1e11, 1e14, 1e17], largest))]


def _is_joined(evidence: Evidence) -> bool:
    bracketed = evidence.share(lists.BRACKETED) > 0.5 or evidence.share(r"^\[['\"].*\]$") > 0.05
    # `1.200,00` is one number.
    floats = evidence.share(FLOATS) > 0.9 and evidence.share(r"^[\d.]+,\d+$") < 0.5
    return bracketed or floats or separator_of(evidence) is not None


def _list_kind(evidence: Evidence) -> Kind:
    found = [lists.vector_items(chunk.column(evidence.name)[:500]) for chunk in evidence.chunks[:9]]
    if any(items is None for items, _ in found):
        return "list"
    items, lengths = (np.concatenate(part) for part in zip(*found, strict=True))
    items, lengths = items[np.isfinite(items)], lengths[lengths > 0]
    fractional = bool(np.any(items % 1))
    width = np.median(lengths) if len(items) else 0
    is_even = width > 1 and np.mean(lengths == width) > 0.9
    # Whole numbers are ids, unless they are signed or are all 0 and 1.
    if is_even and (fractional or items.min() < -1 or 0 <= items.min() < items.max() == 1):
        return "vector"
    if fractional and len(np.unique(items)) > len(items) / 3:
        raise CellError(
            "holds lists of fractions, whose lengths differ. Pad them to one length, bind the "
            "column to 'list' in Columns.kinds if they are codes, or add it to Columns.ignore."
        )
    return "list"


def _holds_dates(evidence: Evidence) -> bool:
    text, counts = evidence.distinct[:PARSED], evidence.counts[:PARSED]
    if not cells.matches(text, r"\d\D+\d").any():
        return False
    is_date = Column("", "timestamp").parse(cells.as_tensor(text)).readable.numpy()
    share = np.average(is_date & ~cells.matches(text, numbers.PLAIN), weights=counts)
    if TIME_NAME.search(words_of(evidence.name)):
        return bool(share > 0.5)
    # `4.11.10` is a version and `10-11-12` a shelf, but nobody pads either to `01.05.24`.
    if evidence.share(r"^\d+[-.]\d+[-.]\d\d?$") > 0.5 > evidence.share(r"^\d{4}"):
        padded = evidence.share(r"^\d\d\.\d\d\.\d\d$") == 1 and evidence.share(r"(^|\.)0") > 0
        return bool(padded and share == 1)
    return bool(share > 0.97)


def _plain_number_kind(evidence: Evidence, fractional: bool) -> Kind:
    values, name = cells.as_floats(evidence.distinct), words_of(evidence.name)
    assert values is not None
    if len(counts := values[np.isfinite(values) & (values != 0)]):
        unit = time_unit_of(counts)
        if unit == "digits" and (TIME_NAME.search(name) or len(counts) > 20):
            return "timestamp"
    if not fractional and (evidence.has_strings and not evidence.has_numbers):
        return "category"
    if not fractional and evidence.share(r"^0\d+$") > 0:
        return "category"  # a leading zero marks a code
    if not len(counts):
        return "number"
    digits = np.log10(np.abs(counts)) % 3  # seconds, ms, µs and ns all look alike
    in_era = bool(np.all((counts > 5e8) & ((digits > 2.7) | (digits < 0.6)) | (counts == -1)))
    is_date = unit == "days" or np.quantile(np.abs(counts), 0.9) > 1e8
    if in_era and TIME_NAME.search(name) or is_date and DATE_NAME.search(name):
        return "timestamp"
    return "category" if not fractional and _are_long_ids(evidence, counts, in_era) else "number"


def _are_long_ids(evidence: Evidence, values: np.ndarray, in_era: bool) -> bool:
    """Whole numbers that a number's 7 digits would merge, or that repeat too often for amounts."""
    steps = np.unique(np.quantile(values, np.linspace(0, 1, 64), method="lower"))
    with np.errstate(over="ignore"):
        if (
            len(np.unique(steps.astype(np.float32))) < len(steps)
            and np.ptp(values) < 1e-4 * steps[-1]
        ):
            return True
    if np.median(np.abs(values)) > 2.0**53:
        return not in_era
    same_length = values.min() >= 1e7 and np.ptp(np.floor(np.log10(values))) == 0
    repeated = len(values) < evidence.counts.sum() / 5
    is_time = in_era and len(values) > 1000
    return bool(same_length and repeated and np.mean(values % 10 == 0) < 0.5 and not is_time)


def _holds_numbers(evidence: Evidence, is_plain: np.ndarray, fractional: bool) -> bool:
    """Some cells are not plain numbers. If they are strays, `Column.read` will name them."""
    tried = np.flatnonzero(~is_plain)[:PARSED]
    column = Column("", "number", unit=unit_of(evidence))
    is_read = column.parse(cells.as_tensor(evidence.distinct.take(tried))).readable.numpy()
    is_read &= cells.matches(evidence.distinct.take(tried), r"\pN")
    if evidence.share(r"^\d+(\.\d+){3}$|^\+\d+ ") > 0.9:
        return False  # IP addresses and phone numbers
    words = evidence.distinct.take(tried[~is_read])
    unread = 1 - np.average(is_read, weights=evidence.counts[tried])
    share = 1 - evidence.share_where(~is_plain) * unread
    if not len(words):
        return True
    are_codes = cells.matches(words, CODE).mean() > 0.8 and (len(words) > 1 or evidence.has_strings)
    if are_codes or evidence.has_strings and not (evidence.has_numbers or fractional):
        return False
    few = max(STRAY_SHARE, min(3.5 / evidence.counts.sum(), 0.2))
    filled = (cells.present(text).drop_null() for text, _ in evidence.by_file)
    by_file = [cells.matches(text, numbers.PLAIN).mean() for text in filled if len(text)]
    split_by_file = 1 in by_file and 0 in by_file
    amounts = share > 0.5 and (fractional or is_read.any()) and len(is_plain) - len(words) > 20
    return bool(share > 1 - few or split_by_file or amounts)


def _is_free_text(evidence: Evidence) -> bool:
    """Several words, in cells that are too varied or too long to learn one by one."""
    word = rf"[{spelling.UNSPACED}]|\pL\pM*\pL[\pL\pM]*\S*"
    words = pc.mean(pc.count_substring_regex(evidence.distinct[:PARSED], word)).as_py()
    is_varied = words >= 1.5 and evidence.share_where(evidence.counts <= 2) > 0.5
    return (is_varied or words >= 8) and len(evidence.distinct) > 100
