"""Which rows a worker trains on at each step."""

from collections.abc import Generator

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.disk import Store
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch
from mgtl_tf.methods.recipe import Schedule
from mgtl_tf.threads import map_ahead
from mgtl_tf.workers import ALONE, Workers


def episode_batches(
    data: Data, schedule: Schedule, seed: int, step: int, workers: Workers = ALONE
) -> Batch:
    """This worker's part of the batches from `step` on. It depends on the arguments alone."""

    def stacked(store: Store, size: int) -> Rows:
        size //= store.workers.count
        shape = schedule.episode_length, size
        rows = store.read(seed, step * size, shape[0] * size)
        # Every worker has the whole of a small target.
        own = workers.own if store.workers.count == 1 else slice(None)
        return Rows(*(part.reshape(shape + part.shape[1:])[:, own] for part in rows))

    return Batch(
        stacked(data.source, schedule.source_batch), stacked(data.target, schedule.target_batch)
    )


def episodes(
    data: Data, schedule: Schedule, seed: int, step: int, workers: Workers = ALONE
) -> Generator[Batch]:
    """Each episode from `step` to the schedule's end, read while the one before it trains."""
    steps = range(step, schedule.steps, schedule.episode_length)
    return map_ahead(lambda at: episode_batches(data, schedule, seed, at, workers), steps, 1)
