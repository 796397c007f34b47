"""Methods × seeds on one data set."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import gin
import numpy as np
import pandas as pd
from scipy import stats

from mgtl_tf.atomic import publishing, remove, write_json, write_text
from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.store.dataset import Rules, prepare
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method
from mgtl_tf.report import figures
from mgtl_tf.runs import config, migrations
from mgtl_tf.runs.console import describe
from mgtl_tf.runs.fingerprints import fingerprints
from mgtl_tf.runs.fitting import build, fit
from mgtl_tf.runs.folder import RunFolder, own_settings
from mgtl_tf.runs.settings import Settings, settings
from mgtl_tf.training.distribution import Cluster, configured_workers
from mgtl_tf.training.metrics import differences


def compare(
    base: Settings,
    inputs: Inputs,
    methods: Sequence[str],
    seeds: int,
    switch_to: Callable[[str], None],
) -> pd.DataFrame:
    """Each result is stored as it comes, so a repeat does only what is missing, and more methods
    or seeds can be added later. There is no fallback here: each method stands for itself."""
    if not methods:
        raise UserError("Name at least one method in --methods.")
    if configured_workers().count > 1 or Cluster().devices > 1:
        raise UserError("compare runs on one device. Unset TF_CONFIG and Cluster.devices.")
    for name in methods:
        config.method_file(name)
    prints = fingerprints(base, inputs) | {"command": "compare"}
    folder = (
        RunFolder(base.run_dir) if base.run_dir else migrations.default_folder("compare", prints)
    )
    with folder.claim(migrations.fingerprints(folder, prints)):
        rules = migrations.first_rules(Rules()) if migrations.is_resuming_first(folder) else Rules()
        data = prepare(inputs, base.task, folder.scratch, rules=rules)
        networks = base.task.networks(data)
        print("\n".join(describe(inputs, data)))
        folder.begin(prints)

        @cache
        def result(name: str, seed: int) -> dict[str, Any]:
            path = _result_path(folder, name, seed)
            # The paper's control keeps as many rows as MGTL did.
            rate = result("mgtl", seed)["keep_rate"] if name == "random" else None
            switch_to(name)
            if rate is not None:
                gin.bind_parameter("RandomSelection.keep_rate", rate)
            _forget_if_changed(path)
            if not path.exists():
                method = build(settings().method, networks, data, seed)
                if migrations.is_resuming_first(folder):
                    migrations.set_aside_misfit(_beside(path, ".npz"), method)
                _train(method, seed, path)
            found = stored_result(folder, name, seed)
            print(
                f"  {name}, seed {seed}: validation AUC {found['validation']['auc']:.4f}",
                flush=True,
            )
            return found

        numbers = range(base.seed, base.seed + seeds)
        table = summarise({name: [result(name, n) for n in numbers] for name in methods}, data.test)
        text = _as_text(table)
        write_text(folder.path / "comparison.txt", text + "\n")
        write_text(folder.path / "comparison.csv", table.to_csv(index=False))
        with publishing(folder.path / "comparison.png") as draft:
            figures.comparison(table).savefig(draft, format="png", dpi=150)
    print(f"\n{text}\n\nWritten to {folder.path}/comparison.txt, .csv and .png")
    return table


def _result_path(folder: RunFolder, method: str, seed: int) -> Path:
    return folder.checkpoints / f"{method}-{seed}.result.npz"


def _beside(result: Path, suffix: str) -> Path:
    return result.with_suffix("").with_suffix(suffix)


def _forget_if_changed(result: Path) -> None:
    """A method's own gin file is no part of the comparison's identity, and may have been edited."""
    path, bound = _beside(result, ".json"), own_settings()
    if path.exists() and json.loads(path.read_bytes()) != bound:
        remove(result)
        remove(_beside(result, ".npz"))
    write_json(path, bound)


def stored_result(folder: RunFolder, method: str, seed: int) -> dict[str, Any]:
    """One run's grades, effort, `outcomes` and test `logits`."""
    with np.load(_result_path(folder, method, seed)) as stored:
        return json.loads(str(stored["figures"])) | {"logits": stored["logits"]}


def _train(method: Method, seed: int, path: Path) -> None:
    checkpoint = _beside(path, ".npz")
    fitted = fit(method, seed, checkpoint=checkpoint)
    outcomes = [asdict(outcome) for outcome in fitted.trainer.outcomes]
    found = fitted.grades() | fitted.effort() | {"outcomes": outcomes}
    with publishing(path) as draft, draft.open("wb") as file:
        np.savez(file, figures=json.dumps(found), logits=fitted.test_logits)
    remove(checkpoint)


def summarise(results: dict[str, list[dict[str, Any]]], test: Rows) -> pd.DataFrame:
    """One row per method, best first, each tested against the best of the others."""
    aucs = {name: np.array([run["test"]["auc"] for run in runs]) for name, runs in results.items()}
    ranked = sorted(results, key=lambda name: -aucs[name].mean())
    rows = []
    for name in ranked:
        runs = pd.json_normalize(results[name]).select_dtypes("number")
        row = {
            "method": name,
            "auc": runs["test.auc"].mean(),
            "auc_sd": runs["test.auc"].std(),
            "accuracy": runs["test.accuracy"].mean(),
            "logloss": runs["test.logloss"].mean(),
            "validation_auc": runs["validation.auc"].mean(),
            "keep_rate": runs["keep_rate"].mean(),
            "source_rows": round(runs["source_rows_trained"].mean()),
            "seconds": runs["training_seconds"].mean(),
        }
        if rival := next((other for other in ranked if other != name), None):
            gaps = aucs[name] - aucs[rival]
            logits = (np.mean([run["logits"] for run in results[n]], 0) for n in (name, rival))
            # Two sources of chance: which test rows were drawn, and which seeds.
            by_rows = differences(test, *logits)["auc"].error
            error = np.hypot(by_rows, stats.sem(gaps) if len(gaps) > 1 else 0)
            p = 2 * stats.norm.sf(abs(gaps.mean()) / error) if error else 1.0
            row |= {"against": rival, "auc_gap": gaps.mean(), "p": p}
        rows.append(row)
    return pd.DataFrame(rows)


def _as_text(table: pd.DataFrame) -> str:
    forms = {
        "keep_rate": "{:.0%}",
        "source_rows": "{:,}",
        "seconds": "{:.1f}",
        "auc_gap": "{:+.4f}",
    }
    formatters = {name: form.format for name, form in forms.items()}
    return table.to_string(index=False, formatters=formatters, float_format="{:.4f}".format)
