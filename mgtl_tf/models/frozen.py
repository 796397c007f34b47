"""Lets an export hold the results of what depends on the weights alone."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import tensorflow as tf

Results = dict[Hashable, tf.Variable]
_results: ContextVar[Results | None] = ContextVar("results", default=None)


@contextmanager
def frozen(results: Results) -> Iterator[None]:
    """For networks whose weights are final. An eager call fills `results`, and a traced one then
    reads them."""
    token = _results.set(results)
    try:
        yield
    finally:
        _results.reset(token)


def is_frozen() -> bool:
    return _results.get() is not None


def precomputed(key: Hashable, compute: Callable[[], tf.Tensor]) -> tf.Tensor:
    """`compute()`: at every call while training, and once for each `key` when frozen."""
    if (results := _results.get()) is None:
        return compute()
    if key not in results:
        results[key] = tf.Variable(compute(), trainable=False)
    return results[key]
