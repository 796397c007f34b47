"""Which columns are features, and of what kind."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, cast

import gin
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mgtl_tf.bounds import Count
from mgtl_tf.data.io.tables import UNTYPED, WRAPPED, Chunk, key
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.cells import CellError, Column, Kind
from mgtl_tf.errors import UserError, suggest

ID_NAME = re.compile(
    r"(^|[^a-z])(\w*(user|item|movie|seg|product|session|group)_?ids?|ids?|uid|sku|zip|zipcode"
    r"|postcode|code|cat(egorical)?_?\d*|onehot\w*)$|^(user|item|customer|brand|shop|store|category)$"
)
TIME_NAME = re.compile(r"time|date|(^|_)ts$|_at$")
DATE_LIKE = (
    r"(?i)^(\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- ][a-z]{3,9}[- ]\d{4}|[a-z]{3,9} \d\d?, \d{4})\b"
)
DRESSED_NUMBER = r"^[-+(]?[$€£¥]? ?[-+]?\d[\d.,' \x{a0}\x{202f}]* ?[$€£¥%]?\)?$"
STRAY_SHARE = 0.01  # fewer words than this (or than 4) among numbers are typos


@gin.configurable
@dataclass(frozen=True)
class Columns:
    """Overrides of what is inferred, by column name."""

    kinds: Mapping[str, Literal["category", "number", "timestamp", "list"]] = field(
        default_factory=dict
    )
    ignore: Sequence[str] = ()
    separators: Mapping[str, str] = field(default_factory=dict)
    time_formats: Mapping[str, str] = field(default_factory=dict)
    max_items: Count = 100

    def infer(
        self, source: Sequence[Chunk], target: Sequence[Chunk], reserved: Collection[str]
    ) -> list[Column]:
        """The target's columns, in name order, less the `reserved` (label, weight) and ignored."""
        known = {k: name for chunk in (*source, *target) for k, name in chunk.names.items()}
        for setting in ("kinds", "ignore", "separators", "time_formats"):
            for name in getattr(self, setting):
                if key(name) not in known:
                    hint = suggest(name, known.values())
                    raise UserError(f"Columns.{setting} names {name!r}, which no file has. {hint}")
        skipped = {key(name) for name in (*reserved, *self.ignore)}
        names = {k: name for chunk in target for k, name in chunk.names.items()}
        columns = [
            self._column(names[k], [*target, *source]) for k in sorted(names.keys() - skipped)
        ]
        if not columns:
            raise UserError(f"{target[0].origin} has no feature columns.")
        return columns

    def time_format(self, name: str) -> str | None:
        return _lookup(self.time_formats, name)

    def _column(self, name: str, chunks: Sequence[Chunk]) -> Column:
        chunks = [chunk for chunk in chunks if name in chunk]
        kind, separator = _lookup(self.kinds, name), _lookup(self.separators, name)
        kind = kind or ("list" if separator else "timestamp" if self.time_format(name) else None)
        try:
            evidence = _Evidence(name, chunks)
            kind = kind or evidence.kind()
            column = Column(name, cast(Kind, kind), example_dtype=evidence.example_dtype)
            if kind != "list":
                return replace(column, time_format=self.time_format(name))
            separator = separator or evidence.separator()
            lists = [cells.as_lists(chunk.column(name), separator) for chunk in chunks]
        except (CellError, pa.ArrowException) as error:
            raise UserError(f"The column {name!r} of {chunks[0].origin} {error}") from None
        longest = max(pc.max(pc.list_value_length(values)).as_py() or 1 for values in lists)
        return replace(column, separator=separator, max_items=min(longest, self.max_items))


def is_id_name(name: str) -> bool:
    return bool(ID_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).strip().lower()))


def _lookup(setting: Mapping[str, str], name: str) -> str | None:
    return next((value for other, value in setting.items() if key(other) == key(name)), None)


