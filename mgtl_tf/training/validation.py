"""Scores rows with a method's models, and grades them on the validation rows."""

from collections.abc import Callable
from functools import cache

import numpy as np
import tensorflow as tf

from mgtl_tf.methods.base import Method, Score
from mgtl_tf.objectives.calibration import Calibration
from mgtl_tf.runtime import lightly_optimised
from mgtl_tf.threads import in_batches
from mgtl_tf.workers import Workers

SCORING_BATCH = 2048


class Validator:
    def __init__(self, method: Method, workers: Workers) -> None:
        self.method, self.workers, self.rows = method, workers, method.data.validation
        self.compiled = cache(self._compile)

    def out_of_fold(self) -> np.ndarray:
        """The ensemble's outputs [rows, members, outputs], each from the tower that has not trained
        on the row. In a refit there is none such."""
        folds, ensemble = self.method.data.folds, self.method.ensemble
        assert ensemble
        outputs = self.compiled(ensemble.by_tower)(self.rows.ids)
        return outputs.mean(2) if folds is None else outputs[np.arange(len(folds)), :, folds]

    def calibration(self, outputs: np.ndarray) -> Calibration:
        objective = self.method.objective
        if not self.method.recipe.calibrate:
            return Calibration.none(objective.outputs)
        return Calibration.fit(objective, self.rows, outputs)

    def grade(self, outputs: np.ndarray) -> tuple[float, float]:
        """The loss and the score, once calibrated."""
        objective, outputs = self.method.objective, self.calibration(outputs).apply(outputs)
        metrics = objective.loss_metric, objective.score_metric
        loss, score = (objective.estimate(metric, self.rows, outputs).value for metric in metrics)
        # Machines may round differently, and all have to stop at the same step.
        return tuple(self.workers.from_chief((loss, score)))

    def _compile(self, score: Score) -> Callable[[np.ndarray], np.ndarray]:
        """`score` for any number of rows, traced once."""
        spec = tf.TensorSpec([None, self.rows.ids.shape[1]], tf.int32)
        compiled = tf.function(lambda ids: score(ids), input_signature=[spec], autograph=False)
        traced = compiled.get_concrete_function()
        run = lightly_optimised()(lambda part: traced(tf.constant(part)))
        return lambda ids: in_batches(run, ids, SCORING_BATCH)
