"""TaskTrAdaBoost (Yao and Doretto, 2010)."""

import gin
import numpy as np
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

from mgtl_tf.bounds import Count
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.supervised import first_look

SAMPLE_ROWS = 10_000  # per domain


def balanced(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Labels as ±1, and starting weights that give the two classes half each."""
    sign = 2 * rows.label - 1
    totals = np.array([rows.weight[sign == side].sum() for side in (-1, 1)])
    return sign, rows.weight / totals[rows.label.astype(int)] / 2


def boost(margins: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """AdaBoost's step for a classifier with these margins y·h(x): its say, and the new weights."""
    error = np.clip(weights @ (1 - margins) / 2, 1e-4, 1 - 1e-4)
    say = np.log((1 - error) / error) / 2
    weights = weights * np.exp(-say * margins)
    return say, weights / weights.sum()


@gin.configurable
class TaskTrAdaBoost(Method):
    """AdaBoost on each source makes candidates; AdaBoost on the target then picks among them.

    A candidate is a linear classifier on the features of a briefly trained model. It votes
    tanh(logit) in place of its sign, or the ensemble would give only a few distinct scores.
    """

    name = "task_tradaboost"

    def __init__(self, setup: Setup, rounds: Count = 10) -> None:
        super().__init__(setup)
        self.rounds, count = rounds, rounds * (self.data.domains - 1)
        self.planes = tf.Variable(tf.zeros([self.model.encoder.width + 1, count]), trainable=False)
        self.says = tf.Variable(tf.zeros(count), trainable=False)

    def votes(self, features: tf.Tensor) -> tf.Tensor:
        return tf.tanh(tf.matmul(features, self.planes[:-1]) + self.planes[-1])

    def predict(self, ids: tf.Tensor) -> tf.Tensor:
        return 2 * tf.linalg.matvec(self.votes(self.model.features(ids)), self.says)

    def train(self, fit: Fit) -> None:
        fit(first_look(self, self.model))
        sample = self.data.source.sample(SAMPLE_ROWS * (self.data.domains - 1))
        sources = [sample.take(sample.domain == d) for d in range(1, self.data.domains)]
        self.planes.assign(np.concatenate([self._candidates(rows) for rows in sources], 1))
        target = self.data.target.sample(SAMPLE_ROWS)
        sign, weights = balanced(target)
        margins = sign[:, None] * self.votes(self.model.features(target.ids)).numpy()
        says = np.zeros(margins.shape[1], np.float32)
        for _ in range(self.rounds):
            best = np.argmax(np.where(says == 0, weights @ margins, -1))
            if says[best] or weights @ margins[:, best] <= 0:
                break  # no unused candidate beats chance
            says[best], weights = boost(margins[:, best], weights)
        self.says.assign(says)

    def _candidates(self, rows: Rows) -> np.ndarray:
        planes = np.zeros((self.planes.shape[0], self.rounds), np.float32)
        if len(np.unique(rows.label[rows.weight > 0])) == 2:
            features, (sign, weights) = self.model.features(rows.ids).numpy(), balanced(rows)
            for turn in range(self.rounds):
                line = LogisticRegression(solver="newton-cholesky")
                line.fit(features, sign, weights * len(sign))
                planes[:, turn] = np.r_[line.coef_[0], line.intercept_]
                _, weights = boost(sign * line.predict(features), weights)
        return planes
