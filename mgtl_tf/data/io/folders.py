"""Which data files a path stands for, and what their folders say about them."""

import functools
import glob
import itertools
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from urllib.parse import unquote

from mgtl_tf.data.io.streams import DataFile
from mgtl_tf.errors import UserError
from mgtl_tf.paths import as_path, is_url

Partition = Mapping[str, str | None]
# Spark and Hadoop keep their bookkeeping under names that start with . or _, as does macOS.
NOT_DATA = re.compile(
    r"\..*|_[^=]*|~\$.*|.*_\$folder\$|.*\.(crc|md|pdf|png|jpe?g|html|log|py|ipynb|sh|ya?ml|gin)"
    r"|(readme|licen[cs]e|notice)(\.\w+)?|manifest|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find(pattern: str) -> list[DataFile]:
    """The data files of a file name, a glob or a folder, in name order."""
    path = as_path(pattern)
    files = [DataFile(path)] if path.is_file() else list(_search(path))
    if not (files := [member for file in files for member in _members(file)]):
        raise UserError(f"No data file at {pattern}.")
    return files


def _search(path: Path) -> Iterator[DataFile]:
    root, matches = path, [path]
    if not path.exists():
        root = next((one for one in path.parents if not glob.has_magic(str(one))), path)
        if is_url(path):
            matches = sorted(root.glob(str(path.relative_to(root))))
        else:
            matches = list(map(Path, sorted(glob.glob(str(path), recursive=True))))
    inside = (sorted(match.rglob("*")) if match.is_dir() else [match] for match in matches)

    @functools.cache
    def listed_for(folder: Path) -> dict[Path, Partition] | None:
        try:
            listed = _listed_files(folder)
        except PermissionError:
            if folder.is_relative_to(root.absolute()):
                raise
            return None  # a bucket's reader may be allowed one prefix alone
        return listed_for(folder.parent) if listed is None and folder.parent != folder else listed

    for file in dict.fromkeys(itertools.chain.from_iterable(inside)):
        if file.is_file() and _is_data(relative := file.relative_to(root)):
            partition, whole = _partition(relative), file.absolute()
            if (listed := listed_for(whole.parent)) is None:
                yield DataFile(file, partition=partition)
            elif whole in listed:
                yield DataFile(file, partition={**partition, **listed[whole]})


def _is_data(relative: PurePath) -> bool:
    return not any(map(NOT_DATA.fullmatch, relative.parts))


def _partition(relative: PurePath) -> Partition:
    pairs = (folder.split("=", 1) for folder in relative.parts[:-1] if "=" in folder)
    return {unquote(name): None if value == HIVE_NULL else unquote(value) for name, value in pairs}


def _members(file: DataFile) -> list[DataFile]:
    """A zip archive is read as a folder. A workbook is a zip archive too, but one file."""
    if file.path.suffix.lower() != ".zip":
        return [file]
    try:
        with file.path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            names = sorted(one.filename for one in archive.infolist() if not one.is_dir())
    except zipfile.BadZipFile as error:
        raise file.damaged(error) from None
    return [
        replace(file, member=name, partition={**file.partition, **_partition(PurePath(name))})
        for name in names
        if _is_data(PurePath(name))
    ]


def _listed_files(folder: Path) -> dict[Path, Partition] | None:
    """The current files of a table that keeps a log of them. Its other files hold rows that were
    deleted, replaced or never committed."""
    if (folder / ".hoodie").is_dir() or any(folder.glob("metadata/*.metadata.json")):
        kind = "a Hudi" if (folder / ".hoodie").is_dir() else "an Iceberg"
        raise UserError(f"{folder} is {kind} table, which cannot be read. Export it as Parquet.")
    if (folder / "_delta_log").is_dir():
        listed = _delta_files(folder)
    elif (folder / "_spark_metadata").is_dir():
        listed = _streamed_files(folder)
    else:
        return None
    if lost := [path for path in listed if not path.exists()]:
        raise UserError(f"The log of {folder} lists {lost[0]}, which is not there.")
    return listed


def _delta_files(folder: Path) -> dict[Path, Partition]:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise UserError(f"{folder} is a Delta table. To read it: pip install deltalake") from None
    try:
        table = DeltaTable(str(folder))
        table.to_pyarrow_dataset()  # refuses deletion vectors and renamed columns
        paths = table.get_add_actions().column("path").to_pylist()
    except DeltaError as error:
        cause = str(error).partition("\n")[0][:300]
        raise UserError(f"Cannot read the Delta table {folder}: {cause}") from None
    # A column that was added later is missing in the older files.
    columns: Partition = dict.fromkeys(field.name for field in table.schema().fields)
    relative = (PurePath(unquote(path)) for path in paths)
    return {folder / path.as_posix(): {**columns, **_partition(path)} for path in relative}


def _streamed_files(folder: Path) -> dict[Path, Partition]:
    """Spark's streaming sink logs a version line, then one JSON line per file. The paths are
    those at the time of writing, but no two files have one name."""
    logs = sorted((folder / "_spark_metadata").glob("[0-9]*"))
    lines = (line for log in logs for line in log.read_bytes().splitlines()[1:])
    try:
        names = {PurePath(unquote(json.loads(line)["path"])).name for line in lines}
    except (ValueError, KeyError) as error:
        raise UserError(f"The log in {folder / '_spark_metadata'} is damaged: {error}") from None
    present = {path.name: path for path in folder.rglob("*")}
    return {present.get(name, folder / name): {} for name in names}
