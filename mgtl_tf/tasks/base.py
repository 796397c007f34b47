"""The seam between a task and the methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import keras

from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.features.vocabulary import Sample
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.dataset import Data, Rules
from mgtl_tf.models.transfer import Heads, Networks


class Task(ABC):
    """Says how rows become ids, and builds networks for those ids."""

    name: str
    needs_every_column = False  # even one that is the same in every row
    encoder: Callable[[], keras.Layer] | None  # the user's own shared layers

    @abstractmethod
    def columns(self, inputs: Sequence[Drawn], rules: Rules) -> list[Column]:
        """The columns that may be features, from a sample of each input. The target's is first."""

    @abstractmethod
    def fit_encoder(
        self, columns: Sequence[Column], sample: Sample, earlier: Encoder | None
    ) -> Encoder:
        """An `earlier` run's fields are extended, so that their old ids stay valid."""

    @abstractmethod
    def networks(self, data: Data) -> Networks: ...

    def files(self) -> dict[str, str]:
        """Files that the task reads besides the inputs, by role."""
        return {}


def heads(data: Data, widths: Sequence[int], common: bool) -> Heads:
    rates = [data.target.base_rate, *[data.source.base_rate] * len(data.source_names)]
    return Heads(widths, rates, common)
