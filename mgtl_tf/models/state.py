"""A layer's variables by name. Checkpoints, early stopping and warm starts all go by these."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from mgtl_tf.models.base import Sized

State = dict[str, keras.Variable]


def state(parts: Mapping[str, Any]) -> State:
    """Every variable of these layers, with a name such as `model/embeddings/table`."""
    first = {id(v): (name, v) for name, v, _ in reversed(list(_walk(parts, "")))}
    return dict(reversed(first.values()))


def learnt_state(parts: Mapping[str, Any]) -> State:
    """Those that training changes: trainable weights, and statistics such as BatchNorm's. Left out
    are random seeds, and what our own layers hold fixed."""
    learnt = {id(variable) for _, variable, is_learnt in _walk(parts, "") if is_learnt}
    return {name: variable for name, variable in state(parts).items() if id(variable) in learnt}


def _walk(part: Any, name: str) -> Iterator[tuple[str, keras.Variable, bool]]:
    if isinstance(part, keras.random.SeedGenerator):
        part = part.state
    if isinstance(part, keras.Variable):
        yield name, part, part.trainable
    elif isinstance(part, keras.Layer) and not isinstance(part, Sized):
        # Keras names its own layers by a counter, so here only the order is the same each time.
        weights = set(map(id, part.weights))
        for place, variable in enumerate(part.variables):
            yield f"{name}/{place}", variable, id(variable) in weights
    else:
        for key, child in _children(part):
            yield from _walk(child, f"{name}/{key}".lstrip("/"))


def _children(part: Any) -> list[tuple[Any, Any]]:
    if isinstance(part, Sized):
        return [(key, child) for key, child in vars(part).items() if not key.startswith("_")]
    if isinstance(part, Mapping):
        return list(part.items())
    return list(enumerate(part)) if isinstance(part, list) else []
