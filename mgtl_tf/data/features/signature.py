"""The inputs of an export: their names and their description."""

import itertools
import keyword
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from mgtl_tf.data.schema.column import Column

FORMS = {
    "category": "an id or a category as text; missing is ''",
    "number": "missing is NaN",
    "timestamp": "seconds since 1970-01-01 UTC; missing is 0",
    "list": "shape [rows, items], each row ended and padded with ''; the last max_items count",
    "vector": "shape [rows, max_items]; missing is NaN",
    "text": "raw text; missing is ''",
}


def input_names(columns: Sequence[Column]) -> dict[str, str]:
    """Each column's input name: its own, unless TensorFlow refuses that."""
    names: dict[str, str] = {}
    taken = {"self", *(word.lower() for word in keyword.kwlist)}

    def parameter(name: str) -> str:
        """TensorFlow also makes a Python parameter of each input, and those must differ."""
        return re.sub(r"\W", "_", name).lower()

    def is_legal(name: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.\-]*", name))

    for name in sorted((column.name for column in columns), key=lambda name: not is_legal(name)):
        stem = (
            name if is_legal(name) else re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "column"
        )
        options = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
        names[name] = next(option for option in options if parameter(option) not in taken)
        taken.add(parameter(names[name]))
    return {column.name: names[column.name] for column in columns}


def describe(columns: Sequence[Column]) -> list[dict[str, Any]]:
    names = input_names(columns)
    return [
        {"input": names[c.name], "dtype": c.spec.dtype.name, "form": FORMS[c.kind]}
        | {"column": asdict(c)}
        for c in columns
    ]