class _Evidence:
    """What one column holds in every sampled file. One kind has to fit them all."""

    def __init__(self, name: str, chunks: Sequence[Chunk]) -> None:
        self.name = name
        self.example_dtype: str | None = None
        self.has_lists = self.has_strings = self.has_numbers = self.has_times = False
        texts, counts = [], []
        for chunk in chunks:
            distinct, places = cells.coded(self._note_type(chunk))
            text = cells.present(distinct)
            texts.append(text.drop_null())
            counts.append(np.bincount(places)[text.is_valid().to_numpy(zero_copy_only=False)])
        # Each chunk's distinct values, how often it has them, and the number of its file.
        self.distinct, self.counts = pa.concat_arrays(texts), np.concatenate(counts)
        files = np.unique([chunk.origin for chunk in chunks], return_inverse=True)[1]
        self.files = np.repeat(files, [len(text) for text in texts])

    def _note_type(self, chunk: Chunk) -> pa.Array:
        values = chunk.column(self.name)
        mark = chunk.table.field(chunk.names[key(self.name)]).metadata
        if cells.is_list(values.type):
            is_plural = (pc.max(pc.list_value_length(values)).as_py() or 0) > 1
            self.has_lists |= is_plural or mark != WRAPPED
            values = values.flatten()
        if mark == WRAPPED:
            self.example_dtype = self.example_dtype or str(values.type).replace("float", "float32")
        if values.null_count < len(values):
            self.has_strings |= mark != UNTYPED and cells.is_text(values.type)
            self.has_numbers |= mark != UNTYPED and pa.types.is_primitive(values.type)
            self.has_times |= pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)
        return values

    def share(self, pattern: str) -> float:
        return float(self._matching(pattern).sum() / max(self.counts.sum(), 1))

    def _matching(self, pattern: str) -> np.ndarray:
        matches = pc.match_substring_regex(self.distinct, pattern)
        return self.counts * matches.to_numpy(zero_copy_only=False)

    def separator(self) -> str | None:
        best = max("|^", key=lambda mark: self.share(re.escape(mark)))
        return best if self.share(re.escape(best)) > 0.05 else None

    def kind(self) -> Kind:
        fractional = self.share(r"^[-+]?\d*\.\d*[1-9]") > 0 and self.share(cells.NUMBER) > 0.5
        if self.has_lists and fractional:
            raise CellError("holds lists of fractions, not of ids. Add it to Columns.ignore.")
        if self.has_lists or self.share(r"(?s)^\[.*\]$") == 1 or self.separator():
            return "list"
        if self.has_times or self.share(cells.YEAR_FIRST) + self.share(DATE_LIKE) > 0.5:
            return "timestamp"
        if is_id_name(self.name) and not fractional:
            return "category"
        if self.has_strings and not (self.has_numbers or fractional):
            return "category"
        return self._numeric_kind(fractional)

    def _numeric_kind(self, fractional: bool) -> Kind:
        numeric = self.share(cells.NUMBER)
        if numeric == 1:
            if self.share(r"^0\d+$") > 0 and not fractional:
                return "category"  # a leading zero marks a code
            numbers = cells.as_numbers(self.distinct)
            digits = np.log10(numbers[numbers > 0]) % 3  # seconds, ms, µs and ns all look alike
            in_era = (numbers[numbers > 0] > 5e8) & ((digits > 2.7) | (digits < 0.6))
            is_time = TIME_NAME.search(key(self.name)) and len(in_era) and in_era.all()
            return "timestamp" if is_time else "number"
        # Numbers in one place and words in another: `read` will name the file and the cell.
        filled = np.bincount(self.files, self.counts)
        shares = (
            np.bincount(self.files, self._matching(cells.NUMBER))[filled > 0] / filled[filled > 0]
        )
        split_by_file = 1 in shares and min(shares) < 0.5
        few = max(STRAY_SHARE, min(3.5 / max(self.counts.sum(), 1), 0.2))
        stray = numeric > 1 - few or fractional
        dressed = self.share(DRESSED_NUMBER) > 1 - STRAY_SHARE
        return "number" if stray or split_by_file or dressed else "category"
