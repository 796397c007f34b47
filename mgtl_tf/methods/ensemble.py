"""The phase that trains an ensemble.

Each member has a tower for each fold of the validation rows, which trains on the other folds too.
So every validation row teaches, and still has an output from a tower that has never seen it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import DROPPED_WEIGHT, FOLDS, Rows
from mgtl_tf.methods.base import Batch, Logs, Method, Phase, for_each
from mgtl_tf.methods.learner import Learner
from mgtl_tf.methods.recipe import Schedule
from mgtl_tf.models.id_statistics import IdStatistics
from mgtl_tf.models.members import Pack
from mgtl_tf.models.optimizer import LazyAdam
from mgtl_tf.models.transfer import Member
from mgtl_tf.workers import ALONE, Workers

SAMPLED_ROWS = 20_000
DECAY_STEPS = 100  # in an epoch, above which `Member.weight_decay` shrinks
PATIENCE_SHARE = 0.6  # of the recipe's, with a source: a mean of towers validates more smoothly
VALIDATED_ROWS = 200_000  # about the most source rows between two validations
PATIENT_ROWS = 600_000  # source rows with no gain, after which a young member may stop
FEWEST_STEPS = 400  # on a small source, the loss may stall for a while before crosses are learnt


def ensemble_phase(
    method: Method, name: str, source: bool = True, keep_rate: float | None = None
) -> Phase:
    """On the target, and on the `source`. With a `keep_rate`, on its kept rows alone."""
    assert method.ensemble
    data, members, selects = method.data, method.ensemble.members, keep_rate is not None
    schedule = method.recipe.schedule(data, source)
    settings = [method.networks.members[key] for key in members]
    learners = [
        _learner(method, pack, member, schedule.epoch)
        for member, pack in zip(settings, members.values(), strict=True)
    ]

    is_training = tf.Variable([True] * len(members), trainable=False)

    def step(member: Member, learner: Learner, batch: Batch) -> tf.Tensor:
        if selects:
            batch = batch._replace(source=batch.source.kept())
        rows = _mixed(batch, member.source_weight if source else 1)
        with tf.GradientTape() as tape:
            loss = _loss(method, learner.layers[0], rows)
        learner.minimize(tape, loss)
        return loss / FOLDS

    def episode(batches: Batch) -> Logs:
        kept = batches.source.weight != DROPPED_WEIGHT
        # A member that has stopped takes 0 steps: no new trace, and no update under a `tf.cond`.
        steps = tf.unstack(tf.where(is_training, kept.shape[0], 0))
        losses = [
            for_each(partial(step, member, learner), batches, steps=own)
            for member, learner, own in zip(settings, learners, steps, strict=True)
        ]
        return {"loss": tf.concat(losses, 0), "source_rows": tf.math.count_nonzero(kept, 1)}

    def fed() -> Data:
        own = method.selected() if selects else data
        _adapt(list(members.values()), data, map(Rows.kept, own.source.scan() if source else ()))
        return replace(own, target=data.with_validation or data.target)

    if source:
        schedule = for_source(schedule)
    if keep_rate is not None:
        schedule = method.recipe.for_selection(schedule, keep_rate)
    phase = Phase(name, episode, schedule, learners, validates=True, data=fed)
    return replace(phase, is_training=is_training)


def for_source(schedule: Schedule) -> Schedule:
    """The recipe validates and waits by epochs. On millions of rows, a member may be at its best
    within a small part of one."""
    rows = schedule.source_batch * schedule.episode_length
    every = min(schedule.validate_every, math.ceil(VALIDATED_ROWS / rows))
    return replace(
        schedule,
        validate_every=every,
        patience=math.ceil(PATIENCE_SHARE * schedule.patience * schedule.validate_every / every),
        first_patience=max(math.ceil(PATIENT_ROWS / (every * rows)), 3),
        fewest_steps=FEWEST_STEPS,
    )


def _learner(method: Method, pack: Pack, member: Member, epoch: float) -> Learner:
    optimizer = method.recipe.make_optimizer(member.rate_factor)
    if member.weight_decay and isinstance(optimizer, LazyAdam):
        decay = member.weight_decay * min(1, DECAY_STEPS / epoch)
        optimizer.weight_decay = (optimizer.weight_decay or 0) + decay
        # A head's bias holds the base rate, which decay would pull towards a half.
        optimizer.exclude_from_weight_decay([one for one in pack.weights if one.ndim < 2])
    return Learner(optimizer, [pack])


def _loss(method: Method, pack: Pack, rows: Rows) -> tf.Tensor:
    """The sum of its towers' losses."""
    outputs = pack(rows.ids, domain=rows.out_of_folds().domain, training=True)
    outputs = tf.reshape(outputs, [-1, outputs.shape[-1]])
    return FOLDS * method.objective.loss(rows.for_each_fold(), outputs) + sum(pack.losses)


