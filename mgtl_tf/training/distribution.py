"""Spreads training over devices and machines, through `tf.distribute`."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.bounds import Count
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Batch, Episode
from mgtl_tf.methods.recipe import Schedule
from mgtl_tf.runtime import lightly_optimised
from mgtl_tf.workers import ALONE, Workers

Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Distribution:
    """Each replica plays whole episodes on its part of every batch, and the optimizer averages
    their gradients. So no method needs to know of replicas."""

    strategy: tf.distribute.Strategy = field(default_factory=tf.distribute.get_strategy)
    workers: Workers = ALONE

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Variables made here are mirrored. A replica writes its own copy alone, whatever a
        layer asks for: nothing else is allowed inside a loop."""

        def unaggregated(create: Callable, **arguments: Any) -> tf.Variable:
            arguments["synchronization"] = tf.VariableSynchronization.AUTO
            return create(**arguments | {"aggregation": tf.VariableAggregation.NONE})

        if self.replicas == 1:
            yield
            return
        with self.strategy.scope(), tf.variable_creator_scope(unaggregated):
            yield

    def even(self, schedule: Schedule) -> Schedule:
        """With batches rounded up to a multiple of the number of replicas."""
        source, target = (
            size + -size % self.replicas for size in (schedule.source_batch, schedule.target_batch)
        )
        return replace(schedule, source_batch=source, target_batch=target)

    def compile(self, episode: Episode, like: Batch) -> Callable[[Batch], Values]:
        """Takes this worker's batches, and gives the logs of all replicas together."""
        local = self.replicas // self.workers.count

        def on_replicas(batches: Batch) -> tuple:
            def part(context: tf.distribute.experimental.ValueContext) -> Batch:
                index = context.replica_id_in_sync_group % local
                return tf.nest.map_structure(lambda t: tf.split(t, local, 1)[index], batches)

            if self.replicas == 1:
                return (episode(batches),)
            parts = self.strategy.experimental_distribute_values_from_function(part)
            run = self.strategy.run(tf.autograph.experimental.do_not_convert(episode), (parts,))
            return self.strategy.experimental_local_results(run)

        with lightly_optimised():
            traced = tf.function(on_replicas, autograph=False).get_concrete_function(like)

        @lightly_optimised()
        def run(batches: Batch) -> Values:
            own = traced(tf.nest.map_structure(tf.constant, batches))
            gathered = self.workers.gather(tf.nest.map_structure(np.asarray, own))
            logs = [one for worker in gathered for one in worker]
            return {name: _merge(name, [one[name] for one in logs]) for name in logs[0]}

        return run

    def first_copy(self, variable: keras.Variable) -> tf.Variable:
        return self.strategy.experimental_local_results(variable.value)[0]

    def synchronise(self, variables: Iterable[keras.Variable]) -> None:
        """Gives every replica the chief's values. Between phases a method may have written what
        it learnt from its own share of the source."""
        for variable in variables if self.replicas > 1 else ():
            variable.assign(self.workers.from_chief(variable.numpy()))


def _merge(name: str, parts: Sequence[np.ndarray]) -> np.ndarray:
    if parts[0].ndim == 2:
        return np.concatenate(parts, 1)
    return np.sum(parts, 0) if name == "source_rows" else np.mean(parts, 0)


@dataclass(frozen=True)
class Cluster:
    """What to train on.

    Args:
        devices: how many of this machine's GPUs, or if it has none, logical CPU devices. A
            TF_CONFIG that names several workers overrides it.
        workers: is always set from TF_CONFIG, so that a resume can refuse another number.
    """

    devices: Count = 1
    workers: Count = 1


def connect(cluster: Cluster) -> Distribution:
    """Call it before any TensorFlow op runs. With TF_CONFIG, it waits for the other workers."""
    workers = configured_workers()
    try:
        if workers.count > 1:
            return Distribution(_multi_worker(), workers)
        return Distribution(_mirrored(cluster.devices))
    except RuntimeError as error:
        raise UserError(
            "Several devices or workers must be set up before TensorFlow runs anything else, so "
            f"train first, or in a new process. ({error})"
        ) from None


def configured_workers() -> Workers:
    if not os.environ.get("TF_CONFIG"):
        return ALONE
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        tasks = [(job, n) for job in ("chief", "worker") for n in range(len(jobs.get(job, ())))]
        if others := sorted(jobs.keys() - {"chief", "worker"}):
            raise ValueError(f"it has the job {others[0]!r}; only 'chief' and 'worker' train here")
        if len(tasks) > 1 and (own := (resolver.task_type, resolver.task_id)) not in tasks:
            raise ValueError(f"its task, {own}, is not in its cluster")
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"Cannot use TF_CONFIG: {error}") from None
    return Workers(tasks.index(own), len(tasks)) if len(tasks) > 1 else ALONE


@cache
def _multi_worker() -> tf.distribute.Strategy:
    # TensorFlow takes SIGTERM over, as a notice of pre-emption, and then nothing stops on it.
    on_termination = signal.getsignal(signal.SIGTERM)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with suppress(ValueError):  # off the main thread
        signal.signal(signal.SIGTERM, on_termination)
    return strategy


@cache
def _mirrored(count: int) -> tf.distribute.Strategy:
    if count == 1:
        return tf.distribute.get_strategy()
    kind = "GPU" if tf.config.list_physical_devices("GPU") else "CPU"
    cpu = tf.config.list_physical_devices("CPU")[0]
    if kind == "CPU" and not tf.config.get_logical_device_configuration(cpu):
        parts = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, parts)
    if len(devices := tf.config.list_logical_devices(kind)) < count:
        raise UserError(f"Cluster.devices is {count}, but there are {len(devices)} {kind} devices.")
    return tf.distribute.MirroredStrategy([device.name for device in devices[:count]])
