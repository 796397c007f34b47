"""A run's columns and fields: everything between a file's rows and a network's input."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.fields import (
    PAD,
    Buckets,
    Category,
    Clock,
    Dates,
    Field,
    Items,
    Match,
    Words,
)
from mgtl_tf.data.features.layout import Layout
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.cells import Column, Raw, read_raw

FIELDS = {kind.__name__: kind for kind in (Buckets, Category, Clock, Dates, Items, Match, Words)}


@dataclass
class Encoder:
    columns: Sequence[Column]
    fields: Sequence[Field]
    one_vocabulary: bool = False

    def __post_init__(self) -> None:
        if self.one_vocabulary:
            for field in self.fields[1:]:
                vars(field)["table"] = self.lookups[0].table  # or the export holds it twice

    @cached_property
    def layout(self) -> Layout:
        return Layout(
            [field.size for field in self.fields],
            [field.slots for field in self.fields],
            [field.ordered for field in self.fields],
            self.one_vocabulary,
        )

    @property
    def lookups(self) -> list[Category]:
        return [field for field in self.fields if isinstance(field, Category)]

    def __call__(self, raw: Raw) -> tf.Tensor:
        """Raw columns → ids of shape [rows, slots]."""
        ids = tf.concat([field.ids(raw) for field in self.fields], 1)
        return tf.where(ids == PAD, 0, ids + self.layout.offsets[self.layout.field_of_slot])

    def read(self, chunk: Chunk) -> np.ndarray:
        return self(read_raw(chunk, self.columns)).numpy()

    def save(self, path: Path) -> None:
        def shallow(value: Any) -> dict[str, Any]:  # `asdict` would copy each vocabulary's words
            return {part.name: getattr(value, part.name) for part in dataclasses.fields(value)}

        fields = [{"type": type(field).__name__, **shallow(field)} for field in self.fields]
        path.write_text(json.dumps(shallow(self) | {"fields": fields}, default=shallow))

    @classmethod
    def load(cls, path: Path) -> "Encoder":
        stored = json.loads(path.read_text())
        columns = [Column(**column) for column in stored["columns"]]
        fields = [FIELDS[field.pop("type")](**field) for field in stored["fields"]]
        return cls(columns, fields, stored["one_vocabulary"])
