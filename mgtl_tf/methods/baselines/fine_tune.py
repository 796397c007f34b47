"""Fine-tuning: a method in two phases."""

from collections.abc import Sequence
from typing import Literal

from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.final import train_delivered
from mgtl_tf.methods.supervised import source_as_target, supervised, tuning


class FineTune(Method):
    """Trains on the source, then on the target.

    Args:
        frozen: what the second stage leaves alone: 'embeddings', 'encoder' or both.
    """

    name = "fine_tune"

    def __init__(
        self, setup: Setup, frozen: Sequence[Literal["embeddings", "encoder"]] = ()
    ) -> None:
        self.only_chooses_rows = bool(setup.networks.tuning) and not frozen
        super().__init__(setup)
        parts = {"embeddings": self.model.embeddings, "encoder": self.model.backbone}
        self.tuned = [self.model.heads, *(parts[name] for name in parts if name not in frozen)]

    def train(self, fit: Fit) -> None:
        if self.cross_encoder:  # which always trains in these two stages
            train_delivered(self, fit, self.name)
            return
        fit(supervised(self, f"{self.name}/source", target=False, rows=source_as_target))
        fit(tuning(self, f"{self.name}/target", self.tuned))
