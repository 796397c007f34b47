"""Frees what an earlier phase has left, where tables are large enough for that to matter."""

import gc
import math
from collections.abc import Iterable

import keras

MANY_WEIGHTS = 10_000_000


def size_of(variables: Iterable[keras.Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables)


def make_room(variables: Iterable[keras.Variable]) -> None:
    """Graphs and optimizers refer to each other, so only the garbage collector frees them. A graph
    lets go of the graphs inside it as it is finalised, so that takes several rounds."""
    if size_of(variables) > MANY_WEIGHTS:
        while gc.collect():
            pass
