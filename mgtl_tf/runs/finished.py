"""A finished run, ready to score rows."""

import fnmatch
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
from upath import UPath

from mgtl_tf.atomic import write_json
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.inputs import Reading
from mgtl_tf.data.io.sql import Filtered
from mgtl_tf.data.io.tables import Table, key
from mgtl_tf.data.schema import sample
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.errors import DataWarning, UserError
from mgtl_tf.paths import as_path, is_url
from mgtl_tf.runs import migrations
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.runs.remote import local_copy
from mgtl_tf.serving import output as outputs
from mgtl_tf.serving import sampling
from mgtl_tf.serving.scoring import Scored, Scorer


class Scoring(NamedTuple):
    """The settings that scoring needs, by role: "target" for `predict`, "source" for `select`."""

    readings: Mapping[str, Reading]
    columns: Mapping[str, Columns]
    labels: Mapping[str, Labels]
    training_paths: Sequence[str]  # which no output may replace
    threshold: float | None  # of `select`, if not the run's own
    target_rows: Callable[[Table], Table]  # of a table, by the run's filter and domain


class Run:
    """A finished run, from `train` or `load`.

    Rows to score are a path, a glob, a DataFrame, a list of dicts, or a dict that holds one row or
    whole columns. Files are read as the run's own were.

    Attributes:
        path: the run's folder.
        metrics: what metrics.json holds.
        export_dir: the SavedModel.
        report: the HTML page that explains the run.
    """

    def __init__(self, folder: RunFolder, scoring: Scoring) -> None:
        self._folder, self._scoring = folder, scoring
        self._contents = migrations.as_finished(local_copy(folder))
        self._scorer = cache(self._contents.scorer)
        self.path = folder.path
        self.metrics = self._contents.metrics()
        self._export = self._contents.export()
        self.export_dir = folder.exports / self._export.name
        self.report = folder.report

    def __repr__(self) -> str:
        name, value = next(iter(self.metrics["test"].items()))
        return (
            f"Run({str(self.path)!r}, method={self.metrics['method']!r}, test_{name}={value:.4f})"
        )

    @cached_property
    def model(self) -> keras.Model:
        """The delivered model in Keras: from a dict of raw columns, as the export's
        `serving_default` takes them, to a dict of the columns that `predict` adds."""
        return self._contents.keras_model()

    def predict(self, rows: Any, output: str | Path | None = None) -> Any:
        """The rows plus their scores: as a DataFrame, or streamed to `output` and counted.

        The scores are `probability` for a binary label, `prediction` for a number, and for classes
        `prediction` and a `probability_<class>` each.

        A column that is wholly unlike training's is named in a `DataWarning`.
        """
        return self._score(self._export, rows, "target", output, lambda score, _: score())

    def select(
        self,
        rows: Any,
        output: str | Path | None = None,
        source_number: int | None = None,
        *,
        kept_only: bool = False,
        share: float | None = None,
    ) -> Any:
        """The same, with `keep_probability` and `kept`.

        Args:
            rows: source rows, with any column of the source's own that a rule names.
            output: a .parquet or .csv file to write.
            source_number: which of several sources the rows are from, counted from 1. It is not
                needed if `rows` is that source's path.
            kept_only: whether to give only the kept rows, with no new column.
            share: gives this share of the rows, with no new column: a sample of the kept ones in
                which each value of each column has the labels that it has in them all.
        """
        if share is not None and not 0 < share <= 1:
            raise UserError(f"--share is {share}. It has to be above 0 and at most 1, such as 0.2.")
        export, is_number = (
            self._selector(rows, source_number),
            self.metrics["objective"] == "number",
        )
        if self._scoring.threshold is not None:
            self._scorer(export).threshold = self._scoring.threshold

        def choose(score: Callable[[], Iterator[Scored]], notes: list[str]) -> Iterable[Scored]:
            if share:
                strata = partial(sampling.label_strata, self._scoring.labels["source"], is_number)
                return sampling.sample(score, share, kept_only, strata, notes)
            return (one.where(one.added["kept"]) for one in score()) if kept_only else score()

        return self._score(export, rows, "source", output, choose)

    def evaluate(
        self, rows: Any, group: str | None = None, output: str | Path | None = None, k: int = 10
    ) -> dict[str, Any]:
        """The run's metrics on labelled rows, and under "columns" how far each column has moved.

        Args:
            rows: target rows with their labels.
            group: a column, such as the user's id. It adds the AUC and NDCG within its values.
            output: a .json file to write the figures to as well.
            k: how many of a group's highest scored rows count for NDCG.
        """
        # These take seconds to import, and scoring does without them.
        from mgtl_tf.objectives import OBJECTIVES
        from mgtl_tf.serving.evaluation import Evaluation

        path = None if output is None else as_path(output)
        if path and (path.suffix.lower() != ".json" or path.is_dir()):
            raise UserError(f"The output {path} must be a file whose name ends in .json.")
        if k < 1:
            raise UserError(f"--k is {k}. It has to be 1 or more.")
        scorer, scoring, notes = self._scorer(self._export), self._scoring, list[str]()
        _, table, columns = self._open(scorer, rows, "target", path)
        table = scoring.target_rows(table)
        objective = OBJECTIVES[self.metrics["objective"]].for_run(
            scoring.labels["target"],
            Drawn(table, *sample.draw(table.chunks())),
            scoring.columns["target"],
            self.metrics["classes"],
        )
        has_record = self._contents.folder.model.exists()
        trained = self._contents.trained_rows(scoring.readings["target"]) if has_record else None
        evaluation = Evaluation(scorer, objective, trained[-1] if trained else None, notes)
        figures = evaluation.figures(table, columns, group, k) | {"notes": notes}
        if path:
            write_json(path, figures)
        _warn(notes, stacklevel=3)
        return figures

    def _selector(self, rows: Any, number: int | None) -> Path:
        if not (selectors := self._contents.folder.selectors).exists():
            method = self.metrics["method"]
            raise UserError(f"{self.path} was trained with {method}, which scores no source rows.")
        if domain := self.metrics["domain"]:
            if number is not None:
                raise UserError(f"--source_number does not apply: {domain!r} tells a row's source.")
            return selectors / "1"
        sources = self.metrics["sources"]
        name = str(as_path(rows).absolute()) if isinstance(rows, str | Path | UPath) else None
        if number is None and (len(sources) == 1 or name in sources):
            number = 1 + (sources.index(name) if name in sources else 0)
        if number not in range(1, len(sources) + 1):
            listed = "; ".join(f"{place} is {one}" for place, one in enumerate(sources, 1))
            raise UserError(f"Say with --source_number which source the rows are from: {listed}.")
        return selectors / str(number)

    def _score(
        self, export: Path, rows: Any, role: str, output: str | Path | None, choose: Callable
    ) -> Any:
        """`choose` gives the rows for the output, from a function that scores them all."""
        path = None if output is None else as_path(output)
        scorer, notes = self._scorer(export), list[str]()
        rows, table, columns = self._open(scorer, rows, role, path)
        scored = choose(partial(scorer.score_table, table, columns, notes), notes)
        result = outputs.write(scored, path) if path else outputs.to_frame(scored, rows)
        _warn(notes, stacklevel=4)
        return result

    def _open(
        self, scorer: Scorer, rows: Any, role: str, output: Path | None
    ) -> tuple[Any, Table, list[Column]]:
        """The rows with dicts as a frame, their table, and the columns to read it by."""
        settings = self._scoring.columns[role]
        columns = [settings.applied_to(column) for column in scorer.columns.values()]
        for column in columns:
            if (kind := settings.kind_of(column.name)) not in (None, column.kind):
                raise UserError(f"{column.name!r} was trained as a {column.kind}, not as a {kind}.")
        rows = _from_dicts(rows, columns)
        table = self._scoring.readings[role].table(
            _with_index(rows, [c.name for c in columns]), role
        )
        if output:
            self._check_output(output, table)
        return rows, table, columns

    def _check_output(self, path: Path, table: Table) -> None:
        """An output replaces an earlier output, and nothing that it or the run was made from."""
        files = getattr(table.table if isinstance(table, Filtered) else table, "files", ())
        if path.exists() and any(_is_same(path, file.path) for file in files):
            raise UserError(f"The output {path} is also an input. Choose another name.")
        # By name alone, since scoring needs no access to the training data's store.
        whole, given = path.resolve(), self._scoring.training_paths
        inputs = [Path(one) if is_url(one) else as_path(one).resolve() for one in given]
        if any(_is_in(whole, one) or _matches(whole, one) for one in inputs) or (
            path.is_file()
            and Files(str(path)).fingerprint()
            in self._folder.read_identity().get("data", {}).values()
        ):
            raise UserError(f"The output {path} is the run's training data. Choose another name.")
        if any(_is_in(whole, entry.resolve()) for entry in self._folder.entries):
            raise UserError(f"The output {path} is part of the run. Choose another name.")


