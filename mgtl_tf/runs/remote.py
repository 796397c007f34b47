"""Run folders in a bucket or in HDFS. A run trains in a local folder, which is then copied."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

from mgtl_tf.atomic import copy_file
from mgtl_tf.paths import is_url
from mgtl_tf.runs.folder import RunFolder


def reserve(local: RunFolder, remote: RunFolder) -> None:
    """Marks `remote` as this run's, which also shows early that it can be written."""
    _copy([local.identity, local.config], local, remote)


def upload(local: RunFolder, remote: RunFolder) -> None:
    """Checkpoints make it a run that no other may replace, and the metrics a finished one."""
    first = [local.identity, local.checkpoints]
    rest = set(local.entries) - {*first, local.metrics, local.scratch, local.lock}
    _copy([*first, *rest, local.metrics], local, remote)


def local_copy(folder: RunFolder) -> RunFolder:
    """Of a finished run, without its checkpoints and curves. A download is deleted with it."""
    if not is_url(folder.path):
        return folder
    copy = RunFolder(tempfile.mkdtemp(prefix="mgtl_tf-"))
    weakref.finalize(copy, shutil.rmtree, copy.path, ignore_errors=True)
    _copy(set(folder.entries) - {folder.checkpoints, folder.tensorboard}, folder, copy)
    return copy


def _copy(entries: Iterable[Path], origin: RunFolder, destination: RunFolder) -> None:
    for entry in entries:
        for file in entry.rglob("*") if entry.is_dir() else [entry]:
            parts = file.relative_to(origin.path).parts
            if file.is_file() and ".." not in parts:  # which a bucket allows in a name
                copy_file(file, destination.path.joinpath(*parts))
