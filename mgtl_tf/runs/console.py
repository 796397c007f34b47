"""What a run prints before and after training."""

import math
from collections import defaultdict
from collections.abc import Iterator

from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.runs.folder import RunFolder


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


def summary(folder: RunFolder) -> Iterator[str]:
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
    yield f"Model:  {folder.export}\nReport: {folder.report}"
