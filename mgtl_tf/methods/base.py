"""The seam between a method and the loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.errors import UserError
from mgtl_tf.methods.learner import Learner
from mgtl_tf.methods.recipe import Recipe, Schedule
from mgtl_tf.models.base import Embedded
from mgtl_tf.models.cross_encoder import CrossEncoder
from mgtl_tf.models.members import Ensemble
from mgtl_tf.models.predictors import Predictor
from mgtl_tf.models.state import State, state
from mgtl_tf.models.transfer import Networks, TransferModel
from mgtl_tf.selection import is_kept
from mgtl_tf.threads import in_batches

if TYPE_CHECKING:
    from mgtl_tf.audit.findings import Findings

Logs = dict[str, tf.Tensor]
Score = Callable[[tf.Tensor], tf.Tensor]  # of ids [rows, slots]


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
    learners: Sequence[Learner]  # their layers are what the phase trains
    validates: bool = False
    stops_early: bool = True  # if it validates; it then ends on its best averaged weights
    may_keep_start: bool = False  # whether the weights it starts from may be that best
    validated: Score | None = None  # what is validated, if not the method's predictor
    # What it trains on, if not the method's data. A resume restores the state first.
    data: Callable[[], Data] | None = None
    # In an ensemble each learner trains one member, until the loop sets that one's flag to False.
    is_training: tf.Variable | None = None

    @property
    def trains_ensemble(self) -> bool:
        return self.is_training is not None

    @property
    def optimizer_state(self) -> State:
        return {
            f"{number}/{place}": variable
            for number, learner in enumerate(self.learners)
            for place, variable in enumerate(learner.optimizer.variables)
        }

    def limited_to(self, steps: int) -> Phase:
        """At most `steps`, rounded up to whole episodes."""
        episodes = min(math.ceil(steps / self.schedule.episode_length), self.schedule.episodes)
        return replace(self, schedule=replace(self.schedule, episodes=episodes))


class Point(NamedTuple):
    """One validation. Seconds and source rows count from the start of the phase."""

    step: int
    seconds: float
    source_rows: float
    loss: float  # by the objective's `loss_metric`
    score: float  # and by its `score_metric`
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
    member_steps: list[int] = field(default_factory=list)  # each one's best, in an ensemble

    @property
    def best(self) -> Point:
        return min(self.curve, key=lambda point: point.loss)

    @property
    def best_steps(self) -> list[int]:
        return self.member_steps or [self.best.step]


Fit = Callable[[Phase], Outcome]


class Setup(NamedTuple):
    networks: Networks
    data: Data
    recipe: Recipe


class Forward(NamedTuple):
    """A training pass through a transfer model."""

    features: tf.Tensor
    outputs: tf.Tensor
    penalty: tf.Tensor  # the layers' regularisers


class Method(ABC):
    """Makes its layers in `__init__`, and trains them in `train` by handing phases to `fit`.

    A run delivers its `ensemble` if it has trained one, and otherwise its `predictor`. Any other
    layer or variable has to be given to `track`.

    A resume calls `train` again: finished phases return their recorded outcome at once, and the
    variables are restored on reaching the unfinished one. So between phases `train` may write
    variables, but must base its decisions on outcomes alone.
    """

    name: str
    needs_target_labels = True
    needs_binary_labels = False
    reads_source = True
    only_chooses_rows = False  # if so, it gets the task's `ensemble` or `cross_encoder` to train
    threshold = 0.0  # a source row is kept if its score is above this
    bound: float | None = None  # if rows are weighted: the weight of a row whose score is 1
    findings: Findings | None = None  # if it audits the source

    def __init__(self, setup: Setup) -> None:
        self.networks, self.data, self.recipe = setup
        self.objective = self.data.objective
        if self.needs_target_labels and not self.data.target.weight:
            raise UserError(
                f"The method {self.name} needs labels, and the target's rows have none."
            )
        if self.needs_binary_labels and self.objective.name != "binary":
            raise UserError(
                f"The method {self.name} is for binary labels by its nature. Choose another for "
                f"--objective={self.objective.name}."
            )
        if (tuning := self.networks.tuning) and not self.only_chooses_rows:
            raise UserError(
                f"The method {self.name} cannot train a pretrained encoder. Choose target_only, "
                "shared, random, fine_tune with nothing frozen, or mgtl with Game.retrain."
            )
        self.model = self.networks.model()
        self.cross_encoder: CrossEncoder | None = tuning.model() if tuning else None
        self.predictor = Predictor(self.cross_encoder or self.model)
        self._tracked: dict[str, Any] = {"cheap": self.model} if tuning else {}
        self.ensemble: Ensemble | None = None
        if self.only_chooses_rows and self.networks.members and (pack := self.networks.pack):
            members = {name: pack(name, self.reads_source) for name in self.networks.members}
            self.ensemble = self.track("ensemble", Ensemble(members))

    @abstractmethod
    def train(self, fit: Fit) -> None: ...

    def source_score(self, rows: Rows) -> tf.Tensor:
        """How much each source row is wanted, for methods that judge rows. `select` writes it, so
        it may read neither labels nor weights."""
        raise NotImplementedError

    def source_scores(self, rows: Rows) -> np.ndarray:
        """The same for arrays of any length."""
        places = np.arange(len(rows.ids))
        return in_batches(lambda at: self.source_score(rows.take(at)), places, 8192)

    @property
    def scores_source(self) -> bool:
        return type(self).source_score is not Method.source_score

    def keep(self, scores: Any) -> Any:
        return is_kept(scores, self.threshold)

    def selected(self) -> Data:
        """The data, with the source rows marked that the method does not keep."""
        source = self.data.source.marking(lambda rows: self.keep(self.source_scores(rows)))
        return replace(self.data, source=source)

    def track[Part](self, name: str, part: Part) -> Part:
        """Makes a layer, a Keras variable or a list of them a part of the checkpoints."""
        self._tracked[name] = part
        return part

    def variable(self, name: str, start: Any) -> keras.Variable:
        """A tracked variable that no optimizer trains."""
        return self.track(name, keras.Variable(start, trainable=False, autocast=False))

    @property
    def parts(self) -> dict[str, Any]:
        return {"predictor": self.predictor} | self._tracked

    @property
    def layers(self) -> list[keras.Layer]:
        return [one for one in tf.nest.flatten(self.parts) if isinstance(one, keras.Layer)]

    @property
    def state(self) -> State:
        return state(self.parts)

    def learner(self, *layers: keras.Layer, rate_factor: float = 1.0) -> Learner:
        return Learner(self.recipe.make_optimizer(rate_factor), layers)

    def forward(
        self, rows: Rows, model: TransferModel | None = None, embedded: Embedded = None
    ) -> Forward:
        """Each row goes through its own domain's head. Pass `embedded` if it is at hand."""
        model = model or self.model
        embedded = model.embeddings(rows.ids, training=True) if embedded is None else embedded
        features = model.backbone(embedded, training=True)
        # If the target has no labels to train its head, the source's rows have to.
        domain = rows.domain if self.data.target.weight else rows.as_target().domain
        return Forward(features, model.heads(features, domain=domain), sum(model.losses))

    def loss(self, rows: Rows, forward: Forward | None = None) -> tf.Tensor:
        """The transfer model's loss (Eq. 13), with its regularisers."""
        _, outputs, penalty = forward or self.forward(rows)
        return self.objective.loss(rows, outputs) + penalty


def for_each(
    step: Callable[[Any], Any], stacked: Any, at_once: int = 1, steps: tf.Tensor | None = None
) -> Any:
    """Runs `step` on each slice of `stacked`, or on the first `steps`, in order and inside the
    graph; stacks the results. Steps that change nothing may run several `at_once`."""
    if steps is not None:
        stacked = tf.nest.map_structure(lambda t: t[:steps], stacked)
    spec = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape[1:], t.dtype), stacked)
    # Inlined, a step's collectives would be named after its replica's own loop, and never meet.
    function = tf.function(step, autograph=False, experimental_attributes={"_noinline": True})
    traced = function.get_concrete_function(spec)
    outputs = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
    return tf.map_fn(traced, stacked, fn_output_signature=outputs, parallel_iterations=at_once)
