"""The training that ends a method which only chooses rows: of an ensemble, or of its one model.

Each member has a tower for each fold of the validation rows, which trains on the other folds too.
So every validation row teaches, and still has an output from a tower that has never seen it.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch, Logs, Method, Phase, for_each
from mgtl_tf.methods.supervised import on_selected, supervised
from mgtl_tf.models.id_statistics import IdStatistics
from mgtl_tf.models.members import MemberTower

SAMPLED_ROWS = 20_000
FEWEST_STEPS = 400  # on a small source, the loss may stall for a while before crosses are learnt


def final_phase(
    method: Method, name: str, source: bool = True, keep_rate: float | None = None
) -> Phase:
    """On the target, and on the `source`. With a `keep_rate`, on its kept rows alone."""
    if method.ensemble is None:
        if keep_rate is None:
            return supervised(method, name, source=source)
        return on_selected(method, name, keep_rate)
    data, members, selects = method.data, method.ensemble.members, keep_rate is not None
    towers = [(fold, tower) for own in members.values() for fold, tower in enumerate(own)]
    scanned = data.source.scan() if source else iter(())
    if selects:
        scanned = (rows.take(method.keep(method.source_scores(rows))) for rows in scanned)
    _adapt(towers, data, scanned)
    settings = [method.networks.members[key] for key in members]
    learners = [
        method.learner(*own, rate_factor=member.rate_factor)
        for member, own in zip(settings, members.values(), strict=True)
    ]

    def step(batch: Batch) -> Logs:
        if selects:
            kept = method.keep(method.source_score(batch.source))
            batch = batch._replace(source=batch.source.where(kept))
        losses = []
        for member, learner in zip(settings, learners, strict=True):
            rows = _mixed(batch, member.source_weight if source else 1)
            with tf.GradientTape() as tape:
                own = [_loss(method, t, rows.without_fold(f)) for f, t in enumerate(learner.layers)]
                total = tf.add_n(own)
            learner.minimize(tape, total)
            losses += own
        return {"loss": tf.reduce_mean(losses), "source_rows": tf.size(batch.source.label)}

    schedule = replace(method.recipe.schedule(data, source), fewest_steps=FEWEST_STEPS * source)
    if keep_rate is not None:
        schedule = method.recipe.for_selection(schedule, keep_rate)
    phase = Phase(name, partial(for_each, step), schedule, learners, validates=True)
    return replace(phase, trains_ensemble=True)


def _loss(method: Method, tower: MemberTower, rows: Rows) -> tf.Tensor:
    outputs = tower(rows.ids, domain=rows.domain, training=True)
    return method.objective.loss(rows, outputs) + sum(tower.losses)


def _mixed(batch: Batch, source_weight: float) -> Rows:
    """A side counts for less by bringing fewer rows. Lower weights would not do: Adam takes steps
    of full size for an id that only that side has."""

    def first(rows: Rows, share: float) -> Rows:
        if share >= 1:
            return rows
        count = tf.cast(tf.math.ceil(share * tf.cast(tf.size(rows.label), tf.float32)), tf.int32)
        return Rows(*(part[:count] for part in rows))

    return Rows.join([first(batch.source, source_weight), first(batch.target, 1 / source_weight)])


def _adapt(towers: list[tuple[int, MemberTower]], data: Data, source: Iterable[Rows]) -> None:
    """Tells each tower how often each id occurs in its rows, and with what labels."""
    layer = next((tower.statistics for _, tower in towers if tower.statistics), None)
    sums_of = _summing(layer, data) if layer else lambda rows: np.zeros(1, np.float32)

    def totals(parts: Iterable[Rows]) -> tuple[np.ndarray, np.ndarray]:
        counts, sums = np.zeros_like(data.id_counts), sums_of(data.validation.take(slice(0)))
        for rows in parts:
            counts += np.bincount(rows.ids.ravel(), minlength=len(counts))
            sums += sums_of(rows)
        return counts, sums

    counts, sums = totals(source)
    counts, sums = data.source.workers.total(counts), np.sum(data.source.workers.gather(sums), 0)
    counts, sums = map(np.add, (counts, sums), totals(data.target.scan()), strict=True)
    for fold, tower in towers:
        taught = [] if data.folds is None else [data.validation.take(data.folds != fold)]
        more_counts, more_sums = totals(taught)
        # The id that stands for all unseen values must not come to look like a common one.
        tower.embeddings.set_counts(counts + more_counts * (data.id_counts > 0))
        if tower.statistics:
            is_seen = tower.statistics.covering(data.id_counts > 0)[:, None, None]
            tower.statistics.sums.assign(sums + more_sums * is_seen)


def _summing(layer: IdStatistics, data: Data) -> Callable[[Rows], np.ndarray]:
    signals = data.objective.signals
    sample = Rows.join([data.source.sample_of_all(SAMPLED_ROWS), data.target.sample(SAMPLED_ROWS)])
    values, weights = signals(sample), np.eye(data.domains)[sample.domain].T * sample.weight
    means = weights @ values / weights.sum(1, keepdims=True).clip(1e-12)
    centred = values - means[sample.domain]
    spread = np.sqrt(np.average(centred**2, 0, sample.weight)).clip(0.05)
    usual_weight = sample.weight[sample.weight > 0].mean()
    return lambda rows: layer.sums_of(
        rows.ids, (signals(rows) - means[rows.domain]) / spread, rows.weight / usual_weight
    )
