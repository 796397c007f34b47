"""Data selection by Bayesian optimisation (Ruder and Plank, 2017), with ids as the terms."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from mgtl_tf.bounds import Count, Probability
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.supervised import Restart, on_selected

SAMPLE_ROWS = 10_000


def row_features(ids: tf.Tensor, target_share: tf.Tensor) -> tf.Tensor:
    """Five similarities of a row's term distribution p to the target's t, and four diversities."""
    ids = tf.sort(ids, 1)
    repeats = tf.searchsorted(ids, ids, "right") - tf.searchsorted(ids, ids, "left")
    repeats, used = tf.cast(repeats, tf.float32), tf.cast(ids > 0, tf.float32)
    length = tf.maximum(tf.reduce_sum(used, 1), 1)
    p, t = repeats / length[:, None], tf.gather(target_share, ids)

    def over_terms(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values * used / repeats, 1)

    elsewhere, middle = 1 - over_terms(t), (p + t) / 2  # the target's mass outside the row
    inside = over_terms(tf.math.xlogy(p, p / middle) + tf.math.xlogy(t, t / middle))
    simpson, types, target_norm = over_terms(p * p), over_terms(1.0), tf.reduce_sum(target_share**2)
    features = {
        "jensen_shannon": (inside + elsewhere * np.log(2)) / 2,
        "bhattacharyya": over_terms(tf.sqrt(p * t)),
        "cosine": over_terms(p * t) * tf.math.rsqrt(simpson * target_norm + 1e-12),
        "squared_euclidean": simpson - 2 * over_terms(p * t) + target_norm,
        "variational": over_terms(tf.abs(p - t)) + elsewhere,
        "types": types,
        "type_token_ratio": types / length,
        "entropy": -over_terms(p * tf.math.log(p)),
        "simpson": simpson,
    }
    return tf.stack(list(features.values()), 1)


class RuderPlank(Method):
    """Keeps the rows that score highest on a weighted sum of their features.

    Args:
        keep_rate: the share to keep.
        trials: how many sets of weights to try. Each trains a fresh model for an epoch, and the
            best then gets the recipe's full budget.
    """

    name = "ruder_plank"
    threshold = 0.5

    def __init__(self, setup: Setup, keep_rate: Probability = 0.5, trials: Count = 10) -> None:
        super().__init__(setup)
        self.keep_rate, self.trials = keep_rate, trials
        counts = np.r_[0, self.data.target.id_counts[1:]]
        self.target_share = self.variable("target_share", np.float32(counts / counts.sum()))
        self.sample = row_features(self.data.source.sample(SAMPLE_ROWS).ids, self.target_share)
        self.weights = self.variable("weights", tf.zeros(self.sample.shape[1]))
        self.cut, self.restart = self.variable("cut", 0.0), Restart(self)

    def source_score(self, rows: Rows) -> tf.Tensor:
        features = row_features(rows.ids, self.target_share)
        return tf.sigmoid(tf.linalg.matvec(features, self.weights) - self.cut)

    def train(self, fit: Fit) -> None:
        import optuna  # slow to import, and no other method needs it

        phase = on_selected(self, self.name, self.keep_rate)
        one_epoch = phase.limited_to(len(self.data.source) // phase.schedule.source_batch + 1)

        def start_with(weights: list[float]) -> None:
            spread = np.std(self.sample, 0)
            self.weights.assign(np.float32(weights / np.where(spread > 1e-5, spread, np.inf)))
            sums = tf.linalg.matvec(self.sample, self.weights)
            self.cut.assign(np.float32(np.quantile(sums, 1 - self.keep_rate)))
            self.restart()

        def objective(trial: optuna.Trial) -> float:
            start_with([trial.suggest_float(str(i), -1, 1) for i in range(self.sample.shape[1])])
            return fit(replace(one_epoch, name=f"{self.name}/trial_{trial.number}")).best.loss

        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=0)
            study = optuna.create_study(sampler=sampler)
            study.optimize(objective, self.trials)
        finally:
            optuna.logging.set_verbosity(verbosity)
        start_with(list(study.best_params.values()))
        fit(phase)
