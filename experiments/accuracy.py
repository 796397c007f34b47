"""Test AUC of the model that the default delivers, beside a single tower, CatBoost and LightGBM.

    pip install catboost lightgbm
    python -m experiments.accuracy TASK… [--cut=tenth|few_rows] [--models=default,catboost]

`tenth` keeps a tenth of the source. `few_rows` also splits each id of a large category at random
into several, so that each has about 10 rows.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments import catboost_peer, lightgbm_peer
from experiments.common import Task, parse, show, stored
from mgtl_tf.data.features.layout import LARGE_FROM_IDS
from mgtl_tf.data.io.inputs import ROLES
from mgtl_tf.data.store.dataset import prepare
from mgtl_tf.resolve import resolve
from mgtl_tf.runs.candidates import Candidates, deliver
from mgtl_tf.runs.publish import Results
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.summaries import Summaries

ROWS_PER_ID = 10
OURS = {"default": [], "single": ["Rec.members={}"]}
PEERS = {"catboost": catboost_peer.picked, "lightgbm": lightgbm_peer.picked}


def parts_of(task: Task) -> list[pd.DataFrame]:
    parts, rng = lightgbm_peer.read(task.folder), np.random.default_rng(0)
    parts[0] = pd.read_parquet(task.source).drop(columns="harmful", errors="ignore")
    if task.args.cut != "whole":
        parts[0] = parts[0].sample(frac=0.1, random_state=0)
    for name in parts[0].select_dtypes("str") if task.args.cut == "few_rows" else ():
        counts = pd.concat(parts[:2])[name].value_counts()
        for rows in parts if len(counts) >= LARGE_FROM_IDS else ():
            ways = np.ceil(rows[name].map(counts).fillna(1) / ROWS_PER_ID).astype(int)
            rows[name] += "-" + rng.integers(ways).astype(str)
    return parts


def ours(task: Task, params: list[str], seed: int) -> dict[str, Any]:
    """A run's metrics.json, without the time that its exports would take."""
    tables = dict(zip(ROLES, parts_of(task), strict=True))
    config = resolve(["gin/rec.gin"], [*task.args.gin_param, *params], seed=seed, **tables)
    with tempfile.TemporaryDirectory() as scratch:
        data = prepare(config.open_inputs(), config.settings.task, config.rules, Path(scratch))
        fitted = Candidates(config, data, Distribution(), None, None).train(Summaries(None, True))
        delivered = deliver(fitted, config.settings.fall_back)
        return Results(fitted, delivered, delivered, 1).metrics()


def figures(task: Task) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def cached(name: str, measure: Callable[[], dict]) -> dict[str, Any]:
        return stored(task.args.out / f"{name}.json", measure)

    for model in task.args.models.split(","):
        name = f"{task.name}-{task.args.cut}-{model}"
        if model in PEERS:
            found[model] = cached(name, lambda m=model: PEERS[m](parts_of(task)))["test auc"]  # type: ignore[misc]
            continue
        names = {seed: f"{name}-{seed}" for seed in range(task.args.seeds)}
        runs = [cached(n, partial(ours, task, OURS[model], seed)) for seed, n in names.items()]
        aucs = pd.Series([run["test"]["auc"] for run in runs])
        found |= {model: aucs.mean(), f"{model} sd": aucs.std()}
        if model == "default":
            found["target alone"] = np.mean(
                [r["models"]["target_only"]["test"]["auc"] for r in runs]
            )
            found["the source"] = " / ".join(sorted({run["verdict"]["source"] for run in runs}))
    return found


def main() -> None:
    tasks, args = parse(__doc__, cut="whole", models=",".join([*OURS, *PEERS]))
    if args.cut not in ("whole", "tenth", "few_rows"):
        raise SystemExit("--cut is whole, tenth or few_rows.")
    table = pd.DataFrame.from_dict({task.name: figures(task) for task in tasks}, "index")
    table.loc["mean"] = table.mean(numeric_only=True)
    show(table)


if __name__ == "__main__":
    main()
