"""Dates and times, as text or as numbers → seconds since 1970 in UTC, with 0 for missing."""

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.readings import Readings
from mgtl_tf.data.schema.spelling import on_strings, rewritten, tidied
from mgtl_tf.errors import UserError

DAY, YEAR = 86_400, 31_556_952
# What a number can count: since 1970, a spreadsheet's days since 1900, or digits as in 20240131.
UNITS = ("s", "ms", "us", "ns", "days", "digits")
CENTURY_FROM = 40  # a two-digit year from here on is in the 1900s
MONTHS = "january february march april may june july august september october november december"
MONTH = "({}|sept)".format("|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS.split()))
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
ZONE = r"(z|utc|gmt|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?)"
TIME = r"(\d\d?)(?:[:.](\d\d)(?:[:.](\d\d)(?:[.,]\d+)?)?)? ?([ap]m)?"
CLOCK = rf"(?:(?:[t:_]|,? |,? at ){TIME} ?{ZONE}?(?: utc| \(.*\))?)?z?"
# Each form's pattern, and which part each of its groups is. `p` is am or pm, and `z` the zone.
PARTS = "YMDhmspz"
FORMS = (
    (rf"(\d{{4}})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)日?{CLOCK}", PARTS),
    (rf"(\d\d?)(?:st|nd|rd|th)?[-/. ]*{MONTH}[-/., ]*(\d{{4}}|\d\d){CLOCK}", "DMYhmspz"),
    (rf"{MONTH}[-/. ]*(\d\d?)(?:st|nd|rd|th)?[-/, ]+(\d{{4}}|\d\d){CLOCK}", "MDYhmspz"),
    (rf"{MONTH} (\d\d?) {TIME} ?{ZONE}? (\d{{4}})", "MDhmspzY"),
    (rf"(\d{{4}})(\d\d)(\d\d)[t _](\d\d):?(\d\d):?(\d\d)?(?:\.\d+)?{ZONE}?", "YMDhmsz"),
)
EITHER_ORDER = rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}|\d\d){CLOCK}", "DMYhmspz"
DIRECTIVES = {
    "Y": (r"(\d{4})", "Y"),
    "y": (r"(\d\d)", "Y"),
    **dict.fromkeys("bBh", (MONTH, "M")),
    **{letter: (r" ?(\d\d?)", part) for letter, part in zip("mdeHIMS", "MDDhhms", strict=True)},
    "p": ("([ap]m)", "p"),
    **dict.fromkeys("zZ", (ZONE, "z")),
    **dict.fromkeys("fgn", (r"\d+", "")),
    **dict.fromkeys("aA", (WEEKDAY, "")),
    "%": ("%", ""),
}


def read_typed(values: pa.Array) -> np.ndarray:
    unit = values.type.unit if pa.types.is_timestamp(values.type) else "s"
    ticks = values.cast(pa.timestamp(unit), safe=False).cast(pa.int64())
    seconds = ticks.fill_null(0).to_numpy() // 1000 ** UNITS.index(unit)
    return np.where((seconds == 0) & ticks.is_valid().to_numpy(zero_copy_only=False), 1, seconds)


