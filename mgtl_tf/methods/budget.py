"""Fine-tunes a cross-encoder: once through the source rows that it can afford, then on the target.

The method's cheap networks have chosen which rows may be among those.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import CosineDecay
from scipy.special import logit

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.disk import Store
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch, Fit, Logs, Method, Phase, for_each
from mgtl_tf.methods.learner import Learner
from mgtl_tf.methods.recipe import Schedule

EPISODE_LENGTH = 4  # steps are slow, and progress and checkpoints come between episodes
WARM_UP_SHARE = 0.1


def fine_tune(method: Method, fit: Fit, name: str, source: bool, keep_rate: float | None) -> None:
    """With a `keep_rate` the source rows are drawn from the kept ones, and otherwise from all."""
    data, tuning = method.data, method.networks.tuning
    assert tuning
    kept = round(len(data.source) * (1 if keep_rate is None else max(keep_rate, 0.05)))
    if rows := source * min(tuning.budget, kept):

        def with_drawn_rows() -> Data:
            return replace(data, source=drawn(method, rows, selects=keep_rate is not None))

        fit(_phase(method, f"{name}/source", rows / tuning.batch, with_drawn_rows, True))
    labelled = data.target.beside("labelled", (r.take(r.weight > 0) for r in data.target.scan()))
    # After the source it has less to learn, and would learn a small target by heart.
    fewest = tuning.fewest_steps / (2 if rows else 1)
    steps = max(tuning.epochs * len(labelled) / tuning.batch, fewest)
    name = f"{name}/target" if source else name
    fit(_phase(method, name, steps, lambda: replace(data, target=labelled), False))


def drawn(method: Method, count: int, selects: bool) -> Store:
    """Up to `count` distinct source rows, in one pass. If the method `selects`, they are kept ones,
    each drawn by the odds of its score: the top scores alone are one corner of the data."""
    source, rng = method.data.source, np.random.default_rng(0)
    best, keys = source.sample(0), np.zeros(0)
    for rows in source.scan():
        own = rng.gumbel(size=len(rows.ids))
        if selects:
            scores = method.source_scores(rows)
            # Dropped rows come last, so that one remains even if all are dropped.
            own += np.where(method.keep(scores), logit(scores.clip(1e-6, 1 - 1e-6)), -1e6)
        best, keys = Rows.join([best, rows]), np.r_[keys, own]
        top = np.argsort(-keys, kind="stable")[: math.ceil(count / source.workers.count)]
        best, keys = best.take(top), keys[top]
    return source.beside("drawn", [best.take(slice(max(np.sum(keys > -1e5), 1)))])


def _phase(
    method: Method, name: str, steps: float, data: Callable[[], Data], on_source: bool
) -> Phase:
    model, tuning = method.cross_encoder, method.networks.tuning
    assert model and tuning
    steps = math.ceil(min(steps, method.recipe.max_steps or steps))
    episodes, warm_up = math.ceil(steps / EPISODE_LENGTH), math.ceil(WARM_UP_SHARE * steps)
    rate = CosineDecay(
        0.0,
        max(steps - warm_up, 1),
        warmup_target=float(tuning.learning_rate),
        warmup_steps=warm_up,
    )
    learner = Learner(replace(method.recipe, learning_rate=rate).make_optimizer(), [model])

    def step(batch: Batch) -> Logs:
        rows = batch.source if on_source else batch.target
        with tf.GradientTape() as tape:
            loss = method.objective.loss(rows, model(rows.ids, domain=rows.domain, training=True))
        learner.minimize(tape, loss)
        return {"loss": loss, "source_rows": tf.size(batch.source.label)}

    schedule = Schedule(
        source_batch=tuning.batch * on_source,
        target_batch=tuning.batch * (not on_source),
        episode_length=min(EPISODE_LENGTH, steps),
        episodes=episodes,
    )
    # The rate falls to 0, so the last weights are the ones to keep, and nothing validates.
    return Phase(name, partial(for_each, step), schedule, [learner], data=data)
