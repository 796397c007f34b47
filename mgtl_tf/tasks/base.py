"""The seam between a task and the methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import keras
import numpy as np

from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.features.vocabulary import Sample
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.dataset import Data, Rules
from mgtl_tf.models.transfer import Networks, TransferModel


class Task(ABC):
    """Says how rows become ids, and builds networks for those ids."""

    name: str
    needs_every_column = False  # even one that is the same in every row
    encoder: Callable[[], keras.Layer] | None = None  # makes the user's own shared layers

    @abstractmethod
    def columns(self, inputs: Sequence[Drawn], rules: Rules) -> list[Column]:
        """The columns that may be features, from a sample of each input. The target's is first."""

    @abstractmethod
    def fit_preprocessor(
        self, columns: Sequence[Column], sample: Sample, rules: Rules
    ) -> Preprocessor:
        """An earlier run's fields are extended, so that their old ids stay valid."""

    @abstractmethod
    def networks(self, data: Data) -> Networks: ...

    def files(self) -> dict[str, str]:
        """Files that the task reads besides the inputs, by role."""
        return {}


def adapted(model: TransferModel, data: Data, is_learnt: np.ndarray | bool = True) -> TransferModel:
    """An untrained model, told what it can know of the data before training, and which ids
    it will learn."""
    model.adapt(counts=data.id_counts * is_learnt)
    model.heads.start_from(usual_outputs(data))
    return model


def usual_outputs(data: Data) -> list[np.ndarray]:
    return [data.objective.usual_outputs(domain) for domain in range(data.domains)]
