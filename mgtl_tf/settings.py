"""Everything that a gin file or `--gin_param` can bind, under the name that gin knows it by.

`help(mgtl_tf.settings.Game)` explains `Game.threshold` and its neighbours, and so on for the rest.
Keras's optimizers and learning-rate schedules can be named and bound too.
"""

import importlib
import inspect
import pkgutil
from typing import Any

import keras

from mgtl_tf import methods, tasks
from mgtl_tf.data.features.vocabulary import Vocabulary
from mgtl_tf.data.io.delimited import Csv
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.inputs import Given
from mgtl_tf.data.io.simulator import Simulated
from mgtl_tf.data.io.tfds import Tfds
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.schema.splits import Split
from mgtl_tf.methods.base import Method
from mgtl_tf.methods.mgtl import mgtl
from mgtl_tf.methods.mgtl.policy import Published, Repaired
from mgtl_tf.methods.mgtl.settings import GameSettings
from mgtl_tf.methods.recipe import Recipe
from mgtl_tf.models.optimizer import LazyAdam
from mgtl_tf.models.transfer import Member
from mgtl_tf.report.page import ReportSettings
from mgtl_tf.runs.config import Settings
from mgtl_tf.tasks.base import Task
from mgtl_tf.training.distribution import Cluster


def _subclasses(package: Any, base: type) -> list[type]:
    """Those that have a `name` of their own. So a new method or task needs no entry here."""
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    values = [one for m in found for one in vars(importlib.import_module(m.name)).values()]
    classes = (one for one in values if inspect.isclass(one) and issubclass(one, base))
    return [one for one in classes if "name" in vars(one) and not inspect.isabstract(one)]


_CLASSES = [
    *(Settings, Recipe, Member, Published, Repaired, LazyAdam, Cluster),
    *(Labels, Columns, Split, Vocabulary, Csv, Files, Simulated, Tfds),
    *_subclasses(tasks, Task),
    *_subclasses(methods, Method),
]
BY_NAME: dict[str, Any] = {one.__name__: one for one in _CLASSES}
BY_NAME |= {"Mgtl": mgtl, "Game": GameSettings, "Report": ReportSettings, "inputs": Given}
globals().update(BY_NAME)
__all__ = sorted(BY_NAME)


def find(name: str) -> Any:
    theirs = (getattr(one, name, None) for one in (keras.optimizers, keras.optimizers.schedules))
    return BY_NAME.get(name) or next(filter(inspect.isclass, theirs), None)