def _mixed(batch: Batch, source_weight: float) -> Rows:
    """A side counts for less by bringing fewer rows. Lower weights would not do: Adam takes steps
    of full size for an id that only that side has."""

    def first(rows: Rows, share: float) -> Rows:
        if share >= 1:
            return rows
        count = tf.cast(tf.math.ceil(share * tf.cast(tf.size(rows.label), tf.float32)), tf.int32)
        return Rows(*(part[:count] for part in rows))

    return Rows.join([first(batch.source, source_weight), first(batch.target, 1 / source_weight)])


def _adapt(packs: list[Pack], data: Data, source: Iterable[Rows]) -> None:
    """Tells each tower how often each id occurs in its rows, and with what labels."""
    layer = next((pack.statistics for pack in packs if pack.statistics), None)
    sums_of = _summing(layer, data) if layer else lambda rows: np.zeros(1, np.float32)

    def totals(parts: Iterable[Rows], workers: Workers = ALONE) -> tuple[np.ndarray, np.ndarray]:
        counts, sums = np.zeros_like(data.id_counts), sums_of(data.validation.take(slice(0)))
        for rows in parts:
            counts += np.bincount(rows.ids.ravel(), minlength=len(counts))
            sums += sums_of(rows)
        return workers.total(counts), np.sum(workers.gather(sums), 0)

    counts, sums = map(
        np.add,
        totals(source, data.source.workers),
        totals(data.target.scan(), data.target.workers),
        strict=True,
    )
    folds = np.full(len(data.validation.ids), -1) if data.folds is None else data.folds
    held = [totals([data.validation.take(folds == fold)]) for fold in range(FOLDS)]
    is_seen = data.id_counts > 0  # the id for all unseen values must not look like a common one
    for pack in packs:
        pack.embeddings.set_counts(counts + sum(own for own, _ in held) * is_seen)
        if pack.statistics:
            by_fold = np.stack([own for _, own in held], 2)
            by_fold *= pack.statistics.covering(is_seen)[:, None, None, None]
            pack.statistics.sums.assign((sums + by_fold.sum(2))[:, :, None] - by_fold)


def _summing(layer: IdStatistics, data: Data) -> Callable[[Rows], np.ndarray]:
    signals = data.objective.signals
    sample = Rows.join([one.sample_of_all(SAMPLED_ROWS) for one in (data.source, data.target)])
    values, weights = signals(sample), np.eye(data.domains)[sample.domain].T * sample.weight
    means = weights @ values / weights.sum(1, keepdims=True).clip(1e-12)
    centred = values - means[sample.domain]
    spread = np.sqrt(np.average(centred**2, 0, sample.weight)).clip(0.05)
    usual_weight = sample.weight[sample.weight > 0].mean()
    return lambda rows: layer.sums_of(
        rows.ids, (signals(rows) - means[rows.domain]) / spread, rows.weight / usual_weight
    )
