"""report.html: did the source help, which rows were dropped, and why?"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gin
import jinja2
import numpy as np
import pyarrow as pa
from scipy.special import expit

from mgtl_tf.atomic import write_text
from mgtl_tf.bounds import Whole
from mgtl_tf.data.features.fields import ANONYMOUS_ROWS
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.cells import as_text
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.row_keys import cell_keys
from mgtl_tf.data.schema.splits import Split
from mgtl_tf.data.store.dataset import EXAMPLE_ROWS, Data
from mgtl_tf.report import evidence, figures
from mgtl_tf.report.evidence import Evidence
from mgtl_tf.training.metrics import differences

SHOWN = 10


@gin.configurable
class Report:
    """`group_column` (by default the split's) adds per-group AUC. `example_rows` quotes that
    many of the lowest and of the highest scored source rows, whoever's they are."""

    def __init__(
        self, data: Data, group_column: str | None = None, example_rows: Whole = 0
    ) -> None:
        self.data, self.example_rows = data, example_rows
        self.group_column = group_column or Split().group_column
        # Read now, so that a wrong name fails before training.
        self.groups = _groups(data.test_chunks, self.group_column) if self.group_column else None

    def write(self, path: Path, metrics: Mapping[str, Any], models: Sequence[Evidence]) -> None:
        """`models` is the one asked for, then the target-only one if that is another."""
        test, logits = self.data.test, [model.test_logits for model in models]
        observed = np.average(test.label, weights=test.weight)
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("mgtl_tf.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        environment.filters["f"] = format
        page = environment.get_template("page.html").render(
            data=self.data,
            metrics=metrics,
            models=models,
            gaps=differences(test, *logits) if len(models) == 2 else None,
            rate_ratios=[np.average(expit(z), weights=test.weight) / observed for z in logits],
            groups=self._by_group(logits),
            learning=figures.as_uri(figures.learning(models)),
            calibration=figures.as_uri(figures.calibration(test, models)),
            **self._selection(models[0]),
        )
        write_text(path, page)

    def _by_group(self, logits: Sequence[np.ndarray]) -> dict[str, Any] | None:
        if self.groups is None or self.group_column is None:
            return None
        table = evidence.group_aucs(self.data.test, self.groups, logits)
        chunks = self.data.test_chunks
        names = pa.concat_arrays([as_text(chunk.column(self.group_column)) for chunk in chunks])
        return {
            "column": self.group_column,
            "count": len(table),
            "mean": np.average(table[:, 2:], 0, table[:, 1]) if len(table) else [],
            "largest": [
                (names[int(np.argmax(self.groups == group))].as_py(), int(rows), aucs)
                for group, rows, *aucs in table[:SHOWN]
                if rows >= ANONYMOUS_ROWS
            ],
        }

    def _selection(self, model: Evidence) -> dict[str, Any]:
        data, ids, scores = self.data, self.data.example_rows.ids, model.source_scores
        groups, selection = {"source": ids, "target": data.target.sample(EXAMPLE_ROWS).ids}, None
        if scores is not None:
            kept, order = scores > model.threshold, np.argsort(scores, kind="stable")
            groups |= {"kept": ids[kept], "dropped": ids[~kept]}
            values = evidence.telling_values(data.encoder, ids, kept)
            selection = {
                "histogram": figures.as_uri(figures.scores(scores, model.threshold)),
                "most_dropped": [value for value in values[:SHOWN] if value.surprise < -3],
                "most_kept": [value for value in values[::-1][:SHOWN] if value.surprise > 3],
                "lowest": [self._example(row, scores) for row in order[: self.example_rows]],
                "highest": [self._example(row, scores) for row in order[::-1][: self.example_rows]],
            }
        fields = evidence.distributions(data.encoder, groups)
        shifts = figures.as_uri(figures.distributions(fields[:6])) if fields else None
        return {
            "selection": selection,
            "fields": fields[:20],
            "shifts": shifts,
            "sampled": len(ids),
        }

    def _example(self, row: int, scores: np.ndarray) -> dict[str, str]:
        """Only columns that the model reads: an ignored one may be private."""
        cells, place = {"score": f"{scores[row]:.3f}"}, row
        for chunk, rows in self.data.examples:
            if place < len(chunk):
                cells["label"] = str(int(rows.label[place]))
                for column in self.data.encoder.columns[:30]:
                    value = (
                        chunk.column(column.name)[place].as_py() if column.name in chunk else None
                    )
                    cells[f" {column.name}"] = "" if value is None else str(value)
                break
            place -= len(chunk)
        return cells


def _groups(chunks: Sequence[Chunk], name: str) -> np.ndarray:
    """Each row's group, numbered from 0."""
    column = Column(name, "category", fold_case=False)
    keys = [cell_keys(column.clean(column.read(chunk))) for chunk in chunks]
    return np.unique(np.concatenate(keys), return_inverse=True)[1]
