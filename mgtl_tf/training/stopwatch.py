"""Where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Each second counts for one stage: the innermost that is open."""

    def __init__(self) -> None:
        self._seconds, self._stage = defaultdict[str, float](float), "other"
        self._since = time.perf_counter()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer = self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def seconds(self) -> dict[str, float]:
        """By stage, so far."""
        self._switch(self._stage)
        return {name: round(seconds, 2) for name, seconds in self._seconds.items()}

    def _switch(self, name: str) -> str:
        now, before = time.perf_counter(), self._stage
        self._seconds[before] += now - self._since
        self._stage, self._since = name, now
        return before