def read_iso(text: pa.Array) -> np.ndarray | None:
    """The common case, at Arrow's speed. None where the `parser` has to decide."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowException):
            pc.drop_null(text)[:1].cast(pa.timestamp("us", zone))  # fails sooner
            return read_typed(text.cast(pa.timestamp("us", zone)))
    return None


@functools.cache
def parser(time_format: str | None, unit: str | None, years: tuple[int, int]) -> Callable:
    """Text → `Readings`. It tries `time_format` first, and reads a number as `from_numbers`."""
    forms = [_translated(time_format)] if time_format else []
    rules = [_rule("=", *form) for form in forms]
    rules += [(rf"^{WEEKDAY}[., ]+", ""), *(_rule("=", *form) for form in FORMS)]
    rules += [_rule("?", *EITHER_ORDER)]

    @on_strings
    def parse(text: tf.Tensor) -> Readings:
        text = tf.strings.lower(tidied(tf.strings.regex_replace(text, r"\||\n", "!")))
        text = tf.strings.regex_replace(text, cells.any_of(cells.MISSING), "0")
        text = rewritten(text, rules)
        is_date = tf.strings.regex_full_match(text, r".\|.*")
        is_number = tf.strings.regex_full_match(text, r"-?\d+(\.\d*)?(e\+?\d\d?)?")
        numbers = tf.strings.to_number(tf.where(is_number, text, "0"), tf.float64)
        counted = tf.where(is_number, from_numbers(numbers, unit, years), np.nan)
        written = _from_parts(tf.where(is_date, text, "|" * len(PARTS)))
        seconds = tf.where(is_date, tf.where(written == 0, tf.ones_like(written), written), counted)
        return Readings(seconds, tf.math.is_finite(seconds))

    return parse


def from_numbers(numbers: tf.Tensor, unit: str | None, years: Sequence[int]) -> tf.Tensor:
    """In `unit`, unless another brings the date nearer to `years`. NaN if none gives a date."""
    units = sorted(UNITS, key=lambda other: (other != unit, other not in ("s", "digits")))
    seconds = tf.stack([in_unit(numbers, one) for one in units], 1)
    first, last = ((year - 1970) * YEAR for year in years)
    distance = tf.nn.relu(tf.maximum(first - seconds, seconds - last))
    distance = tf.where(tf.math.is_nan(seconds), tf.constant(np.inf, tf.float64), distance)
    nearest = tf.gather(seconds, tf.argmin(distance, 1), batch_dims=1)
    return tf.where(tf.math.is_nan(numbers) | (numbers == 0), tf.zeros_like(nearest), nearest)


def in_unit(numbers: tf.Tensor, unit: str) -> tf.Tensor:
    """NaN where that gives no date."""
    if unit == "digits":
        length = tf.floor(tf.math.log(tf.maximum(numbers, 1)) / np.log(10)) + 1
        full = tf.round(numbers * 10 ** (14 - length))
        parts = [full // 100**place % 100 for place in (4, 3, 2, 1, 0)]
        seconds, year = _civil(full // 1e10, *parts), full // 1e10
        valid = (length >= 8) & (length % 2 == 0) & (year >= 1900) & (year < 2100)
        valid &= numbers % 1 == 0
    elif unit == "days":
        seconds, valid = tf.round((numbers - 25_569) * DAY), (numbers > 0) & (numbers < 1e5)
    else:
        seconds = numbers // 1000.0 ** UNITS.index(unit)
        valid = tf.abs(seconds) < 8100 * YEAR
    return tf.where(valid, seconds, np.nan)


def _rule(mark: str, pattern: str, order: str) -> tuple[str, str]:
    """Rewrites a date as its `PARTS` between bars, after a `mark`."""
    groups = (rf"\{order.index(part) + 1}" if part in order else "" for part in PARTS)
    return f"^{pattern}$", "|".join([mark, *groups])


def _translated(time_format: str) -> tuple[str, str]:
    """A strptime format as one of the `FORMS`."""
    pattern = order = ""
    spelt_out = time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").strip()
    for directive, literal in re.findall(r"(?s)%-?(.?)|(.)", spelt_out):
        form, part = DIRECTIVES.get(directive, (re.escape(literal.lower()), ""))
        if not literal and (directive not in DIRECTIVES or part and part in order):
            known = " ".join(f"%{letter}" for letter in DIRECTIVES)
            raise UserError(f"The time format {time_format!r} may use each of {known} once.")
        pattern, order = pattern + form.replace("\\|", "!"), order + part
    return pattern, order


def _from_parts(text: tf.Tensor) -> tf.Tensor:
    """[2, cells] seconds. The second row has day and month swapped, where they may be."""
    parts = tf.reshape(tf.strings.split(text, "|").values, [-1, 1 + len(PARTS)])
    mark, year, month, day, hour, minute, second, half, zone = tf.unstack(parts, axis=1)

    def number(digits: tf.Tensor, default: str = "0") -> tf.Tensor:
        is_number = tf.strings.regex_full_match(digits, r"[-+]?\d+")
        return tf.strings.to_number(tf.where(is_number, digits, default), tf.float64)

    def flag(condition: tf.Tensor) -> tf.Tensor:
        return tf.cast(condition, tf.float64)

    is_short, year = tf.strings.length(year) == 2, number(year, "1900")
    year += flag(is_short) * (1900 + 100 * flag(year < CENTURY_FROM))
    named = tf.strings.substr(month, 0, 3)[:, None] == [name[:3] for name in MONTHS.split()]
    month = number(month, "1") + tf.reduce_sum(flag(named) * np.arange(12.0), 1)
    day, hour = number(day, "1"), number(hour)
    hour = tf.where(half == "", hour, hour % 12 + 12 * flag(half == "pm"))
    zone = number(rewritten(zone, ((r"[a-z:]", ""), (r"^(.\d\d)$", r"\100"))))
    offset = tf.sign(zone) * (tf.abs(zone) // 100 * 3600 + tf.abs(zone) % 100 * 60)
    swapped = mark == "?"
    months = tf.stack([month, tf.where(swapped, day, month)])
    days = tf.stack([day, tf.where(swapped, month, day)])
    return _civil(year, months, days, hour, number(minute), number(second)) - offset


def _civil(*parts: tf.Tensor) -> tf.Tensor:
    """Seconds from year, month, day, hour, minute and second. NaN where there is no such time."""
    year, month, day, hour, minute, second = parts

    def first_day(month: tf.Tensor) -> tf.Tensor:
        # Counted from March, a year ends with its leap day.
        years, months = year + (month - 3) // 12, (month - 3) % 12
        leap_days = years // 4 - years // 100 + years // 400
        return 365 * years + leap_days + (153 * months + 2) // 5 - 719_468

    days = first_day(month) + day - 1
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (days < first_day(month + 1))
    valid &= (hour <= 24) & (minute < 60) & (second <= 60)
    return tf.where(valid, days * DAY + hour * 3600 + minute * 60 + second, np.nan)
