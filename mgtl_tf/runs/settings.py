"""What a run is asked to do."""

from dataclasses import dataclass

import gin

from mgtl_tf.bounds import Whole
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method
from mgtl_tf.runs import config
from mgtl_tf.tasks.base import Task


@gin.configurable
@dataclass(frozen=True)
class Settings:
    task: Task
    method: type[Method]
    fall_back: bool
    seed: Whole = 0
    run_dir: str | None = None
    warm_start: str | None = None  # an earlier run's folder


def settings() -> Settings:
    if config.bound("Settings.task") is None:
        raise UserError("No task is bound. Start with --gin_file=gin/rec.gin or gin/text.gin.")
    return Settings()  # type: ignore[call-arg]
