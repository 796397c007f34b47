"""report.html: what to do with the model, did the source help, which rows were dropped, and why?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mgtl_tf.atomic import write_text
from mgtl_tf.bounds import NonNegativeInt
from mgtl_tf.data.features.fields import ANONYMOUS_ROWS
from mgtl_tf.data.schema.cells import as_text
from mgtl_tf.data.schema.groups import Groups
from mgtl_tf.data.store.dataset import EXAMPLE_ROWS, Data
from mgtl_tf.report import decisions, evidence, figures
from mgtl_tf.report.evidence import Evidence
from mgtl_tf.report.verdict import guesses
from mgtl_tf.selection import is_kept

SHOWN = 10
OURS, GUESS = "this model", "always guessing"
TITLES = {"target_only": "target rows alone", "shared": "all source rows"}
ON_SELECTED = "selected source rows"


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
        column = settings.group_column or split_group
        # Read now, so that a wrong name fails before training.
        self.groups = Groups(column, data.test_chunks) if column else None

    def write(
        self,
        path: Path,
        metrics: Mapping[str, Any],
        outputs: np.ndarray,
        candidates: Sequence[Evidence],
        scores: np.ndarray | None,
        threshold: float,
    ) -> None:
        """`outputs` are the delivered model's on the test rows. `candidates` begin with the method
        asked for, and `scores` are what that makes of the data's example rows."""
        test, objective = self.data.test, self.data.objective
        titles = _titles(metrics, selects=scores is not None)
        models = {OURS: outputs}
        for one in candidates:
            if not np.array_equal(one.test_outputs, outputs):
                models[titles[one.name]] = one.test_outputs
        rivals, shares = models | {GUESS: guesses(self.data)}, Counter[str]()
        for member, share in metrics["members"].items():
            shares[titles[member.partition(".")[0]]] += share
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
            sources=by_source(metrics),
            objective=objective,
            shares=shares,
            models=models,
            grades={name: objective.evaluate(test, one) for name, one in rivals.items()},
            gaps={
                name: objective.difference(objective.headline, test, outputs, one)
                for name, one in list(rivals.items())[1:]
            },
            decisions=self._decisions(outputs),
            groups=self._by_group(list(models.values())),
            reliance=figures.as_uri(figures.reliance(metrics["leans_on"], objective.headline)),
            learning=candidates[0].outcomes
            and figures.as_uri(figures.learning(objective, candidates, titles)),
            calibration=figures.as_uri(figures.calibration(objective, test, outputs)),
            **self._selection(scores, threshold, 1 - metrics["keep_rate"] - explained > 0.01),
        )
        write_text(path, page)

    def _decisions(self, outputs: np.ndarray) -> list[decisions.Decision]:
        objective, test = self.data.objective, self.data.test
        if objective.classes:
            return decisions.by_class(test, outputs, objective.classes)
        return decisions.by_threshold(test, outputs) if objective.name == "binary" else []

    def _by_group(self, outputs: Sequence[np.ndarray]) -> dict[str, Any] | None:
        if self.groups is None:
            return None
        numbers, names = self.groups.numbered()
        table = evidence.by_group(self.data.objective, self.data.test, numbers, outputs)
        return {
            "column": self.groups.column,
            "count": len(table),
            "mean": np.average(table[:, 2:], 0, table[:, 1]) if len(table) else [],
            "largest": [
                (names[int(group)], int(rows), grades)
                for group, rows, *grades in table[:SHOWN]
                if rows >= ANONYMOUS_ROWS
            ],
        }

    def _selection(
        self, scores: np.ndarray | None, threshold: float, is_unexplained: bool
    ) -> dict[str, Any]:
        data, ids = self.data, self.data.example_rows.ids
        groups, selection = {"source": ids, "target": data.target.sample(EXAMPLE_ROWS).ids}, None
        if scores is not None:
            kept, order = is_kept(scores, threshold), np.argsort(scores, kind="stable")
            groups |= {"kept": ids[kept], "dropped": ids[~kept]}
            values = evidence.telling_values(data.preprocessor, ids, kept) * is_unexplained
            selection = {
                "histogram": figures.as_uri(figures.scores(scores, threshold)),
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


def _titles(metrics: Mapping[str, Any], selects: bool) -> dict[str, str]:
    """What each method's model has learnt from, in words."""
    name = metrics["method"]
    if "budget" in metrics:
        drawn = "selected" if selects else "random"
        return TITLES | {name: f"{metrics['budget']:,} {drawn} source rows"}
    if not selects:
        return {name: f"source rows, by the method {name}"} | TITLES
    is_whole = "shared" not in metrics["models"] and metrics["keep_rate"] > 0.99
    return {name: TITLES["shared"] if is_whole else ON_SELECTED} | TITLES
