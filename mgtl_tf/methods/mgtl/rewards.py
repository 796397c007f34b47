"""The selector's rewards and the discriminator's objective. Equation numbers are the paper's."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.models.transfer import TransferModel, mean_log_loss


def mean_where(values: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """0 when nothing is chosen."""
    mask = tf.cast(chosen, values.dtype)
    return tf.math.divide_no_nan(tf.reduce_sum(values * mask), tf.reduce_sum(mask))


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


def combined(immediate: tf.Tensor, later: tf.Tensor, immediate_weight: float) -> tf.Tensor:
    """Eq. 12."""
    return immediate_weight * immediate + (1 - immediate_weight) * later


def agreement(label: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """(y − ȳ)(q − q̄), where q is the target's logit for a source row, over what that would
    average if the labels followed q.

    So a group of rows averages 1 if it follows the target's rule, 0 if its labels are noise, and
    −1 if it follows the opposite rule, however rare the positives are. It is not centred.
    """
    direction, probability = standardised(logits), tf.sigmoid(logits)
    rate = tf.reduce_mean(probability)
    expected = tf.reduce_mean(probability * direction) * tf.math.rsqrt(rate * (1 - rate) + 1e-8)
    return standardised(label) * direction / tf.maximum(expected, 0.03)


def standardised(values: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(values, [0])
    return (values - mean) * tf.math.rsqrt(variance + 1e-8)


def auc(label: tf.Tensor, score: tf.Tensor) -> tf.Tensor:
    """Exact, with ties counting half; 0 if a class is absent."""
    order = tf.argsort(score)
    score, label = tf.gather(score, order), tf.gather(label, order)
    negatives = tf.concat([[0.0], tf.cumsum(1 - label)], 0)
    below, through = (
        tf.gather(negatives, tf.searchsorted(score, score, side)) for side in ("left", "right")
    )
    wins = tf.reduce_sum(label * (below + through) / 2)
    return tf.math.divide_no_nan(wins, tf.reduce_sum(label) * negatives[-1])


# Eq. 9's L′. Lower is better, so accuracy and AUC count what is missing from 1.
VALIDATION_LOSSES: dict[str, Callable[[Rows, tf.Tensor], tf.Tensor]] = {
    "logloss": mean_log_loss,
    "accuracy": lambda rows, z: tf.reduce_mean(tf.abs(tf.cast(z > 0, tf.float32) - rows.label)),
    "auc": lambda rows, z: 1 - auc(rows.label, z),
}


def validation_loss(
    model: TransferModel, validation: Rows, count: int, metric: str = "logloss"
) -> Callable[[], tf.Tensor]:
    """Grades the model as it stands, always on the same `count` validation rows."""
    rows = validation.take(np.random.default_rng(0).permutation(len(validation.ids))[:count])
    return lambda: VALIDATION_LOSSES[metric](rows, model.predict(tf.constant(rows.ids)))
