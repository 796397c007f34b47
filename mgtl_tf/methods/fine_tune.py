"""Trains on the source, then on the target."""

from collections.abc import Sequence

import gin

from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.source_only import source_as_target
from mgtl_tf.methods.supervised import supervised, tuning


@gin.configurable
class FineTune(Method):
    """`frozen` names what the second stage leaves alone: "embeddings", "encoder" or both."""

    name = "fine_tune"

    def __init__(self, setup: Setup, frozen: Sequence[str] = ()) -> None:
        super().__init__(setup)
        parts = {"embeddings": self.model.embeddings, "encoder": self.model.encoder}
        if not set(frozen) <= parts.keys():
            raise UserError(f"FineTune.frozen is {frozen!r}; it may list only {list(parts)}.")
        self.tuned = [self.model.heads, *(parts[name] for name in parts if name not in frozen)]

    def train(self, fit: Fit) -> None:
        fit(supervised(self, f"{self.name}/source", target=False, rows=source_as_target))
        fit(tuning(self, f"{self.name}/target", self.tuned))
