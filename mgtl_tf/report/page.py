"""report.html: did the source help, which rows were dropped, and why?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa

from mgtl_tf.atomic import write_text
from mgtl_tf.bounds import NonNegativeInt
from mgtl_tf.data.features.fields import ANONYMOUS_ROWS
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.cells import as_text
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.row_keys import cell_keys
from mgtl_tf.data.store.dataset import EXAMPLE_ROWS, Data
from mgtl_tf.report import evidence, figures
from mgtl_tf.report.evidence import Evidence
from mgtl_tf.selection import is_kept

SHOWN = 10


@dataclass(frozen=True)
class ReportSettings:
    """What report.html shows.

    Args:
        group_column: a column within whose groups the model is graded too. None is
            `Split.group_column`.
        example_rows: how many of the lowest and of the highest scored source rows to quote in
            full, whoever's they are.
    """

    group_column: str | None = None
    example_rows: NonNegativeInt = 0


class Report:
    def __init__(self, data: Data, settings: ReportSettings, split_group: str | None) -> None:
        self.data, self.example_rows = data, settings.example_rows
        self.group_column = settings.group_column or split_group
        # Read now, so that a wrong name fails before training.
        self.groups = _groups(data.test_chunks, self.group_column) if self.group_column else None

    def write(self, path: Path, metrics: Mapping[str, Any], models: Sequence[Evidence]) -> None:
        """`models` is the one asked for, then the target-only one if that is another."""
        test, objective = self.data.test, self.data.objective
        outputs = [model.test_outputs for model in models]
        points = [objective.calibration_points(test, one) for one in outputs]
        explained = sum(rule["share"] for rule in metrics["rules"])
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("mgtl_tf.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        environment.filters |= {"f": format, "metric": figure}
        page = environment.get_template("page.html").render(
            data=self.data,
            metrics=metrics,
            models=models,
            sources=by_source(metrics),
            objective=objective,
            gaps={m.name: objective.difference(m, test, *outputs) for m in objective.metrics}
            if len(models) == 2
            else None,
            means=[np.average(one, 1, test.weight) for one in points],
            groups=self._by_group(outputs),
            learning=figures.as_uri(figures.learning(objective, models)),
            calibration=figures.as_uri(figures.calibration(objective, test, models)),
            **self._selection(models[0], 1 - metrics["keep_rate"] - explained > 0.01),
        )
        write_text(path, page)

    def _by_group(self, outputs: Sequence[np.ndarray]) -> dict[str, Any] | None:
        if self.groups is None or self.group_column is None:
            return None
        table = evidence.by_group(self.data.objective, self.data.test, self.groups, outputs)
        chunks = self.data.test_chunks
        names = pa.concat_arrays([as_text(chunk.column(self.group_column)) for chunk in chunks])
        return {
            "column": self.group_column,
            "count": len(table),
            "mean": np.average(table[:, 2:], 0, table[:, 1]) if len(table) else [],
            "largest": [
                (names[int(np.argmax(self.groups == group))].as_py(), int(rows), grades)
                for group, rows, *grades in table[:SHOWN]
                if rows >= ANONYMOUS_ROWS
            ],
        }

    def _selection(self, model: Evidence, is_unexplained: bool) -> dict[str, Any]:
        data, ids, scores = self.data, self.data.example_rows.ids, model.source_scores
        groups, selection = {"source": ids, "target": data.target.sample(EXAMPLE_ROWS).ids}, None
        if scores is not None:
            kept, order = is_kept(scores, model.threshold), np.argsort(scores, kind="stable")
            groups |= {"kept": ids[kept], "dropped": ids[~kept]}
            values = evidence.telling_values(data.preprocessor, ids, kept) * is_unexplained
            selection = {
                "histogram": figures.as_uri(figures.scores(scores, model.threshold)),
                "most_dropped": [value for value in values[:SHOWN] if value.surprise < -3],
                "most_kept": [value for value in values[::-1][:SHOWN] if value.surprise > 3],
                "lowest": [self._example(row, scores) for row in order[: self.example_rows]],
                "highest": [self._example(row, scores) for row in order[::-1][: self.example_rows]],
            }
        fields = evidence.shifts(data.preprocessor, groups)
        shifts = figures.as_uri(figures.shifts(fields[:6])) if fields else None
        return {
            "selection": selection,
            "fields": fields[:20],
            "shifts": shifts,
            "sampled": len(ids),
        }

    def _example(self, row: int, scores: np.ndarray) -> dict[str, str]:
        """Only columns that the model reads: an ignored one may be private."""
        cells, place = {"score": f"{scores[row]:.3f}"}, row
        for chunk, _ in self.data.examples:
            if place < len(chunk):
                cells["label"] = as_text(chunk.column(self.data.objective.labels.column))[
                    place
                ].as_py()
                for column in self.data.preprocessor.columns[:30]:
                    value = (
                        chunk.column(column.name)[place].as_py() if column.name in chunk else None
                    )
                    cells[f" {column.name}"] = "" if value is None else str(value)
                break
            place -= len(chunk)
        return cells


def by_source(metrics: Mapping[str, Any]) -> list[tuple[str, float, str | None]]:
    """Each source's name, keep rate and verdict, if there is more to say than for the whole."""
    names, rates = metrics["sources"], metrics.get("keep_rate_by_source")
    if not rates or len(names) == 1 and not metrics["domain"]:
        return []
    return list(zip(names, rates, metrics["verdict_by_source"] or [None] * len(names), strict=True))


def figure(value: float, sign: str = "", like: float | None = None) -> str:
    """A metric's value. An error in the label's own units may be of any size. For a difference,
    `like` is the metric itself, whose size then sets the format."""
    size = abs(value if like is None else like)
    return format(value, sign + (",.1f" if size >= 1e3 else ".2e" if 0 < size < 1e-4 else ".4f"))


def _groups(chunks: Sequence[Chunk], name: str) -> np.ndarray:
    """Each row's group, numbered from 0."""
    column = Column(name, "category", fold_case=False)
    keys = [cell_keys(column.clean(column.read(chunk))) for chunk in chunks]
    return np.unique(np.concatenate(keys), return_inverse=True)[1]
