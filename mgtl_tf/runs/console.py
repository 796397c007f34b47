"""What a run prints before and after training."""

import math
from collections import defaultdict
from collections.abc import Iterator

from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.objectives import OBJECTIVES
from mgtl_tf.report.page import by_source, figure
from mgtl_tf.runs.contents import Contents


def describe(inputs: Inputs, data: Data) -> Iterator[str]:
    names, totals = ", ".join(table.name for table in inputs.sources), data.label_totals
    names += f", as {len(data.source_names)} by {inputs.domain}" * bool(inputs.domain)
    source = data.objective.describe(totals[1:].sum(0))
    target = data.objective.describe(totals[0]) if data.target.weight else "no labels"
    yield f"Source: {len(data.source):,} rows, {source}, from {names}"
    yield (
        f"Target: {len(data.target):,} training rows, {target}, "
        f"from {inputs.target.name}; {len(data.validation.ids):,} validation, "
        f"{len(data.test.ids):,} test"
    )
    by_kind: dict[str, list[str]] = defaultdict(list)
    for column in data.preprocessor.columns:
        by_kind[column.kind].append(column.name)
    by_kind["for the selector only, not the model"] = list(data.source_only)
    by_kind["missing in a source"] = list(data.target_only)
    yield from (f"  {kind}: {', '.join(names)}" for kind, names in by_kind.items() if names)
    yield from (f"Note: {note}" for note in data.notes)


def summary(contents: Contents) -> Iterator[str]:
    metrics = contents.metrics()
    models = metrics["models"]
    if len({name.partition(".")[0] for name in metrics.get("members", ())}) > 1:
        models = {"delivered": metrics} | models
    objective, width = OBJECTIVES[metrics["objective"]], max(map(len, models))
    first, *others = dict.fromkeys([objective.headline, *objective.metrics])
    columns = {f"{part} {first.title}": (part, first.name) for part in ("validation", "test")}
    columns |= {metric.title.rjust(8): ("test", metric.name) for metric in others}
    yield f"\n{'':{width}}  {'  '.join(columns)}"
    for name, grades in models.items():
        cells = (figure(grades[part][key]).rjust(len(t)) for t, (part, key) in columns.items())
        yield f"{name:{width}}  {'  '.join(cells)}"
    speed = math.floor(metrics["rows_per_second"])
    yield f"Kept {metrics['keep_rate']:.0%} of the source; trained at {speed:,} rows/s."
    if "budget" in metrics:
        yield f"The encoder trained on {metrics['budget']:,} of those rows (Pretrained.budget)."
    for rule in metrics["rules"]:
        yield f"  Dropped: {rule['text']}.\n    {rule['evidence']}"
    for name, rate, verdict in by_source(metrics):
        yield f"  {name}: {rate:.0%} kept" + f"; it {verdict}" * bool(verdict)
    if metrics["diverged"]:
        yield f"{metrics['diverged']} The best model until then is kept."
    if metrics["fell_back_to_target_only"]:
        yield "On validation the source did harm, so the target-only model is delivered."
    if metrics["refit"]:
        yield "The exported model was then trained again, on the held-out rows too."
    if verdict := metrics["verdict"]:
        yield from filter(None, [verdict["recommendation"], verdict["caution"]])
    yield f"Model:  {contents.export()}\nReport: {contents.folder.report}"
