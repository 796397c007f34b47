"""A run from start to end."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from mgtl_tf.atomic import remove, write_json
from mgtl_tf.data.dataset import Data, prepare
from mgtl_tf.data.giveaways import giveaways
from mgtl_tf.data.inputs import Inputs
from mgtl_tf.methods.target_only import TargetOnly
from mgtl_tf.report.page import Report
from mgtl_tf.runs import warm_start
from mgtl_tf.runs.fitting import Fitted, build, fit
from mgtl_tf.runs.folder import FORMAT_VERSION, RunFolder
from mgtl_tf.runs.settings import Settings
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.serving.export import export
from mgtl_tf.training.summaries import Summaries

CHECKED_ROWS = 512


def fingerprint(settings: Settings, inputs: Inputs) -> dict[str, str]:
    prints = inputs.fingerprints()
    for role, path in settings.task.files().items():
        with Path(path).expanduser().open("rb") as file:
            prints[role] = hashlib.file_digest(file, "sha256").hexdigest()
    return prints


def train(settings: Settings, inputs: Inputs, quiet: bool = False) -> RunFolder:
    """Trains, or resumes; a finished run is returned untouched."""
    say = Summaries(None, quiet).say
    earlier = EarlierRun(settings.warm_start) if settings.warm_start else None
    prints = fingerprint(settings, inputs) | (
        {"warm start": earlier.fingerprint} if earlier else {}
    )
    if settings.run_dir:
        folder = RunFolder(settings.run_dir)
    else:
        folder = RunFolder.named_after(f"{settings.task.name}-{settings.method.name}", prints)
    with folder.claim(prints):
        if folder.metrics.exists():
            say("This run is already finished, and stays as it is.")
        else:
            fit_encoder = partial(
                settings.task.fit_encoder, earlier=earlier.encoder if earlier else None
            )
            data = prepare(inputs, fit_encoder, folder.scratch)
            data.notes += _leaks(data)
            say("\n".join(describe(inputs, data)))
            _train_and_publish(settings, data, folder, prints, earlier, quiet)
    say("\n".join(_summary(folder)))
    return folder


def _train_and_publish(
    settings: Settings,
    data: Data,
    folder: RunFolder,
    prints: dict[str, str],
    earlier: EarlierRun | None,
    quiet: bool,
) -> None:
    networks = settings.task.networks(data)
    warmed = earlier.warm(networks, data.encoder) if earlier else networks
    methods = [build(settings.method, warmed, data, settings.seed)]
    if settings.method.name != TargetOnly.name and data.target.weight:
        methods.append(build(TargetOnly, networks, data, settings.seed))
    report = Report(data)
    config_text = folder.begin(prints)
    summaries = Summaries(folder.tensorboard, quiet)
    try:
        summaries.text("config", config_text)
        fitted = [
            fit(method, settings.seed, summaries, folder.checkpoints / f"{method.name}.npz")
            for method in methods
        ]
    finally:
        summaries.close()

    asked, baseline = fitted[0], fitted[1] if fitted[1:] else None
    fell_back = bool(settings.fall_back and baseline and asked.is_clearly_worse_than(baseline))
    delivered = fitted[fell_back]
    if asked.trainer.diverged:
        data.notes.append(f"{asked.trainer.diverged} The best model until then is kept.")
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "method": asked.method.name,
        "delivered": delivered.method.name,
        "fell_back_to_target_only": fell_back,
        "diverged": asked.trainer.diverged,
        "sources": data.source_names,
        **asked.effort(),
        **delivered.grades(),
        "models": {one.method.name: one.grades() for one in fitted},
        "notes": data.notes,
    }
    _export(folder, asked, delivered, 1 + (earlier.export_number if earlier else 0))
    report.write(folder.report, metrics, [one.evidence() for one in fitted])
    write_json(folder.metrics, metrics)


def _export(folder: RunFolder, asked: Fitted, delivered: Fitted, number: int) -> None:
    data, method, path = asked.method.data, asked.method, folder.exports / str(number)
    chunk = max(data.test_chunks, key=len)
    chunk = chunk.take(np.arange(min(len(chunk), CHECKED_ROWS)))
    ids = data.encoder.read(chunk)
    # Each is whole if it exists, and a resumed run would write the same again.
    if not path.exists():
        check = chunk, expit(delivered.logits(ids))
        export(path, data.encoder, delivered.probability, {"output": "probability"}, check)
    about = {"output": "keep_probability", "threshold": method.threshold, "bound": method.bound}
    for domain in range(1, data.domains if method.scores_source else 1):
        if not (path := folder.selectors / str(domain)).exists():
            score, check = (
                partial(method.source_score, domain=domain),
                (chunk, asked.source_scores(ids, domain)),
            )
            export(path, data.encoder, score, about | {"optional": data.target_only}, check)
    remove(folder.model)
    warm_start.store(folder.model, data.encoder, delivered.method.model)


def _leaks(data: Data) -> list[str]:
    rows = data.target.sample(20_000)
    rows = rows.take(rows.weight > 0)
    return [
        f"{data.encoder.fields[field].name!r} alone predicts the label (AUC {auc:.3f}). If it is "
        "not known at prediction time, add it to Columns.ignore."
        for field, auc in giveaways(data.encoder.layout, rows.ids, rows.label).items()
    ]


def describe(inputs: Inputs, data: Data) -> Iterator[str]:
    names = ", ".join(data.source_names)
    yield f"Source: {len(data.source):,} rows, {data.source.base_rate:.1%} positive, from {names}"
    yield (
        f"Target: {len(data.target):,} training rows, {data.target.base_rate:.1%} positive, "
        f"from {inputs.target.name}; {len(data.validation.ids):,} validation, "
        f"{len(data.test.ids):,} test"
    )
    by_kind: dict[str, list[str]] = defaultdict(list)
    for column in data.encoder.columns:
        by_kind[column.kind].append(column.name)
    by_kind["unused, as the target lacks them"] = list(data.source_only)
    by_kind["missing in a source"] = list(data.target_only)
    yield from (f"  {kind}: {', '.join(names)}" for kind, names in by_kind.items() if names)
    yield from (f"Note: {note}" for note in data.notes)


def _summary(folder: RunFolder) -> Iterator[str]:
    metrics = folder.read_metrics()
    width = max(map(len, metrics["models"]))
    yield f"\n{'':{width}}  validation AUC  test AUC  accuracy  log loss"
    for name, grades in metrics["models"].items():
        test = grades["test"]
        yield (
            f"{name:{width}}  {grades['validation']['auc']:14.4f}  {test['auc']:8.4f}"
            f"  {test['accuracy']:8.4f}  {test['logloss']:8.4f}"
        )
    speed = math.floor(metrics["rows_per_second"])
    yield f"Kept {metrics['keep_rate']:.0%} of the source; trained at {speed:,} rows/s."
    if metrics["diverged"]:
        yield f"{metrics['diverged']} The best model until then is kept."
    if metrics["fell_back_to_target_only"]:
        yield "On validation the source clearly did harm, so the target-only model is delivered."
    yield f"Model:  {folder.latest_export}\nReport: {folder.report}"
