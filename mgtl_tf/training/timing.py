"""How long a phase's step takes, apart from reading its rows."""

import time
from typing import NamedTuple

import numpy as np

from mgtl_tf.methods.base import Method, Phase
from mgtl_tf.models.fast.precision import in_bfloat16
from mgtl_tf.training.batches import episode_batches
from mgtl_tf.training.distribution import Distribution, Values


class Timing(NamedTuple):
    step_seconds: float  # the median over episodes
    rows_per_second: float  # source rows scanned plus target rows
    first_logs: Values


def time_steps(method: Method, phase: Phase, seconds: float) -> Timing:
    """Trains for about `seconds`, after one episode that is not counted."""
    data, schedule, timings = method.data, phase.schedule, list[float]()
    batches = episode_batches(data, schedule, 0, 0)
    with in_bfloat16(method.layers):
        episode = Distribution().compile(phase.episode, batches)
    first_logs = episode(batches)
    while sum(timings) < seconds:
        batches = episode_batches(data, schedule, 0, (1 + len(timings)) * schedule.episode_length)
        started = time.perf_counter()
        episode(batches)
        timings.append(time.perf_counter() - started)
    step = float(np.median(timings)) / schedule.episode_length
    return Timing(step, (schedule.source_batch + schedule.target_batch) / step, first_logs)
