"""Files and folders that appear whole or not at all."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mgtl_tf.paths import is_url

DRAFT = ".draft-"


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yields a local draft path, which becomes `path` if the block ends without an error. A URL
    takes a single file."""
    if is_url(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, DRAFT))
            copy_file(draft, path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft(path)
    try:
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with file.open("rb+") as opened:
                os.fsync(opened.fileno())
        draft.replace(path)
    finally:
        remove(draft)


def copy_file(origin: Any, destination: Any) -> None:
    """One of the two is a URL."""
    if is_url(origin):
        destination.parent.mkdir(parents=True, exist_ok=True)
        origin.fs.get_file(origin.path, str(destination))
    elif destination.protocol == "hdfs":  # which, unlike a bucket, shows a file as it is written
        draft = _draft(destination)
        destination.fs.put_file(str(origin), draft.path)
        draft.rename(destination)
    else:
        destination.fs.put_file(str(origin), destination.path)


def _draft(path: Any) -> Any:
    return path.with_name(f"{DRAFT}{secrets.token_hex(6)}")  # two writers must not share one


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with publishing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")