def _warn(notes: Iterable[str], stacklevel: int) -> None:
    for note in dict.fromkeys(notes):
        warnings.warn(note, DataWarning, stacklevel=stacklevel)


def _from_dicts(rows: Any, columns: Sequence[Column]) -> Any:
    """A dict is one row if some feature holds a single cell, and otherwise whole columns."""

    def is_many(value: Any) -> bool:
        return pd.api.types.is_list_like(value) and not isinstance(value, Mapping)

    def is_cell(value: Any, kind: str) -> bool:
        return not is_many(value) or kind in ("list", "vector") and not any(map(is_many, value))

    if isinstance(rows, Mapping):
        kinds = {key(column.name): column.kind for column in columns}
        cells = [(value, kinds[key(name)]) for name, value in rows.items() if key(name) in kinds]
        # A list of texts may be a list column's cell or its cells, so the other columns decide.
        deciding = [pair for pair in cells if pair[1] not in ("list", "vector")] or cells
        if not deciding or any(is_cell(*pair) for pair in deciding):
            rows = [rows]
        else:
            rows = {
                k: list(np.asarray(v)) if np.ndim(getattr(v, "shape", 0)) else v
                for k, v in rows.items()
            }
    elif not (isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows)):
        return rows
    try:
        return pd.DataFrame(rows, dtype=object).infer_objects()
    except ValueError as error:
        raise UserError(f"Cannot read the rows: {error}.") from None


def _is_same(path: Path, other: Path) -> bool:
    return str(path) == str(other) if is_url(path) or is_url(other) else path.samefile(other)


def _is_in(path: Path, folder: Path) -> bool:
    return PurePath(str(path)).is_relative_to(str(folder))


def _matches(path: Path, pattern: Path) -> bool:
    """`fnmatch` alone would let a `*` reach into other folders."""
    path = Path(str(path))
    is_deep = "**" in pattern.parts or len(path.parts) == len(pattern.parts)
    return is_deep and fnmatch.fnmatch(str(path), str(pattern).replace("**/", "*"))


def _with_index(rows: Any, wanted: list[str]) -> Any:
    """A feature may have become a pandas frame's index."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    levels = [name for name in rows.index.names if name in wanted and name not in rows]
    return rows.assign(**{name: rows.index.get_level_values(name) for name in levels})
