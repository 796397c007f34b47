"""The selector's rewards and the discriminator's objective. Equation numbers are the paper's."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import TARGET
from mgtl_tf.errors import UserError
from mgtl_tf.models.transfer import TransferModel

FOR_OBJECTIVES = {"auc": ["binary"], "accuracy": ["binary", "classes"]}  # of the delayed metrics


def mean_where(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The mean over rows by a mask or by weights, or 0 if those are all 0."""
    weight = tf.cast(weight, values.dtype)
    return tf.math.divide_no_nan(tf.reduce_sum(values * weight), tf.reduce_sum(weight))


def at(chosen: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The first `values` at the `chosen` places of a batch, and 0 elsewhere."""
    places = tf.where(chosen)
    return tf.scatter_nd(places, values[: tf.shape(places)[0]], chosen.shape)


def discriminator_loss(logits: tf.Tensor, domain: tf.Tensor) -> tf.Tensor:
    """Eq. 5, negated: −E_target log D − E_kept log(1 − D), with D = σ(f)."""
    return mean_where(tf.nn.softplus(-logits), domain == TARGET) + mean_where(
        tf.nn.softplus(logits), domain != TARGET
    )


def immediate(logits: tf.Tensor) -> tf.Tensor:
    """Eq. 7's reward: log(1 + exp f) = −log(1 − D), high for rows that look like the target."""
    return tf.nn.softplus(logits)


def delayed(losses: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    """Eq. 9: how far each batch's update lowered the validation loss, from the `losses` before
    each update and the one after the `last`."""
    return losses - tf.concat([losses[1:], [last]], 0)


def returns(rewards: tf.Tensor, discount: float) -> tf.Tensor:
    """Eq. 10: r'_b = r_b + γ r_{b+1} + γ² r_{b+2} + … to the episode's end."""
    ahead = np.arange(rewards.shape[0]) - np.arange(rewards.shape[0])[:, None]
    return tf.linalg.matvec(np.triu(discount ** np.abs(ahead)).astype(np.float32), rewards)


def policy_loss(log_probability: tf.Tensor, reward: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """Eq. 11, negated: its gradient is REINFORCE's, −mean(∇log π · R)."""
    return -mean_where(log_probability * tf.stop_gradient(reward), weight)


def combined(immediate: tf.Tensor, future: tf.Tensor, immediate_weight: float) -> tf.Tensor:
    """Eq. 12: λ · immediate + (1 − λ) · the batch's return."""
    return immediate_weight * immediate + (1 - immediate_weight) * future


def agreement(log_odds: tf.Tensor) -> tf.Tensor:
    """Our third reward: P(sound) − P(faulty), given the `log_odds` that a row is faulty.

    Those are the audit's log-likelihood ratio, summed over the rows that share this one's suspect
    values: do their labels follow the target's rule, or are they junk?
    """
    return tf.tanh(-log_odds / 2)


def standardised(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """With a mean of 0 and a variance of 1."""
    centred = values - mean_where(values, weight)
    return centred * tf.math.rsqrt(mean_where(tf.square(centred), weight) + 1e-8)


def auc(label: tf.Tensor, score: tf.Tensor) -> tf.Tensor:
    """In the graph, for a batch. Ties count half, and it is 0 if a class is absent."""
    order = tf.argsort(score)
    score, label = tf.gather(score, order), tf.gather(label, order)
    negatives = tf.concat([[0.0], tf.cumsum(1 - label)], 0)
    below, through = (
        tf.gather(negatives, tf.searchsorted(score, score, side)) for side in ("left", "right")
    )
    wins = tf.reduce_sum(label * (below + through) / 2)
    return tf.math.divide_no_nan(wins, tf.reduce_sum(label) * negatives[-1])


def validation_loss(
    model: TransferModel, data: Data, count: int, metric: str = "logloss"
) -> Callable[[], tf.Tensor]:
    """Eq. 9's L′ for the model as it stands, always on the same `count` validation rows. Lower is
    better, so accuracy and AUC count what is missing from 1."""
    objective, order = (
        data.objective,
        np.random.default_rng(0).permutation(len(data.validation.ids)),
    )
    rows = data.validation.take(order[:count])
    if objective.name not in FOR_OBJECTIVES.get(metric, [objective.name]):
        raise UserError(
            f"Game.delayed_metric cannot be {metric!r} with --objective={objective.name}."
        )

    def measure() -> tf.Tensor:
        outputs = model(tf.constant(rows.ids))
        if metric == "logloss":
            return objective.loss(rows, outputs)
        if metric == "auc":
            return 1 - auc(rows.label, outputs[:, 0])
        likeliest = outputs[:, 0] > 0 if objective.outputs == 1 else tf.argmax(outputs, 1)
        return mean_where(
            tf.cast(tf.cast(likeliest, tf.float32) != rows.label, tf.float32), rows.weight
        )

    return measure
