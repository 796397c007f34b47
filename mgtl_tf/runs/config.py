"""What a run is asked to do, with every setting resolved."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mgtl_tf.bounds import NonNegativeInt
from mgtl_tf.data.io.inputs import Inputs, Reading
from mgtl_tf.data.store.dataset import Rules
from mgtl_tf.methods.recipe import Recipe
from mgtl_tf.report.page import ReportSettings
from mgtl_tf.tasks.base import Task
from mgtl_tf.training.distribution import Cluster


@dataclass(frozen=True)
class Settings:
    """What to train.

    Args:
        task: `@Rec()` for a table, and `@Text()` or `@Pretrained()` for sentence pairs.
        method: how the source is used, such as `@Mgtl`. The files in gin/methods set it.
        fall_back: whether the models of the target alone and of all source rows may be delivered,
            as members or in the method's place, where validation speaks for them.
        objective: 'binary', 'classes' or 'number'. `--objective` sets it.
        seed: of the first weights and of the rows' order. `--seed` sets it.
        run_dir: the run's folder. None is a new one under runs/. `--run_dir` sets it.
        warm_start: an earlier run's folder, to start from its model. `--warm_start` sets it.
        refit: whether to train again after grading, on the held-out rows too. `--refit` sets it.
    """

    task: Task
    method: Callable[..., Any]
    fall_back: bool
    objective: str = "binary"
    seed: NonNegativeInt = 0
    run_dir: str | None = None
    warm_start: str | None = None
    refit: bool = False

    @property
    def method_name(self) -> str:
        maker: Any = getattr(self.method, "func", self.method)
        return getattr(maker, "name", maker.__name__)


@dataclass(frozen=True, eq=False)
class Config:
    settings: Settings
    recipe: Recipe
    rules: Rules
    report: ReportSettings
    cluster: Cluster
    readings: Mapping[str, Reading]  # by role
    open_inputs: Callable[[], Inputs]
    values: Mapping[str, str]  # each setting that takes effect, by its gin name, but no path
    unbound: frozenset[str]  # those that have their Python default
    as_gin: str  # a file that repeats the run

    def without_ensemble(self) -> Config:
        """With a single tower, and with no trace of the members among the `values`."""
        task: Any = self.settings.task
        task = replace(task, members={}) if hasattr(task, "members") else task
        own = re.compile(r"Rec\.members|(\w+/)*Member\.\w+")
        values = {name: value for name, value in self.values.items() if not own.fullmatch(name)}
        return replace(self, settings=replace(self.settings, task=task), values=values)
