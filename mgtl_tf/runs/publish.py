"""Turns trained models into a run folder's exports, report and metrics."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from mgtl_tf.atomic import remove, write_json
from mgtl_tf.data.features.drift import Usual
from mgtl_tf.report.page import Report
from mgtl_tf.runs import warm_start
from mgtl_tf.runs.fitting import Fitted
from mgtl_tf.runs.folder import FORMAT_VERSION, RunFolder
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
        "method": asked.method.name,
        "delivered": delivered.method.name,
        "fell_back_to_target_only": fell_back,
        "diverged": asked.trainer.diverged,
        "export": number,
        "sources": data.source_names,
        **asked.effort(),
        **delivered.grades(),
        "models": {one.method.name: one.grades() for one in fitted},
        "notes": data.notes,
    }
    _export(folder, asked, delivered, number)
    report.write(folder.report, metrics, [one.evidence() for one in fitted])
    write_json(folder.metrics, metrics)


def _export(folder: RunFolder, asked: Fitted, delivered: Fitted, number: int) -> None:
    data, method, path = asked.method.data, asked.method, folder.exports / str(number)
    # An attempt that was interrupted may have left some of these, from other weights.
    for entry in (path, folder.selectors, folder.model):
        remove(entry)
    assert data.target_chunk
    chunk = data.target_chunk.take(np.arange(min(len(data.target_chunk), CHECKED_ROWS)))
    ids = data.encoder.read(chunk)

    def usual(rows: np.ndarray) -> list[dict[str, Any]]:
        return [asdict(Usual.of(column, data.encoder, rows)) for column in data.encoder.columns]

    about: dict[str, Any] = {"output": "probability", "usual": usual(data.validation.ids)}
    export(path, data.encoder, delivered.probability, about, (chunk, expit(delivered.logits(ids))))
    examples = data.example_rows
    for domain in range(1, data.domains if method.scores_source else 1):
        about = {
            "output": "keep_probability",
            "threshold": method.threshold,
            "bound": method.bound,
            "optional": data.target_only,
            "usual": usual(examples.ids[examples.domain == domain]),
        }
        score, check = partial(method.source_score, domain=domain), asked.source_scores(ids, domain)
        export(folder.selectors / str(domain), data.encoder, score, about, (chunk, check), False)
    warm_start.store(folder.model, data, delivered.method.model)
