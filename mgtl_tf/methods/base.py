"""The seam between a method and the loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import keras
import tensorflow as tf

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.recipe import Recipe, Schedule
from mgtl_tf.models.optimizer import Adam
from mgtl_tf.models.transfer import Networks, TransferModel

Logs = dict[str, tf.Tensor]
Score = Callable[[tf.Tensor], tf.Tensor]  # ids [rows, slots] → one number per row


class Batch(NamedTuple):
    source: Rows
    target: Rows


class Episode(Protocol):
    def __call__(self, batches: Batch, /) -> Logs:
        """Trains on batches stacked along a first axis, and logs values stacked the same way.

        `source_rows` counts the source rows that the model trained on. A log with one value
        per row becomes a histogram.
        """


@dataclass(frozen=True)
class Phase:
    """A stretch of training. The loop compiles `episode`, feeds it and checkpoints it."""

    name: str
    episode: Episode
    schedule: Schedule
    optimizers: Sequence[Adam]  # their weights are what the phase trains
    validates: bool = False
    stops_early: bool = True  # if it validates; it then ends on its best averaged weights
    may_keep_start: bool = False  # whether the weights it starts from may be that best
    predictor: Score | None = None  # what is validated, if not the method's own

    def lasting(self, steps: int) -> "Phase":
        """At most `steps`, in whole episodes."""
        episodes = min(math.ceil(steps / self.schedule.episode_length), self.schedule.episodes)
        return replace(self, schedule=replace(self.schedule, episodes=episodes))


class Point(NamedTuple):
    """One validation. Seconds and source rows count from the start of the phase."""

    step: int
    seconds: float
    source_rows: float
    logloss: float
    auc: float
    keep_rate: float


@dataclass
class Outcome:
    """How a phase went."""

    name: str
    steps: int = 0
    seconds: float = 0.0
    rows: float = 0.0  # source rows scanned plus target rows
    source_rows: float = 0.0  # trained on
    curve: list[Point] = field(default_factory=list)

    @property
    def best(self) -> Point:
        return min(self.curve, key=lambda point: point.logloss)


Fit = Callable[[Phase], Outcome]


class Setup(NamedTuple):
    networks: Networks
    data: Data
    recipe: Recipe


class Method(ABC):
    """Builds its variables in `__init__`, and trains them in `train` by handing phases to `fit`.

    A resume calls `train` again: finished phases return their recorded outcome at once, and the
    variables are restored on reaching the unfinished one. So between phases `train` may write
    variables, but must base its decisions on outcomes alone.
    """

    name: str
    needs_target_labels = True
    threshold = 0.0  # a source row is kept if its score is above this
    bound: float | None = None  # if rows are weighted: the weight of a row whose score is 1

    def __init__(self, setup: Setup) -> None:
        self.networks, self.data, self.recipe = setup
        self.model: TransferModel = self.networks.model()

    @abstractmethod
    def train(self, fit: Fit) -> None: ...

    def predict(self, ids: tf.Tensor) -> tf.Tensor:
        """The target's logit for each row."""
        return self.model.predict(ids)

    def source_score(self, ids: tf.Tensor, domain: tf.Tensor | int = 1) -> tf.Tensor:
        """How much each source row is wanted, for methods that judge rows. `select` writes it."""
        raise NotImplementedError

    @property
    def scores_source(self) -> bool:
        return type(self).source_score is not Method.source_score

    @property
    def variables(self) -> list[tf.Variable]:
        """Every layer and variable that is an attribute, or in a list that is."""
        found: list[Any] = []
        for value in tf.nest.flatten([v for v in vars(self).values() if not isinstance(v, tuple)]):
            if isinstance(value, keras.Layer):
                found += [variable.value for variable in value.variables]
            elif isinstance(value, tf.Variable):
                found.append(value)
        return list({variable.ref(): variable for variable in found}.values())

    def routed(self, rows: Rows) -> Rows:
        """If the target has no labels to train its head, the source's rows have to."""
        return rows if self.data.target.weight else rows.as_target()

    def adam(self, *layers: keras.Layer, rate_factor: float = 1.0) -> Adam:
        weights = [weight for layer in layers for weight in layer.trainable_weights]
        return Adam(weights, self.recipe.learning_rate * rate_factor)


def for_each(step: Callable[[Any], Any], stacked: Any, at_once: int = 1) -> Any:
    """Runs `step` on each slice of `stacked`, in order and inside the graph; stacks the results.
    Steps that change nothing may run several `at_once`."""
    spec = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape[1:], t.dtype), stacked)
    # Inlined, a step's collectives would be named after its replica's own loop, and never meet.
    function = tf.function(step, autograph=False, experimental_attributes={"_noinline": True})
    traced = function.get_concrete_function(spec)
    outputs = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
    return tf.map_fn(traced, stacked, fn_output_signature=outputs, parallel_iterations=at_once)
