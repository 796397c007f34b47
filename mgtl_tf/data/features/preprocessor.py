"""A run's columns and fields: everything between a file's rows and a network's input."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.fields import (
    Buckets,
    Category,
    Clean,
    Clock,
    Dates,
    Field,
    Items,
    Match,
    Pieces,
    Vector,
    Words,
)
from mgtl_tf.data.features.layout import Layout
from mgtl_tf.data.features.wordpiece import WordPiece
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.column import Column, Raw
from mgtl_tf.data.schema.lists import without_repeated_start
from mgtl_tf.data.schema.spelling import decompositions
from mgtl_tf.data.schema.strings import Lists

FIELDS = {
    kind.__name__: kind
    for kind in (Buckets, Category, Clock, Dates, Items, Match, Pieces, Vector, Words)
}


@dataclass
class Preprocessor:
    columns: Sequence[Column]
    fields: Sequence[Field]
    one_vocabulary: bool = False
    word_vectors: np.ndarray | None = None  # by id, for a model to start from; never stored
    context: Sequence[Field] = ()  # for a selector: their own ids follow the layout's slots
    tokenizer: WordPiece | None = None  # of the verbatim columns

    def __post_init__(self) -> None:
        if self.one_vocabulary and not self.tokenizer:
            for field in self.fields[1:]:
                vars(field)["table"] = self.lookups[0].table  # or the export holds it twice

    @cached_property
    def layout(self) -> Layout:
        return Layout(
            [field.size for field in self.fields],
            [field.slots for field in self.fields],
            [field.ordered for field in self.fields],
            self.one_vocabulary,
            [place for place, field in enumerate(self.fields) if isinstance(field, Vector)],
        )

    @property
    def lookups(self) -> list[Category]:
        return [field for field in (*self.fields, *self.context) if isinstance(field, Category)]

    @property
    def tables(self) -> list[tf.lookup.StaticHashTable]:
        """All that its graph looks values up in."""
        pieces = [self.tokenizer.ids, self.tokenizer.spellings] if self.tokenizer else []
        return [decompositions(), *(field.table for field in self.lookups), *pieces]

    @property
    def slots(self) -> int:
        return sum(self.layout.slots) + len(self.context)

    def place_of(self, column: Column) -> int:
        """Of the column's first field."""
        return next(at for at, field in enumerate(self.fields) if field.column == column.name)

    def __call__(self, raw: Raw) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        return self.encode({column.name: column.clean(raw[column.name]) for column in self.columns})

    @cached_property
    def traced(self) -> Callable:
        """`__call__` as one graph that all exports share. It takes the raw tensors flattened."""
        names, specs = [c.name for c in self.columns], [c.raw_spec for c in self.columns]

        def encode(*values: tf.Tensor) -> tuple:
            return self(dict(zip(names, tf.nest.pack_sequence_as(specs, values), strict=True)))

        return tf.function(encode, input_signature=tf.nest.flatten(specs), autograph=False)

    def encode(self, clean: Clean) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """Ids of shape [rows, slots], and by column the number of rows that did not fit."""
        clean = dict(clean)
        for name, kind in ((column.name, column.kind) for column in self.columns):
            if kind == "list":
                clean[name] = without_repeated_start(clean[name])
            elif kind == "text" and self.tokenizer:
                clean[name] = self.tokenizer.traced(clean[name])
            elif kind == "text":
                clean[name] = Lists(clean[name], clean[name].splits[1:])
        ids = tf.concat([field.ids(clean) for field in self.fields], 1)
        cut = {
            field.column: tf.math.count_nonzero(_lengths(clean[field.column]) > field.slots)
            for field in self.fields
            if isinstance(field, Items | Pieces)
        }
        parts = [self.layout.join(ids), *(field.ids(clean) for field in self.context)]
        return tf.concat(parts, 1), cut

    def read(self, chunk: Chunk) -> np.ndarray:
        return self({column.name: column.read(chunk) for column in self.columns})[0].numpy()

    def to_json(self) -> dict[str, Any]:
        def stored(field: Field) -> dict[str, Any]:  # `asdict` would copy each vocabulary
            parts = (part.name for part in dataclasses.fields(field) if part.name != "names")
            return {"type": type(field).__name__, **{name: getattr(field, name) for name in parts}}

        return {
            "columns": list(map(dataclasses.asdict, self.columns)),
            "fields": list(map(stored, self.fields)),
            "one_vocabulary": self.one_vocabulary,
        } | ({"tokenizer": dataclasses.asdict(self.tokenizer)} if self.tokenizer else {})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Preprocessor:
        fields = [FIELDS[field.pop("type")](**field) for field in map(dict, stored["fields"])]
        columns = list(map(Column.from_json, stored["columns"]))
        tokenizer = WordPiece(**stored["tokenizer"]) if "tokenizer" in stored else None
        return cls(columns, fields, stored["one_vocabulary"], tokenizer=tokenizer)


def _lengths(rows: Lists | tf.RaggedTensor) -> tf.Tensor:
    return rows.lengths if isinstance(rows, Lists) else rows.row_lengths()


def cut_note(column: Column, rows: int) -> str:
    if column.kind == "list":
        return f"Cut {column.name!r} to its last {column.max_items} items in {rows:,} rows."
    return f"Cut {column.name!r} to its first {column.max_items} tokens in {rows:,} rows."
