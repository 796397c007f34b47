"""The seam between a task and the methods."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.schema.sample import Sample
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.models.transfer import Heads, Networks


class Task(ABC):
    """Says how rows become ids, and builds networks for those ids."""

    name: str

    @abstractmethod
    def fit_encoder(self, sample: Sample, earlier: Encoder | None = None) -> Encoder:
        """An `earlier` run's encoder is extended so that each field's old ids stay valid."""

    @abstractmethod
    def networks(self, data: Data) -> Networks: ...

    def files(self) -> dict[str, str]:
        """Files that the task reads besides the inputs, by role."""
        return {}


def heads(data: Data, widths: Sequence[int], common: bool) -> Heads:
    rates = [data.target.base_rate, *[data.source.base_rate] * len(data.source_names)]
    return Heads(widths, rates, common)
