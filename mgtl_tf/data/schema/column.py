"""How one column is read. It is decided once, in `inference.py`, and stored with the run."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from mgtl_tf.data.io.tables import WRAPPED, Chunk
from mgtl_tf.data.schema import cells, dates, lists, numbers, spelling
from mgtl_tf.data.schema.cells import CellError
from mgtl_tf.data.schema.readings import Readings, has_custom
from mgtl_tf.data.schema.strings import Strings
from mgtl_tf.errors import UserError

Kind = Literal["category", "number", "timestamp", "list", "vector", "text"]
Raw = Mapping[str, Any]  # by column: `Strings` for categories and lists, or else a tensor
# Says which of two readings a chunk's cells have, where they do not show it: see `Conventions`.
Arbiter = Callable[["Column", Chunk], set[int]]
PADDING = ("0", "-1", "pad", "<pad>", "[pad]")
FIXES = {
    "number": "Mend the cell, or bind the column to 'category' in Columns.kinds.",
    "timestamp": "Mend the cell, give the column's form in Columns.time_formats, such as "
    "'%d/%m/%Y', or bind the column to 'category' in Columns.kinds.",
}
QUESTIONS = {
    "number": "whether that mark is a decimal one. Bind Csv.decimal_comma=True if the decimal "
    "mark is a comma, or False if it is a point.",
    "timestamp": "whether the day or the month comes first. Give its form in "
    "Columns.time_formats, such as '%d/%m/%Y' or '%m/%d/%Y'.",
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    example_dtype: str | None = None  # its type in the user's `tf.Example` records, if any
    # Categories and lists.
    fold_case: bool = True
    words: tuple[str, ...] = ()  # spellings of missing or of padding that are values here
    boolean: bool = False  # whether `yes`, `true` and `1` are one value
    separator: str | None = None  # between the items of a list written as text
    max_items: int = 1  # a list's last items, a text's first words, or a vector's numbers
    verbatim: bool = False  # whether a text stays whole, for a pretrained model's tokenizer
    # Numbers and timestamps.
    reading: int | None = None  # which of the two `Readings` training had, if it showed
    unit: str | None = None  # the `kg` of `5 kg`, or one of `dates.UNITS`
    time_format: str | None = None
    years: tuple[int, int] = (1973, 2100)  # in which its dates are to be expected
    is_lenient: bool = False  # whether a cell that cannot be read is missing, and not an error

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Column:
        values: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**values)

    @property
    def spec(self) -> tf.TensorSpec:
        """What a server is sent."""
        dtypes = {"number": tf.float32, "vector": tf.float32, "timestamp": tf.int64}
        shapes = {"list": [None, None], "vector": [None, self.max_items]}
        return tf.TensorSpec(shapes.get(self.kind, [None]), dtypes.get(self.kind, tf.string))

    @property
    def raw_spec(self) -> Any:
        """What `read` gives."""
        return Strings.spec() if self.kind in ("category", "list") else self.spec

    @property
    def clean_spec(self) -> Any:
        """What `clean` gives."""
        return Strings.spec() if self.kind == "text" and not self.verbatim else self.raw_spec

    def read(self, chunk: Chunk, arbiter: Arbiter | None = None) -> Any:
        """A chunk's cells as raw tensors."""
        values = chunk.column(self.name)
        try:
            match self.kind:
                case "number":
                    with np.errstate(over="ignore"):
                        return tf.constant(np.float32(self._numbers(values, chunk, arbiter)))
                case "timestamp":
                    return tf.constant(np.int64(self._seconds(values, chunk, arbiter)))
                case "list":
                    return lists.read_lists(
                        values, self.separator, chunk.mark(self.name) == WRAPPED
                    )
                case "vector":
                    return tf.constant(lists.read_vectors(values, self.max_items))
                case "category":
                    distinct, places = cells.coded(values)
                    splits = tf.range(len(values) + 1)
                    return Strings(cells.as_tensor(distinct), tf.constant(places), splits)
                case _:
                    return cells.as_tensor(cells.as_text(values))
        except (CellError, pa.ArrowException) as error:
            raise UserError(
                f"{chunk.origin}: the {self.kind} column {self.name!r} {error}"
            ) from None

    def clean(self, raw: Any) -> Any:
        """In the graph: each value in one spelling, text as words, and lists without padding."""
        spellings = cells.MISSING + PADDING * (self.kind == "list")
        missing = tuple(one for one in spellings if one not in self.words)
        if self.kind == "text":
            text = tf.strings.regex_replace(raw, cells.any_of(missing), "")
            return text if self.verbatim else spelling.words(text)
        if self.kind not in ("category", "list"):
            return raw
        spell = spelling.category_spelling(self.fold_case, missing, self.boolean)
        values = raw._replace(distinct=spell(raw.distinct))
        return values.without_empty() if self.kind == "list" else values

    def parse(self, text: tf.Tensor) -> Readings:
        """In the graph: a number's or a timestamp's cells from text."""
        if self.kind == "timestamp":
            return dates.parser(self.time_format, self.unit, self.years)(text)
        # A column named `weight_kg` may have the unit typed beside its numbers.
        unit = self.unit or re.split(r"[\W_]+", self.name.strip(" )]"))[-1]
        rules = [(rf"(?i)(\d)\s*{re.escape(unit)}\s*$", r"\1")]
        rules += [(r"(?i)^\s*(true|yes)\s*$", "1"), (r"(?i)^\s*(false|no)\s*$", "0")]
        return numbers.parse(spelling.rewritten(text, rules))

    def _numbers(self, values: pa.Array, chunk: Chunk, arbiter: Arbiter | None) -> np.ndarray:
        values = cells.single(values)
        if not cells.is_text(values.type) and (typed := cells.as_floats(values)) is not None:
            return typed
        if cells.is_text(values.type) and (plain := numbers.read_plain(values)) is not None:
            return plain
        if (plain := numbers.read_plain(text := cells.present(values))) is not None:
            return plain
        signs = pc.unique(pc.extract_regex(text, r"(?P<sign>\p{Sc})").drop_null().field(0))
        if len(signs) > 1:
            raise CellError(f"mixes {signs[0]} and {signs[1]}. Convert them to one currency.")
        return self._parsed(text, chunk, arbiter)

    def _seconds(self, values: pa.Array, chunk: Chunk, arbiter: Arbiter | None) -> np.ndarray:
        if cells.is_time((values := cells.single(values)).type):
            return dates.read_typed(values)
        if self.time_format is None:
            values = cells.present(values) if cells.is_text(values.type) else values
            if (counts := cells.as_floats(values)) is not None:
                seconds = dates.from_numbers(tf.constant(counts), self.unit, self.years).numpy()
                if np.isfinite(seconds).all():
                    return seconds
            elif cells.is_text(values.type) and (iso := dates.read_iso(values)) is not None:
                return iso
        return self._parsed(values, chunk, arbiter)

    def _parsed(self, values: pa.Array, chunk: Chunk, arbiter: Arbiter | None) -> np.ndarray:
        distinct, places = cells.coded(values)
        readings = self.parse(text := cells.as_tensor(distinct))
        if not self.is_lenient and len(unread := distinct.filter(~readings.readable.numpy())):
            raise CellError(f"holds {unread[0].as_py()[:60]!r}. {FIXES[self.kind]}")
        possible = {0}
        if (ambiguous := readings.ambiguous.numpy()).any():
            possible = arbiter(self, chunk) if arbiter else readings.proven
            if not possible and self.reading is not None:
                possible = {self.reading}
            elif not possible and has_custom(text[ambiguous]).numpy().all():
                possible = {0}
        if len(possible) != 1 and not self.is_lenient:
            cell = distinct.filter(ambiguous)[0].as_py()[:60]
            doubt = "its other cells disagree on" if possible else "no other cell shows"
            raise CellError(f"holds {cell!r}, and {doubt} {QUESTIONS[self.kind]}")
        return readings.chosen(min(possible, default=0)).numpy()[places]
