"""What a run's test figures come to, and what to do about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mgtl_tf.data.schema.labels import halves
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import TARGET
from mgtl_tf.objectives.calibration import Calibration
from mgtl_tf.objectives.metrics import Estimate

FEWEST_ROWS = 30  # with the rarer label, under which intervals cannot be trusted
# As shares of the model's lead over guessing: a gain worth knowing of, one too small to matter, and
# an uncertainty that is too large.
NOTABLE, NEGLIGIBLE, VAGUE = 0.05, 0.01, 0.15
TOO_GOOD = 0.98  # an AUC, an accuracy or an R²


def guesses(data: Data) -> np.ndarray:
    """The test outputs of always giving the target's commonest answer, or its mean."""
    usual = data.objective.usual_outputs(TARGET)[None]
    if not data.target.weight:  # only the validation rows show what is common
        outputs = usual.repeat(len(data.validation.ids), 0)
        usual = Calibration.fit(data.objective, data.validation, outputs).apply(usual)
    return usual.repeat(len(data.test.ids), 0)


@dataclass
class Verdict:
    """From test outputs. `with_source` are the delivered ones, unless those owe nothing to the
    source. `alone` are the target-only model's, and None if there is nothing to compare."""

    data: Data
    delivered: np.ndarray
    with_source: np.ndarray
    alone: np.ndarray | None
    reliance: Mapping[str, float]

    def gain(self, ours: np.ndarray, theirs: np.ndarray) -> Estimate:
        """In the headline metric, with a sign that makes more better."""
        objective = self.data.objective
        pair = (ours, theirs) if objective.headline.higher_is_better else (theirs, ours)
        return objective.difference(objective.headline, self.data.test, *pair)

    @cached_property
    def lead(self) -> Estimate:
        return self.gain(self.delivered, guesses(self.data))

    @cached_property
    def source_gain(self) -> Estimate | None:
        return None if self.alone is None else self.gain(self.with_source, self.alone)

    @property
    def source(self) -> str | None:
        if self.source_gain is None:
            return None
        (low, high), gain = self.source_gain.interval, self.source_gain.value
        is_negligible = abs(gain) < NEGLIGIBLE * self.lead.value
        if low <= 0 <= high or is_negligible or self._rarer_rows < FEWEST_ROWS:
            return "makes no clear difference"
        return "helps" if gain > 0 else "harms"

    @property
    def suspects(self) -> list[str]:
        """The columns that may give the label away, if the model is nearly perfect."""
        objective, most = self.data.objective, max(self.reliance.values())
        metric, rows = objective.score_metric, self.data.test
        score = objective.estimate(metric, rows, self.delivered).value
        if score < TOO_GOOD or objective.estimate(metric, rows, guesses(self.data)).value > 0.9:
            return []
        names = [name for name, loss in self.reliance.items() if loss >= most / 3][:3]
        # A matcher that needs both of its sentences is doing its job.
        return [] if self.data.preprocessor.one_vocabulary and len(names) > 1 else names

    @property
    def recommendation(self) -> str:
        if self.lead.interval[0] <= 0:
            return "Do not rely on this model yet: it is not clearly better than guessing."
        if names := " and ".join(map(repr, self.suspects)):
            return (
                f"Check {names} before you use this model. It is nearly always right, as happens "
                "when a column records the answer. Leave out any that is not known in advance."
            )
        if self.source is None:
            return "Use this model: it is clearly better than guessing."
        if self.with_source is not self.delivered:
            return "Use this model. It was trained without the source, which did not help."
        return {
            "helps": "Use this model, and keep the source: it clearly helps.",
            "harms": "Train again without the source: it made the model worse.",
        }.get(self.source, "Use this model. The source made no clear difference to it.")

    @property
    def caution(self) -> str | None:
        rows, gain = len(self.data.test.ids), self.source_gain
        if self._rarer_rows < FEWEST_ROWS:
            return (
                f"The {rows:,} test rows are too few to tell: only {self._rarer_rows} are on the "
                "rarer side of the label, so any figure here may be luck."
            )
        if (lead := self.lead).interval[0] <= 0:
            return None
        is_open = gain and self.source == "makes no clear difference"
        times = (1.96 * gain.error / (NOTABLE * lead.value)) ** 2 if gain and is_open else 0
        if times >= 1.5:
            return (
                f"The {rows:,} test rows are too few to tell whether the source helps. It would "
                f"take about {float(f'{times * rows:.1g}'):,.0f} to rule out a gain or a loss that "
                "matters."
            )
        if 1.96 * lead.error > VAGUE * lead.value:
            return (
                f"The {rows:,} test rows are too few to tell just how good the model is: its lead "
                f"over guessing may be off by {1.96 * lead.error / lead.value:.0%} either way."
            )
        return None

    def to_json(self) -> dict[str, Any]:
        gain = self.source_gain
        return {
            "recommendation": self.recommendation,
            "caution": self.caution,
            "source": self.source,
            "gain": gain and gain.value,
            "interval": gain and list(gain.interval),
        }

    @cached_property
    def _rarer_rows(self) -> int:
        test = self.data.test
        sides = halves(test.label[test.weight > 0])
        return int(min(sides.sum(), (1 - sides).sum()))
