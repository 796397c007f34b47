"""Turns trained models into a run folder's exports, report and metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mgtl_tf.atomic import publishing, remove, write_json
from mgtl_tf.data.features.drift import usual_columns
from mgtl_tf.models.base import precompute
from mgtl_tf.report import rules
from mgtl_tf.report.page import Report
from mgtl_tf.runs.contents import store_model
from mgtl_tf.runs.fitting import Fitted
from mgtl_tf.runs.folder import FORMAT_VERSION, RunFolder
from mgtl_tf.runs.selectors import SelectorExport
from mgtl_tf.serving.export import export

CHECKED_ROWS = 512


def publish(
    folder: RunFolder, fitted: Sequence[Fitted], report: Report, fall_back: bool, number: int
) -> None:
    """`fitted` is the method asked for, then any target-only model. `number` is the export's."""
    data = fitted[0].method.data
    asked, baseline = fitted[0], fitted[1] if fitted[1:] else None
    fell_back = bool(fall_back and baseline and asked.is_clearly_worse_than(baseline))
    delivered = fitted[fell_back]
    if asked.trainer.diverged:
        data.notes.append(f"{asked.trainer.diverged} The best model until then is kept.")
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "objective": data.objective.name,
        "classes": list(data.objective.classes),
        "method": asked.method.name,
        "delivered": delivered.method.name,
        "fell_back_to_target_only": fell_back,
        "diverged": asked.trainer.diverged,
        "export": number,
        "sources": data.source_names,
        "domain": None if data.context.domains is None else data.context.columns[0].name,
        **(effort := asked.effort()),
        **_findings(asked, effort.get("keep_rate_by_source", ())),
        **delivered.grades(),
        "models": {one.method.name: one.grades() for one in fitted},
        "notes": data.notes,
    }
    _export(folder, asked, delivered, number)
    report.write(folder.report, metrics, [one.evidence() for one in fitted])
    write_json(folder.metrics, metrics)


def _findings(fitted: Fitted, keep_rates: Sequence[float]) -> dict[str, Any]:
    method = fitted.method
    if method.findings is None:
        return {"rules": [], "verdict_by_source": None}
    kept = method.keep(fitted.example_scores)
    return {
        "rules": list(rules.rules(method.data, method.findings, kept)),
        "verdict_by_source": rules.verdicts(method.findings, keep_rates),
    }


def _export(folder: RunFolder, asked: Fitted, delivered: Fitted, number: int) -> None:
    data, method, path = asked.method.data, asked.method, folder.exports / str(number)
    # An attempt that was interrupted may have left some of these, from other weights.
    for entry in (path, folder.selectors, folder.model):
        remove(entry)
    assert data.target_chunk
    chunk = data.target_chunk.take(np.arange(min(len(data.target_chunk), CHECKED_ROWS)))

    # The checks come first, from the networks as they were trained.
    predicted = delivered.output_layer(delivered.uncalibrated(data.preprocessor.read(chunk)))
    selectors = SelectorExport.all_of(method, chunk)
    precompute([delivered.method.predictor, *(method.layers if selectors else ())])

    check = chunk, {name: values.numpy() for name, values in predicted.items()}
    about = {"usual": usual_columns(data.preprocessor, data.validation.ids)}
    export(path, data.preprocessor, delivered.predictions, about, check)
    for selector in selectors:
        selector.write(folder.selectors)
    with publishing(folder.model) as draft:
        draft.mkdir()
        store_model(draft, delivered.method, delivered.output_layer)
