"""Turns trained models into a run folder's exports, report and metrics."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgtl_tf.atomic import publishing, remove, write_json, write_text
from mgtl_tf.data.features.drift import usual_columns
from mgtl_tf.methods.baselines.target_only import TargetOnly
from mgtl_tf.models.base import precompute
from mgtl_tf.report import rules
from mgtl_tf.report.evidence import Evidence
from mgtl_tf.report.page import Report
from mgtl_tf.report.reliance import reliance
from mgtl_tf.report.verdict import Verdict
from mgtl_tf.runs.contents import store_model
from mgtl_tf.runs.fitting import Fitted
from mgtl_tf.runs.folder import FORMAT_VERSION, RunFolder
from mgtl_tf.runs.grading import Blend
from mgtl_tf.runs.selectors import SelectorExport
from mgtl_tf.serving.export import export
from mgtl_tf.training.stopwatch import Stopwatch

CHECKED_ROWS = 512
CROSS_ENCODER_SHARE = 1 / 16  # of the rows that are checked or shuffled, since it scores slowly


@dataclass
class Results:
    fitted: Sequence[Fitted]  # the method asked for, then those that it is held against
    graded: Blend  # what is made of them
    exported: Blend  # that, or its refit
    number: int  # the export's

    def metrics(self) -> dict[str, Any]:
        asked, graded, data = self.fitted[0], self.graded, self.graded.data
        shares, name = graded.shares_by_method, asked.method.name
        delivered = name if name in shares else next(iter(shares))
        fell_back = delivered == TargetOnly.name != name
        alone = self.fitted[-1].test_outputs if self.fitted[1:] else None
        leans_on, outputs = reliance(data, graded.outputs, self._share), graded.test_outputs
        with_source = asked.test_outputs if fell_back else outputs
        diverged = asked.trainer.diverged
        return {
            "format_version": FORMAT_VERSION,
            "objective": data.objective.name,
            "classes": list(data.objective.classes),
            "method": name,
            "delivered": delivered,
            "fell_back_to_target_only": fell_back,
            "members": {f"{m}.{n}".rstrip("."): s for m in shares for n, s in shares[m].items()},
            "refit": self.exported is not graded,
            "diverged": diverged,
            "export": self.number,
            "sources": data.source_names,
            "domain": None if data.context.domains is None else data.context.columns[0].name,
            **(effort := asked.effort()),
            **_findings(asked, effort.get("keep_rate_by_source", ())),
            **graded.grades(),
            "models": {one.method.name: one.grades() for one in self.fitted},
            "verdict": Verdict(data, outputs, with_source, alone, leans_on).to_json(),
            "leans_on": leans_on,
            "notes": data.notes
            + [f"{diverged} The best model until then is kept."] * bool(diverged),
        }

    def publish(
        self, folder: RunFolder, report: Report, metrics: dict[str, Any], stopwatch: Stopwatch
    ) -> None:
        asked = self.fitted[0]
        # A cross-encoder does not validate as it trains, and the game's curves are not its own.
        has_curves = not asked.method.cross_encoder
        models = [
            Evidence(one.method.name, one.test_outputs, one.trainer.outcomes * has_curves)
            for one in self.fitted
        ]
        selection = asked.example_scores, asked.method.threshold
        about = metrics, self.graded.test_outputs, models, *selection
        # An attempt that was interrupted may have left some of these, from other weights.
        for entry in (folder.exports / str(self.number), folder.selectors, folder.model):
            remove(entry)
        with stopwatch.stage("report"), ThreadPoolExecutor() as beside:
            jobs = (
                beside.submit(report.write, folder.report, *about),
                beside.submit(self._store, folder),
            )
            with stopwatch.stage("exports"):
                self._export(folder)
            for job in jobs:
                job.result()
        write_text(folder.held_out, json.dumps(self.graded.data.held_out))
        write_json(folder.metrics, metrics | {"seconds": stopwatch.seconds()})

    @property
    def _share(self) -> float:
        return CROSS_ENCODER_SHARE if self.fitted[0].method.cross_encoder else 1

    def _export(self, folder: RunFolder) -> None:
        model, method = self.exported, self.fitted[0].method
        path = folder.exports / str(self.number)
        data = model.data
        assert data.target_chunk
        checked = round(CHECKED_ROWS * self._share)
        chunk = data.target_chunk.take(np.arange(min(len(data.target_chunk), checked)))

        # The checks come first, from the networks as they were trained.
        predicted = model.output_layer(model.uncalibrated(data.preprocessor.read(chunk)))
        selectors = SelectorExport.all_of(method, chunk)
        scoring = [layer for layer in method.layers if layer is not method.ensemble]
        precompute([model.predictor, *(scoring if selectors else ())])

        check = chunk, {name: values.numpy() for name, values in predicted.items()}
        export(path, data.preprocessor, model.predictions, {"usual": self._usual()}, check)
        for selector in selectors:
            selector.write(folder.selectors)

    def _store(self, folder: RunFolder) -> None:
        model = self.exported
        with publishing(folder.model) as draft:
            draft.mkdir()
            store_model(draft, model.data, model.predictor, model.output_layer)

    def _usual(self) -> list[dict[str, Any]]:
        """A refit has seen every row, so how many values are new is known from before it."""
        graded, data = self.graded.data, self.exported.data
        before = usual_columns(graded.preprocessor, graded.validation.ids)
        unseen = {usual["name"]: {"unseen_share": usual["unseen_share"]} for usual in before}
        found = usual_columns(data.preprocessor, data.validation.ids, data.target.id_counts)
        return [usual | unseen.get(usual["name"], {}) for usual in found]


def _findings(fitted: Fitted, keep_rates: Sequence[float]) -> dict[str, Any]:
    method = fitted.method
    if method.findings is None:
        return {"rules": [], "verdict_by_source": None}
    kept = method.keep(fitted.example_scores)
    return {
        "rules": list(rules.rules(method.data, method.findings, kept)),
        "verdict_by_source": rules.verdicts(method.findings, keep_rates),
    }
