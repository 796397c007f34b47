"""Feeds a method's phases, validates, stops early, and can resume at any episode."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.rows import TARGET
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Batch, Episode, Method, Outcome, Phase, Point
from mgtl_tf.methods.learner import Learner
from mgtl_tf.models.fast.precision import in_bfloat16
from mgtl_tf.models.members import Ensemble
from mgtl_tf.models.memory import MANY_WEIGHTS, make_room, size_of
from mgtl_tf.models.state import State, learnt_state
from mgtl_tf.training import checkpoints, members
from mgtl_tf.training.averages import assign, averaged, blend, values_of
from mgtl_tf.training.batches import episodes
from mgtl_tf.training.checkpoints import Arrays, Checkpoint
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.summaries import Summaries
from mgtl_tf.training.validation import Validator

CHECKPOINT_SECONDS = 5.0
LOST_GAIN = 0.2  # of the best model's gain over a constant, which a diverged run may have lost
SAVING_SHARE = 0.05  # of the time at most, however large the model
SAVED_A_SECOND = 10_000_000  # a guess at how many weights a checkpoint writes in a second


class Diverged(Exception):
    """A loss is no longer finite."""


@dataclass
class _Progress:
    """Where a phase stands. With the variables, it is all that a resume needs."""

    outcome: Outcome
    average: Arrays = field(default_factory=dict)
    best: Arrays = field(default_factory=dict)
    members: Arrays = field(default_factory=dict)  # see `members.new_record`


class Trainer:
    def __init__(
        self,
        method: Method,
        seed: int,
        summaries: Summaries,
        checkpoint: Path | None = None,
        distribution: Distribution | None = None,
        graded: Sequence[Outcome] = (),
    ) -> None:
        """Of several workers, only the chief has a `checkpoint`. A refit has no rows to stop on, so
        each phase and member stops where its `graded` outcome was best."""
        self.method, self.seed = method, seed
        self._graded = {outcome.name: outcome for outcome in graded if outcome.curve}
        self.distribution = distribution or Distribution()
        self.workers = self.distribution.workers
        self.summaries, self.checkpoint = summaries, checkpoint
        self._stage = summaries.stopwatch.stage
        self.outcomes: list[Outcome] = []
        self.diverged: str | None = None
        self.validator = Validator(method, self.workers)
        # Only the latest is kept, since it holds on to its optimizers' memory.
        self._episodes: dict[tuple[Episode, tuple], Callable] = {}
        self._recorded: list[Outcome] = []
        self._stored: Checkpoint | None = None
        self._saved_at, self._saving_seconds = time.monotonic(), 0.0

    def train(self, load: Callable[[Path], Checkpoint | None] = checkpoints.load) -> None:
        """Trains the method, or carries on from its checkpoint."""
        path = self.checkpoint
        self._stored = load(path) if path and path.exists() else None
        if progress := self.workers.from_chief(self._stored and self._stored.progress):
            self._recorded = [
                Outcome(**outcome | {"curve": [Point(*point) for point in outcome["curve"]]})
                for outcome in progress["outcomes"]
            ]
            if progress["finished"]:
                self.outcomes, self.diverged = self._recorded, progress["diverged"]
                self._restore(None)
                return
            last = self._recorded[-1]
            self.summaries.say(f"Resuming {last.name} at step {last.steps:,}.")
        try:
            with self.distribution.scope(), self._stage("between phases"):
                self.method.train(self._fit)
        except Diverged as error:
            self.diverged = str(error)
            self._need_a_trained_model()
        self._episodes = {}
        make_room(self.method.state.values())
        self._save({}, finished=True)

    @property
    def ensemble(self) -> Ensemble | None:
        """The method's, unless training diverged before that had learnt anything."""
        return self.method.ensemble if self.outcomes[-1].member_steps else None

    def by_member(self, ids: np.ndarray) -> np.ndarray:
        """[rows, members, outputs]. A method with no ensemble is one member."""
        if self.ensemble:
            return self.validator.compiled(self.ensemble.by_tower)(ids).mean(2)
        return self.validator.compiled(self.method.predictor)(ids)[:, None]

    @cached_property
    def on_validation(self) -> np.ndarray:
        """The same for the validation rows, from the towers that have not trained on them."""
        validator = self.validator
        return validator.out_of_fold() if self.ensemble else self.by_member(validator.rows.ids)

    @cached_property
    def on_test(self) -> np.ndarray:
        return self.by_member(self.method.data.test.ids)

    def _need_a_trained_model(self) -> None:
        """After a divergence. A phase that began afresh has rolled back to untrained weights."""
        graded = [outcome.best.loss for outcome in self.outcomes if outcome.curve]
        outputs = self.on_validation.mean(1)
        if graded and np.isfinite(outputs).all():
            constant = np.zeros_like(outputs) + self.method.objective.usual_outputs(TARGET)
            gain = abs(self.validator.grade(constant)[0] - min(graded))
            if self.validator.grade(outputs)[0] <= min(graded) * (1 + 1e-6) + LOST_GAIN * gain:
                return
        raise UserError(f"{self.diverged} Lower Recipe.learning_rate.")

    def _fit(self, phase: Phase) -> Outcome:
        if len(self._recorded) > 1:
            self.outcomes.append(self._recorded.pop(0))
            return self.outcomes[-1]
        if phase.stops_early and (graded := self._graded.get(phase.name)):
            phase = phase.limited_to(max(graded.best_steps))
        weights, title = self._trained_by(*phase.learners), self.method.objective.score_metric.title
        progress = self._start(phase, weights)
        outcome, schedule = progress.outcome, self.distribution.even(phase.schedule)
        data = phase.data() if phase.data else self.method.data
        feed = episodes(data, schedule, self.seed, outcome.steps, self.workers)
        total = schedule.steps
        try:
            with closing(feed), self.summaries.progress(phase.name, outcome.steps, total) as bar:
                while outcome.steps < total and any(going := self._going(phase, progress)):
                    if phase.is_training is not None:
                        phase.is_training.assign(going)
                    with self._stage("steps"):
                        keep_rate = self._run_episode(phase, outcome, feed)
                    played = outcome.steps // schedule.episode_length
                    is_due = played % schedule.validate_every == 0 or outcome.steps >= total
                    if phase.validates and is_due:
                        with self._stage("validation"):
                            self._validate(phase, progress, weights, keep_rate)
                        bar.set_postfix_str(f"{title} {outcome.best.score:.4f}", refresh=False)
                    bar.update(schedule.episode_length)
                    if self._is_saving_due(weights):
                        kept = {"average": progress.average, "best": progress.best}
                        kept["members"] = progress.members
                        self._save(kept | {"optimizers": self._arrays(phase.optimizer_state)})
        except Diverged:
            assign(weights, progress.best)
            raise
        if size_of(weights.values()) > MANY_WEIGHTS:
            self._episodes = {}
        if outcome.curve and phase.stops_early:
            assign(weights, progress.best)
        best = (
            f", validation {title} {outcome.best.score:.4f}"
            if outcome.curve and not self._graded
            else ""
        )
        self.summaries.say(
            f"  {phase.name}: {outcome.steps:,} steps, {outcome.seconds:.1f} s{best}"
        )
        return outcome

    def _going(self, phase: Phase, progress: _Progress) -> list[bool]:
        """Whether to train on: for each member of an ensemble, or else for the phase."""
        outcome, schedule = progress.outcome, phase.schedule
        if not (outcome.curve and phase.stops_early):
            return [True] * (len(phase.learners) if phase.trains_ensemble else 1)
        if graded := self._graded.get(phase.name):
            return [outcome.steps < best for best in graded.best_steps]
        if phase.trains_ensemble:
            return members.going(progress.members, outcome, schedule)
        return [sum(point.step > outcome.best.step for point in outcome.curve) < schedule.patience]

    def _trained_by(self, *learners: Learner) -> State:
        """What early stopping averages and rolls back."""
        layers = [layer for learner in learners for layer in learner.layers]
        trained = {id(weight) for layer in layers for weight in layer.weights}
        return {k: v for k, v in learnt_state(self.method.parts).items() if id(v) in trained}

    def _restore(self, phase: Phase | None) -> dict[str, Arrays]:
        stored = self.workers.from_chief(self._stored and self._stored.arrays(self.method, phase))
        self._stored = None
        assign(self.method.state, stored.pop("method"))
        return stored

    def _start(self, phase: Phase, weights: State) -> _Progress:
        if self._recorded:
            stored = self._restore(phase)
            assign(phase.optimizer_state, stored["optimizers"])
            progress = _Progress(self._recorded.pop(), stored.get("average", {}), stored["best"])
            progress.members = stored.get("members", {})
            self.outcomes.append(progress.outcome)
            return progress
        self.distribution.synchronise(self.method.state.values())
        for learner in phase.learners:
            learner.reset()
        progress = _Progress(Outcome(phase.name), best=values_of(weights))
        self.outcomes.append(progress.outcome)
        if phase.may_keep_start:
            self._validate(phase, progress, weights, keep_rate=0.0)
        return progress

    def _run_episode(self, phase: Phase, outcome: Outcome, feed: Iterator[Batch]) -> float:
        schedule, started, batches = phase.schedule, time.perf_counter(), next(feed)
        key = phase.episode, (batches.source.label.shape, batches.target.label.shape)
        if key not in self._episodes:
            with self._stage("tracing"), in_bfloat16(self.method.layers):
                self._episodes = {key: self.distribution.compile(phase.episode, batches)}
            started = time.perf_counter()  # tracing is start-up, not training
        logs: dict = self._episodes[key](batches)
        seconds = time.perf_counter() - started
        scanned, target_rows = (rows.label.size * self.workers.count for rows in batches)
        rows, trained = scanned + target_rows, logs.pop("source_rows", 0.0)
        outcome.steps += schedule.episode_length
        outcome.seconds += seconds
        outcome.rows += rows
        outcome.source_rows += float(np.sum(trained))
        if not all(np.isfinite(values).all() for values in logs.values()):
            raise Diverged(f"The loss stopped being finite in {phase.name}, step {outcome.steps}.")
        keep_rate = float(np.sum(trained) / max(scanned, 1))
        logs |= {"rows_per_second": rows / seconds} | ({"keep_rate": keep_rate} if scanned else {})
        self.summaries.write(phase.name, outcome.steps, logs)
        return keep_rate

    def _validate(
        self, phase: Phase, progress: _Progress, weights: State, keep_rate: float
    ) -> None:
        """Grades the running average of the weights, and remembers it if it is the best yet."""
        outcome, rows = progress.outcome, self.method.data.validation
        # The average leans on recent weights at first, when they change fastest.
        decay = min(phase.schedule.averaging, len(outcome.curve) / (len(outcome.curve) + 3))

        def score() -> np.ndarray:
            if phase.trains_ensemble:
                return self.validator.out_of_fold()
            return self.validator.compiled(phase.validated or self.method.predictor)(rows.ids)

        if decay:
            learners = compress(phase.learners, np.asarray(phase.is_training).flat)
            moving = self._trained_by(*learners) if phase.trains_ensemble else weights
            with averaged(moving, progress.average, decay):
                outputs = score()
        else:
            progress.average, outputs = values_of(weights), score()
        if not np.isfinite(outputs).all():
            raise Diverged(f"Predictions stopped being finite in {phase.name}.")
        if phase.trains_ensemble:
            outputs = self._keep_members(phase, progress, outputs)
        grades = self.validator.grade(outputs)
        point = Point(outcome.steps, outcome.seconds, outcome.source_rows, *grades, keep_rate)
        outcome.curve.append(point)
        if outcome.best is point and not phase.trains_ensemble:
            progress.best = {name: one.copy() for name, one in progress.average.items()}
        metrics = self.method.objective.loss_metric, self.method.objective.score_metric
        named = {f"validation/{one.name}": v for one, v in zip(metrics, grades, strict=True)}
        self.summaries.write(phase.name, outcome.steps, named)

    def _keep_members(self, phase: Phase, progress: _Progress, outputs: np.ndarray) -> np.ndarray:
        """Updates the weights that each member keeps. Returns about their mean outputs."""
        outcome, graded = progress.outcome, self._graded.get(phase.name)
        if not outcome.curve:
            outcome.member_steps = [0] * len(phase.learners)
            progress.members = members.new_record(outputs)
        record, best, average = progress.members, progress.best, progress.average
        losses = np.full(len(phase.learners), np.nan)
        for number in np.flatnonzero(np.asarray(phase.is_training)).tolist():
            losses[number] = loss = self.validator.grade(outputs[:, number])[0]
            if share := members.share_of_step(record, outcome, number, loss, graded):
                record["outputs"][:, number] += share * (outputs - record["outputs"])[:, number]
                for name in self._trained_by(phase.learners[number]):
                    blend(best, name, average[name], share)
        record["losses"] = np.vstack([record["losses"], losses])
        return record["outputs"].mean(1)

    def _arrays(self, variables: State) -> dict[str, tf.Variable]:
        return {name: self.distribution.first_copy(one) for name, one in variables.items()}

    def _is_saving_due(self, weights: State) -> bool:
        seconds = max(self._saving_seconds, size_of(weights.values()) / SAVED_A_SECOND)
        return time.monotonic() - self._saved_at > max(CHECKPOINT_SECONDS, seconds / SAVING_SHARE)

    def _save(self, groups: dict, finished: bool = False) -> None:
        started = time.monotonic()
        if self.checkpoint:
            outcomes = [asdict(outcome) for outcome in self.outcomes]
            progress = {"outcomes": outcomes, "finished": finished, "diverged": self.diverged}
            groups["method"] = self._arrays(self.method.state)
            with self._stage("checkpoints"):
                checkpoints.save(self.checkpoint, progress, groups)
        self._saved_at = time.monotonic()
        self._saving_seconds = self._saved_at - started
