"""Kernel mean matching (Huang et al., 2006), in bounded memory."""

from typing import Annotated

import numpy as np
import tensorflow as tf
from pydantic import Field
from scipy.optimize import brentq
from scipy.sparse.linalg import eigsh

from mgtl_tf.bounds import Count, Rate
from mgtl_tf.methods.base import Fit, Setup
from mgtl_tf.methods.supervised import first_look
from mgtl_tf.methods.toolbox.distances import squared_distances
from mgtl_tf.methods.toolbox.weighting import Weighting


def match_means(
    kernel: np.ndarray, closeness: np.ndarray, bound: float, tolerance: float, steps: int = 1000
) -> np.ndarray:
    """Minimises ½ βᵀKβ − κᵀβ over 0 ≤ β ≤ B, |mean β − 1| ≤ δ, by accelerated projected descent.

    `closeness` is κ: each source row's mean kernel with the target, times the source's size.
    """

    def project(beta: np.ndarray) -> np.ndarray:
        mean = beta.clip(0, bound).mean()
        if abs(mean - 1) <= tolerance:
            return beta.clip(0, bound)
        goal = 1 + np.copysign(tolerance, mean - 1)
        shift = brentq(
            lambda s: (beta - s).clip(0, bound).mean() - goal, beta.min() - bound, beta.max()
        )
        return (beta - shift).clip(0, bound)

    beta = ahead = np.ones(len(kernel))
    rate = 1 / eigsh(kernel, 1, v0=beta, return_eigenvectors=False)[0]
    for step in range(steps):
        beta, before = project(ahead - rate * (kernel @ ahead - closeness)), beta
        ahead = beta + step / (step + 3) * (beta - before)
    return beta


class Kmm(Weighting):
    """Solves for a sample of source rows, in the features of a briefly trained model. Any other
    row takes the kernel-weighted mean of their weights.

    Args:
        bound: B, the greatest weight.
        tolerance: δ, by which the sample's mean weight may differ from 1.
        anchors: how many rows the sample has.
    """

    name = "kmm"

    def __init__(
        self,
        setup: Setup,
        bound: Annotated[float, Field(ge=1)] = 10.0,
        tolerance: Rate = 0.05,
        anchors: Count = 1000,
    ) -> None:
        super().__init__(setup)
        self.bound, self.tolerance = bound, tolerance
        self.view = self.track("view", self.networks.model())
        shape = min(anchors, len(self.data.source)), self.view.backbone.width
        self.anchors = self.variable("anchors", tf.zeros(shape))
        self.betas = self.variable("betas", tf.ones(shape[0]))
        self.scale = self.variable("scale", 1.0)

    def learn_weights(self, fit: Fit) -> None:
        fit(first_look(self, self.view))
        source, target = (
            self.view.features(store.sample(self.betas.shape[0]).ids)
            for store in (self.data.source, self.data.target)
        )
        distances = squared_distances(source, source).numpy().astype(np.float64)
        scale = np.median(distances) + 1e-8
        closeness = np.exp(-squared_distances(source, target).numpy() / scale).mean(1) * len(source)
        betas = match_means(np.exp(-distances / scale), closeness, self.bound, self.tolerance)
        self.anchors.assign(source)
        self.betas.assign(np.float32(betas))
        self.scale.assign(np.float32(scale / 10))  # narrower, or every weight would blur to 1

    def weight(self, ids: tf.Tensor) -> tf.Tensor:
        distances = squared_distances(self.view.features(ids), self.anchors.value)
        return tf.linalg.matvec(tf.nn.softmax(-distances / self.scale), self.betas)
