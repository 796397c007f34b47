"""How long a phase's step takes, apart from reading its rows."""

import time
from typing import NamedTuple

import numpy as np

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.methods.base import Phase
from mgtl_tf.training.batches import episode_batches
from mgtl_tf.training.distribution import Distribution, Values


class Timing(NamedTuple):
    step_seconds: float  # the median over episodes
    rows_per_second: float  # source rows scanned plus target rows
    first_logs: Values


def time_steps(phase: Phase, data: Data, seconds: float) -> Timing:
    """Trains for about `seconds`, after one episode that is not counted."""
    schedule, batches = phase.schedule, episode_batches(data, phase.schedule, 0, 0)
    episode, timings = Distribution().compile(phase.episode, batches), list[float]()
    first_logs = episode(batches)
    while sum(timings) < seconds:
        batches = episode_batches(data, schedule, 0, (1 + len(timings)) * schedule.episode_length)
        started = time.perf_counter()
        episode(batches)
        timings.append(time.perf_counter() - started)
    step = float(np.median(timings)) / schedule.episode_length
    return Timing(step, (schedule.source_batch + schedule.target_batch) / step, first_logs)
