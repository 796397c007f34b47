"""Feeds a method's phases, validates, stops early, and can resume at any episode."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy.special import logit

from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Batch, Episode, Method, Outcome, Phase, Point, Score
from mgtl_tf.threads import map_ahead
from mgtl_tf.training import checkpoints
from mgtl_tf.training.batches import episodes
from mgtl_tf.training.checkpoints import Arrays
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.metrics import Calibration, auc, log_loss
from mgtl_tf.training.summaries import Summaries

SCORING_BATCH = 2048
CHECKPOINT_SECONDS = 5.0
LOST_GAIN = 0.2  # of the best model's gain over a constant, which a diverged run may have lost
SAVING_SHARE = 0.05  # of the time at most, however large the model


def compile_score(score: Score, slots: int) -> Callable[[np.ndarray], np.ndarray]:
    """`score` for any number of rows, traced once."""
    spec = tf.TensorSpec([None, slots], tf.int32)
    compiled = tf.function(score, input_signature=[spec], autograph=False)
    traced = compiled.get_concrete_function()

    def run(ids: np.ndarray) -> np.ndarray:
        parts = map(tf.constant, np.split(ids, range(SCORING_BATCH, len(ids), SCORING_BATCH)))
        return np.concatenate(list(map_ahead(traced, parts)))

    return run


class Diverged(Exception):
    """A loss is no longer finite."""


@dataclass
class _Progress:
    """Where a phase stands. With the variables, it is all that a resume needs."""

    outcome: Outcome
    average: Arrays = field(default_factory=list)
    best: Arrays = field(default_factory=list)


class Trainer:
    def __init__(
        self,
        method: Method,
        seed: int,
        summaries: Summaries,
        checkpoint: Path | None = None,
        distribution: Distribution | None = None,
    ) -> None:
        """Of several workers, only the chief has a `checkpoint`."""
        self.method, self.seed = method, seed
        self.distribution = distribution or Distribution()
        self.workers = self.distribution.workers
        self.summaries, self.checkpoint = summaries, checkpoint
        self.outcomes: list[Outcome] = []
        self.diverged: str | None = None
        slots = sum(method.data.encoder.layout.slots)
        self.scorer = cache(lambda score: compile_score(score, slots))
        # Only the latest is kept, since it holds on to its optimizers' memory.
        self._compiled: dict[tuple[Episode, tuple], Callable] = {}
        self._recorded: list[Outcome] = []
        self._stored: dict[str, Arrays] = {}
        self._next_save = time.monotonic() + CHECKPOINT_SECONDS

    def train(self) -> None:
        """Trains the method, or carries on from its checkpoint."""
        path = self.checkpoint
        stored = checkpoints.load(path) if path and path.exists() else None
        if stored := self.workers.from_chief(stored):
            progress, self._stored = stored
            del stored  # so that the arrays go once they are restored
            self._recorded = [
                Outcome(**outcome | {"curve": [Point(*point) for point in outcome["curve"]]})
                for outcome in progress["outcomes"]
            ]
            if progress["finished"]:
                self.outcomes, self.diverged = self._recorded, progress["diverged"]
                _assign(self.method.variables, self._stored.pop("method"))
                return
            last = self._recorded[-1]
            self.summaries.say(f"Resuming {last.name} at step {last.steps:,}.")
        try:
            with self.distribution.scope():
                self.method.train(self._fit)
        except Diverged as error:
            self.diverged = str(error)
            self._need_a_trained_model()
        self._save([], {}, finished=True)

    def _need_a_trained_model(self) -> None:
        """After a divergence. A phase that began afresh has rolled back to untrained weights."""
        rows = self.method.data.validation
        graded = [outcome.best.logloss for outcome in self.outcomes if outcome.curve]
        logits = self.scorer(self.method.predict)(rows.ids)
        if graded and np.isfinite(logits).all():
            constant = np.full(len(logits), logit(np.average(rows.label, weights=rows.weight)))
            gain = abs(log_loss(rows, constant) - min(graded))
            if self._grade(logits)[0] <= min(graded) + LOST_GAIN * gain + 1e-6:
                return
        raise UserError(f"{self.diverged} Lower Recipe.learning_rate.")

    def _grade(self, logits: np.ndarray) -> tuple[float, float]:
        """The validation rows' log loss and AUC."""
        rows = self.method.data.validation
        if self.method.recipe.calibrate:
            logits = Calibration.fit(rows, logits).apply(logits)
        # Machines may round differently, and all have to stop at the same step.
        return self.workers.from_chief(
            (log_loss(rows, logits), auc(rows.label, logits, rows.weight))
        )

    def _fit(self, phase: Phase) -> Outcome:
        if len(self._recorded) > 1:
            self.outcomes.append(self._recorded.pop(0))
            return self.outcomes[-1]
        weights = [weight for optimizer in phase.optimizers for weight in optimizer.weights]
        slots = [variable for optimizer in phase.optimizers for variable in optimizer.variables]
        progress = self._start(phase, weights, slots)
        outcome, schedule = progress.outcome, self.distribution.even(phase.schedule)
        feed = episodes(self.method.data, schedule, self.seed, outcome.steps, self.workers)
        total = schedule.steps
        try:
            with closing(feed), self.summaries.progress(phase.name, outcome.steps, total) as bar:
                while outcome.steps < total and not _out_of_patience(outcome, phase):
                    keep_rate = self._run_episode(phase, outcome, feed)
                    played = outcome.steps // schedule.episode_length
                    is_due = played % schedule.validate_every == 0 or outcome.steps == total
                    if phase.validates and is_due:
                        self._validate(phase, progress, weights, keep_rate)
                        bar.set_postfix_str(f"AUC {outcome.best.auc:.4f}", refresh=False)
                    bar.update(schedule.episode_length)
                    if time.monotonic() > self._next_save:
                        self._save(slots, {"avg": progress.average, "best": progress.best})
        except Diverged:
            _assign(weights, progress.best)
            raise
        if outcome.curve and phase.stops_early:
            _assign(weights, progress.best)
        best = f", validation AUC {outcome.best.auc:.4f}" if outcome.curve else ""
        self.summaries.say(
            f"  {phase.name}: {outcome.steps:,} steps, {outcome.seconds:.1f} s{best}"
        )
        return outcome

    def _start(
        self, phase: Phase, weights: Sequence[tf.Variable], slots: Sequence[tf.Variable]
    ) -> _Progress:
        if self._recorded:
            stored, self._stored = self._stored, {}
            _assign(self.method.variables, stored["method"])
            _assign(slots, checkpoints.migrated(stored["slots"], slots))
            progress = _Progress(self._recorded.pop(), stored.get("avg", []), stored["best"])
            self.outcomes.append(progress.outcome)
            return progress
        self.distribution.synchronise(self.method.variables)
        for slot in slots:
            slot.assign(tf.zeros(slot.shape))
        progress = _Progress(Outcome(phase.name), best=_values(weights))
        self.outcomes.append(progress.outcome)
        if phase.may_keep_start:
            self._validate(phase, progress, weights, keep_rate=0.0)
        return progress

    def _run_episode(self, phase: Phase, outcome: Outcome, feed: Iterator[Batch]) -> float:
        schedule, started, batches = phase.schedule, time.perf_counter(), next(feed)
        key = phase.episode, (batches.source.label.shape, batches.target.label.shape)
        if key not in self._compiled:
            self._compiled = {key: self.distribution.compile(phase.episode, batches)}
            started = time.perf_counter()  # tracing is start-up, not training
        logs: dict = self._compiled[key](batches)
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
        self, phase: Phase, progress: _Progress, weights: Sequence[tf.Variable], keep_rate: float
    ) -> None:
        """Grades the running average of the weights, and remembers it if it is the best yet."""
        outcome, rows, current = progress.outcome, self.method.data.validation, _values(weights)
        # The average leans on recent weights at first, when they change fastest.
        decay = min(phase.schedule.averaging, len(outcome.curve) / (len(outcome.curve) + 3))
        score = self.scorer(phase.predictor or self.method.predict)
        if decay:
            pairs = zip(progress.average, current, strict=True)
            progress.average = [decay * old + (1 - decay) * new for old, new in pairs]
            _assign(weights, progress.average)
            logits = score(rows.ids)
            _assign(weights, current)
        else:
            progress.average, logits = current, score(rows.ids)
        if not np.isfinite(logits).all():
            raise Diverged(f"Predictions stopped being finite in {phase.name}.")
        grades = self._grade(logits)
        point = Point(outcome.steps, outcome.seconds, outcome.source_rows, *grades, keep_rate)
        outcome.curve.append(point)
        if outcome.best is point:
            progress.best = progress.average
        named = {"validation_logloss": point.logloss, "validation_auc": point.auc}
        self.summaries.write(phase.name, outcome.steps, named)

    def _save(self, slots: Sequence[tf.Variable], groups: dict, finished: bool = False) -> None:
        started = time.monotonic()
        if self.checkpoint:
            outcomes = [asdict(outcome) for outcome in self.outcomes]
            progress = {"outcomes": outcomes, "finished": finished, "diverged": self.diverged}
            for name, variables in (("slots", slots), ("method", self.method.variables)):
                groups[name] = self.distribution.first_copies(variables)
            checkpoints.save(self.checkpoint, progress, groups)
        now = time.monotonic()
        self._next_save = now + max(CHECKPOINT_SECONDS, (now - started) / SAVING_SHARE)


def _out_of_patience(outcome: Outcome, phase: Phase) -> bool:
    if not (outcome.curve and phase.stops_early):
        return False
    return len(outcome.curve) - 1 - outcome.curve.index(outcome.best) >= phase.schedule.patience


def _values(variables: Sequence[tf.Variable]) -> Arrays:
    return [variable.numpy() for variable in variables]


def _assign(variables: Sequence[tf.Variable], values: Sequence) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
