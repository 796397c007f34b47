"""Paths that users give."""

import re
from os import PathLike, fspath
from pathlib import Path

from mgtl_tf.errors import UserError


def local_path(given: str | PathLike) -> Path:
    """Refuses a URL, which `Path` would take for a folder named `gs:`."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]", fspath(given)):
        raise UserError(
            f"{fspath(given)} is a URL, and only local paths are read or written. Use a local "
            "copy, or mount the bucket as a folder."
        )
    return Path(given).expanduser()
