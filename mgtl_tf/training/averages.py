"""Copies of the weights, and their running average. A table can be large, so all is done in place
and for one variable at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from mgtl_tf.models.state import State
from mgtl_tf.training.checkpoints import Arrays


def values_of(variables: State) -> Arrays:
    return {name: variable.value.numpy() for name, variable in variables.items()}


def assign(variables: State, values: Mapping[str, np.ndarray]) -> None:
    for name, variable in variables.items():
        variable.value.assign(values[name])  # Keras's own checks take five times as long


def blend(values: Arrays, name: str, other: np.ndarray, share: float) -> None:
    """Moves one of the `values` that `share` of the way to `other`."""
    values[name] -= other
    values[name] *= 1 - share
    values[name] += other


@contextmanager
def averaged(variables: State, average: Arrays, decay: float) -> Iterator[None]:
    """Brings the `average` up to date. Inside the block, it and the variables have swapped."""
    for name, variable in variables.items():
        blend(average, name, current := variable.value.numpy(), 1 - decay)
        variable.value.assign(average[name])
        average[name] = current
    yield
    for name, variable in variables.items():
        current, average[name] = average[name], variable.value.numpy()
        variable.value.assign(current)
