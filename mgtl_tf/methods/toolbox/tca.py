"""Transfer component analysis (Pan et al., 2011), with a linear kernel on learnt features."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from mgtl_tf.bounds import Count, Positive
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.predictors import Projected

SAMPLE_ROWS = 2000


def transfer_components(
    source: np.ndarray, target: np.ndarray, count: int, mu: float
) -> np.ndarray:
    """The [features, count] map that minimises (MMD² + μ‖W‖²) / variance.

    With a linear kernel K = XXᵀ and the map XᵀW, TCA's problem over rows is this one over features.
    """
    points = np.concatenate([source, target]).astype(np.float64)
    gap, centred = source.mean(0) - target.mean(0), points - points.mean(0)
    values, axes = np.linalg.eigh(points.T @ points)
    basis = (axes * np.sqrt(values.clip(0)))[:, values > 1e-9 * values.max()]
    spread, distance = (centred @ basis).T @ (centred @ basis), np.outer(gap @ basis, gap @ basis)
    _, vectors = scipy.linalg.eigh(spread, distance + mu * np.eye(len(distance)))
    found = basis @ vectors[:, ::-1][:, :count]
    return np.pad(found, [(0, 0), (0, count - found.shape[1])])


class Tca(Method):
    """Trains the model, maps its shared features to a few components, and trains a head there.

    Args:
        components: how many.
        mu: μ. The smaller it is, the more the distance between the domains counts.
    """

    name = "tca"
    needs_target_labels = False

    def __init__(self, setup: Setup, components: Count = 16, mu: Positive = 1.0) -> None:
        super().__init__(setup)
        self.mu = mu
        self.predictor = self.projected = Projected(
            self.model, [components, 32], self.objective.outputs
        )

    def train(self, fit: Fit) -> None:
        fit(replace(supervised(self, f"{self.name}/features"), validated=self.model))
        source, target = (
            self.model.features(store.sample(SAMPLE_ROWS).ids).numpy()
            for store in (self.data.source, self.data.target)
        )
        mapping = transfer_components(source, target, self.projected.mapping.shape[1], self.mu)
        points = np.concatenate([source, target])
        self.projected.centre.assign(points.mean(0))
        self.projected.mapping.assign(
            np.float32(mapping / max((points @ mapping).std(0).max(), 1e-8))
        )

        def losses(rows: Rows) -> Logs:
            return {"loss": self.objective.loss(rows, self.predictor(rows.ids))}

        fit(supervised(self, self.name, losses=losses, layers=[self.projected.classifier]))
