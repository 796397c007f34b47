"""TaskTrAdaBoost (Yao and Doretto, 2010)."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from mgtl_tf.bounds import Count
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.supervised import first_look
from mgtl_tf.models.predictors import Boosted

SAMPLE_ROWS = 10_000  # per domain


def balanced(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Labels as ±1, and starting weights that give the two classes half each."""
    sign = 2 * rows.label - 1
    totals = np.array([rows.weight[sign == side].sum() for side in (-1, 1)])
    return sign, rows.weight / totals[rows.label.astype(int)] / 2


def boost(margins: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """AdaBoost's step for a classifier with these margins y·h(x): its vote's weight, and the
    rows' new weights."""
    error = np.clip(weights @ (1 - margins) / 2, 1e-4, 1 - 1e-4)
    vote_weight = np.log((1 - error) / error) / 2
    weights = weights * np.exp(-vote_weight * margins)
    return vote_weight, weights / weights.sum()


class TaskTrAdaBoost(Method):
    """AdaBoost on each source makes candidates; AdaBoost on the target then picks among them.

    A candidate is a linear classifier on the features of a briefly trained model.

    Args:
        rounds: of boosting, on each source and then on the target.
    """

    name = "task_tradaboost"
    needs_binary_labels = True

    def __init__(self, setup: Setup, rounds: Count = 10) -> None:
        super().__init__(setup)
        self.rounds = rounds
        self.predictor = self.boosted = Boosted(self.model, rounds * (self.data.domains - 1))

    def train(self, fit: Fit) -> None:
        fit(first_look(self, self.model))
        sample = self.data.source.sample(SAMPLE_ROWS * (self.data.domains - 1))
        sources = [sample.take(sample.domain == d) for d in range(1, self.data.domains)]
        self.boosted.planes.assign(np.concatenate([self._candidates(rows) for rows in sources], 1))
        target = self.data.target.sample(SAMPLE_ROWS)
        sign, weights = balanced(target)
        margins = sign[:, None] * self.boosted.votes(self.model.features(target.ids)).numpy()
        vote_weights = np.zeros(margins.shape[1], np.float32)
        for _ in range(self.rounds):
            best = np.argmax(np.where(vote_weights == 0, weights @ margins, -1))
            if vote_weights[best] or weights @ margins[:, best] <= 0:
                break  # no unused candidate beats chance
            vote_weights[best], weights = boost(margins[:, best], weights)
        self.boosted.vote_weights.assign(vote_weights[:, None])

    def _candidates(self, rows: Rows) -> np.ndarray:
        planes = np.zeros((self.boosted.planes.shape[0], self.rounds), np.float32)
        if len(np.unique(rows.label[rows.weight > 0])) == 2:
            features, (sign, weights) = self.model.features(rows.ids).numpy(), balanced(rows)
            for turn in range(self.rounds):
                line = LogisticRegression(solver="newton-cholesky")
                line.fit(features, sign, weights * len(sign))
                planes[:, turn] = np.r_[line.coef_[0], line.intercept_]
                _, weights = boost(sign * line.predict(features), weights)
        return planes
