"""One file that holds all of a method's training state."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mgtl_tf.atomic import publishing
from mgtl_tf.errors import UserError

Arrays = list[np.ndarray]


def save(path: Path, progress: Mapping[str, Any], groups: Mapping[str, Sequence[Any]]) -> None:
    """Writes the arrays one at a time, so saving needs little memory."""
    named = {f"{g}/{i}": value for g, values in groups.items() for i, value in enumerate(values)}
    with publishing(path) as draft, draft.open("wb") as file:
        np.savez(file, progress=json.dumps(progress), allow_pickle=False, **named)


def load(path: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    groups: dict[str, Arrays] = {}
    try:
        with np.load(path) as stored:
            for name in stored.files[1:]:
                groups.setdefault(name.partition("/")[0], []).append(stored[name])
            return json.loads(str(stored["progress"])), groups
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it to train afresh.") from None


def migrated(stored: Arrays, slots: Sequence[Any]) -> Arrays:
    """The first release stored a second moment for each column of a wide table. The one per row
    that `Adam` keeps is their mean."""
    return [
        value if value.shape == tuple(slot.shape) else value.mean(1, keepdims=True)
        for value, slot in zip(stored, slots, strict=True)
    ]
