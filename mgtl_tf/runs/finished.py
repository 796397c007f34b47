"""A finished run, ready to score rows."""

import fnmatch
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import gin
import pandas as pd

from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.inputs import as_table, scope_of
from mgtl_tf.data.io.sql import Filtered
from mgtl_tf.data.io.tables import Table
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.errors import DataWarning, UserError
from mgtl_tf.paths import local_path
from mgtl_tf.runs import config, migrations
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.serving import output as outputs


class Run:
    """`rows` is a path, a glob or a DataFrame. Files are read with the run's own `Csv`, `Files` and
    `Columns` settings, which `gin_params` can override."""

    def __init__(self, run_dir: str | Path, gin_files: Any = (), gin_params: Any = ()) -> None:
        self._folder = RunFolder.finished(run_dir)
        self._overrides = gin_files, gin_params
        self._scorer = cache(lambda path: migrations.scorer(self._folder, path))
        self.path = self._folder.path
        self.metrics = self._folder.read_metrics()
        self.export_dir = self._folder.export
        self.report = self._folder.report

    def __repr__(self) -> str:
        auc = self.metrics["test"]["auc"]
        return f"Run({str(self.path)!r}, method={self.metrics['method']!r}, test_auc={auc:.4f})"

    def predict(self, rows: Any, output: str | Path | None = None) -> Any:
        """The rows plus `probability`: as a DataFrame, or streamed to `output` and counted.

        A column that is wholly unlike training's is named in a `DataWarning`.
        """
        return self._score(self.export_dir, rows, "target", output)

    def select(
        self, rows: Any, output: str | Path | None = None, source_number: int | None = None
    ) -> Any:
        """The same, with `keep_probability` and `kept`.

        If the run had several sources and `rows` is not the path of one, `source_number` (from 1)
        says which it comes from.
        """
        if not self._folder.selectors.exists():
            method = self.metrics["method"]
            raise UserError(f"{self.path} was trained with {method}, which scores no source rows.")
        sources = self.metrics["sources"]
        name = str(local_path(rows).absolute()) if isinstance(rows, str | Path) else None
        if source_number is None and (len(sources) == 1 or name in sources):
            source_number = 1 + (sources.index(name) if name in sources else 0)
        if source_number not in range(1, len(sources) + 1):
            listed = "; ".join(f"{number} is {one}" for number, one in enumerate(sources, 1))
            raise UserError(f"Say with --source_number which source the rows are from: {listed}.")
        return self._score(self._folder.selectors / str(source_number), rows, "source", output)

    def _score(self, export: Path, rows: Any, role: str, output: str | Path | None) -> Any:
        path = None if output is None else local_path(output)
        config.override(migrations.stored_config(self._folder), *self._overrides, scope_of(role))
        scorer, notes = self._scorer(export), list[str]()
        with gin.config_scope(scope_of(role)):
            settings = Columns()
        columns = [settings.applied_to(column) for column in scorer.columns.values()]
        for column in columns:
            if (kind := settings.kind_of(column.name)) not in (None, column.kind):
                raise UserError(f"{column.name!r} was trained as a {column.kind}, not as a {kind}.")
        table = as_table(_with_index(rows, [column.name for column in columns]), role)
        scored = scorer.score_table(table, columns, notes)
        if path:
            self._check_output(path, table)
        result = outputs.write(scored, path) if path else outputs.to_frame(scored, rows)
        for note in notes:
            warnings.warn(note, DataWarning, stacklevel=3)
        return result

    def _check_output(self, path: Path, table: Table) -> None:
        """An output replaces an earlier output, and nothing that it or the run was made from."""
        files = getattr(table.table if isinstance(table, Filtered) else table, "files", ())
        if path.exists() and any(path.samefile(file.path) for file in files):
            raise UserError(f"The output {path} is also an input. Choose another name.")
        whole, inputs = path.resolve(), [Path(one).resolve() for one in config.input_paths()]
        if any(whole.is_relative_to(one) or _matches(whole, one) for one in inputs) or (
            path.is_file()
            and Files(str(path)).fingerprint() in self._folder.identity().data.values()
        ):
            raise UserError(f"The output {path} is the run's training data. Choose another name.")
        if any(whole.is_relative_to(entry.resolve()) for entry in self._folder.entries):
            raise UserError(f"The output {path} is part of the run. Choose another name.")


def load(run_dir: str | Path, gin_files: Sequence[str] = (), gin_params: Sequence[str] = ()) -> Run:
    """Opens a finished run."""
    return Run(run_dir, gin_files, gin_params)


def _matches(path: Path, pattern: Path) -> bool:
    """`fnmatch` alone would let a `*` reach into other folders."""
    is_deep = "**" in pattern.parts or len(path.parts) == len(pattern.parts)
    return is_deep and fnmatch.fnmatch(str(path), str(pattern).replace("**/", "*"))


def _with_index(rows: Any, wanted: list[str]) -> Any:
    """A feature may have become a pandas frame's index."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    levels = [name for name in rows.index.names if name in wanted and name not in rows]
    return rows.assign(**{name: rows.index.get_level_values(name) for name in levels})
