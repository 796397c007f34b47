"""Overlaps reading, encoding and computing. Arrow, NumPy and TensorFlow all release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 2
) -> Generator[Result]:
    """`map`, in order, that works at most `threads` items ahead of its consumer.

    `Executor.map` would read all the items into memory first.
    """
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_batches(
    function: Callable[[Any], Any], rows: np.ndarray, size: int, threads: int = 2
) -> Any:
    """`function(rows)`, `size` rows at a time. It gives an array, or a dict of them. With no
    `threads` it runs in the caller's."""
    parts = np.split(rows, range(size, len(rows), size))
    results = list(map_ahead(function, parts, threads) if threads else map(function, parts))
    if isinstance(results[0], dict):
        return {name: np.concatenate([one[name] for one in results]) for name in results[0]}
    return np.concatenate(results)
