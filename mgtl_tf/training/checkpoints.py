"""One file that holds all of a method's training state, each array under its variable's name."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mgtl_tf.atomic import publishing
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Phase

Arrays = dict[str, np.ndarray]


@dataclass
class Checkpoint:
    progress: dict[str, Any]
    groups: dict[str, Arrays]

    def arrays(self, method: Method, phase: Phase | None) -> dict[str, Arrays]:
        """By group, for this method in this phase."""
        return self.groups


def save(path: Path, progress: Mapping[str, Any], groups: Mapping[str, Mapping[str, Any]]) -> None:
    """Writes the arrays one at a time, so saving needs little memory."""
    named = {f"{g}/{name}": one for g, values in groups.items() for name, one in values.items()}
    with publishing(path) as draft, draft.open("wb") as file:
        np.savez(file, progress=json.dumps(progress), allow_pickle=False, **named)


def load(path: Path) -> Checkpoint:
    groups: dict[str, Arrays] = {}
    try:
        with np.load(path) as stored:
            for key in stored.files[1:]:
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = stored[key]
            return Checkpoint(json.loads(str(stored["progress"])), groups)
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it to train afresh.") from None
