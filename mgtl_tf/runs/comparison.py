"""Methods × seeds on one data set."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mgtl_tf.atomic import publishing, remove, write_json, write_text
from mgtl_tf.data.store.dataset import Data, prepare
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Setup
from mgtl_tf.paths import is_url
from mgtl_tf.report import figures
from mgtl_tf.report.page import figure
from mgtl_tf.runs import migrations
from mgtl_tf.runs.config import Config
from mgtl_tf.runs.console import describe
from mgtl_tf.runs.contents import Contents
from mgtl_tf.runs.fingerprints import fingerprints
from mgtl_tf.runs.fitting import build, train_method
from mgtl_tf.runs.folder import FORMAT_VERSION, RunFolder
from mgtl_tf.runs.home import Home
from mgtl_tf.runs.sweeps import Entry


def compare(base: Config, entries: Sequence[Entry], seeds: int) -> pd.DataFrame:
    """Each result is stored as it comes, so a repeat does only what is missing, and more methods,
    values or seeds can be added later. Each method stands for itself, with no candidates."""
    if base.settings.refit:
        raise UserError("compare delivers no model, so it has none to refit.")
    if is_url(base.settings.run_dir or ""):
        raise UserError("compare stores each result as it comes, so its --run_dir has to be local.")
    if base.cluster.workers > 1 or base.cluster.devices > 1:
        raise UserError("compare runs on one device. Unset TF_CONFIG and Cluster.devices.")
    inputs, task = base.open_inputs(), base.settings.task
    data_identity = fingerprints(task, inputs) | {"command": "compare"}
    home = Home(base, "compare", data_identity)
    folder = home.folder
    with home.claim():
        begun = migrations.as_begun(folder) if folder.has_work else Contents(folder)
        prepared: dict[str, Data] = {}

        def data_of(config: Config, binding: str = "") -> Data:
            """The features may depend on a swept setting; the held-out rows may not."""
            key = (
                binding if re.match(r"(Rec|Text|Pretrained|Columns|Vocabulary)\.", binding) else ""
            )
            if key not in prepared:
                place, rules = folder.scratch / str(len(prepared) or ""), begun.rules(config.rules)
                prepared[key] = prepare(inputs, config.settings.task, rules, place)
            if not np.array_equal(prepared[key].test.label, prepared[""].test.label):
                raise UserError(f"{binding} changes the test rows, so it cannot be compared.")
            return prepared[key]

        data = data_of(base)
        headline = data.objective.headline
        print("\n".join(describe(inputs, data)))
        home.begin()

        def result(entry: Entry, seed: int) -> dict[str, Any]:
            path = _result_path(folder, entry.name, seed)
            config = entry.config.without_ensemble() if begun.has_no_ensemble else entry.config
            make = config.settings.method
            if entry.leader:
                rate = result(entry.leader, seed)["keep_rate"]
                make, config = partial(make, keep_rate=rate), _with_keep_rate(config, rate)
            _forget_if_changed(path, config)
            if not path.exists():
                own = data_of(config, entry.binding)
                setup = Setup(config.settings.task.networks(own), own, config.recipe)
                _train(build(make, setup, seed), seed, path)
            found = stored_result(folder, entry.name, seed)
            value = figure(found["validation"][headline.name])
            print(f"  {entry.name}, seed {seed}: validation {headline.title} {value}", flush=True)
            return found

        numbers = range(base.settings.seed, base.settings.seed + seeds)
        table = summarise({one.name: [result(one, n) for n in numbers] for one in entries}, data)
        text = _as_text(table)
        write_text(folder.path / "comparison.txt", text + "\n")
        write_text(folder.path / "comparison.csv", table.to_csv(index=False))
        with publishing(folder.path / "comparison.png") as draft:
            figures.comparison(table, headline).savefig(draft, format="png", dpi=150)
    print(f"\n{text}\n\nWritten to {folder.path}/comparison.txt, .csv and .png")
    return table


def _result_path(folder: RunFolder, name: str, seed: int) -> Path:
    method, _, binding = name.partition(" ")
    swept = f"-{hashlib.sha256(binding.encode()).hexdigest()[:12]}" * bool(binding)
    return folder.checkpoints / f"{method}{swept}-{seed}.result.npz"


def _beside(result: Path, suffix: str) -> Path:
    return result.with_suffix("").with_suffix(suffix)


def _with_keep_rate(config: Config, rate: float) -> Config:
    return replace(config, values={**config.values, "RandomSelection.keep_rate": repr(rate)})


def _forget_if_changed(result: Path, config: Config) -> None:
    """A method's own gin file is no part of the comparison's identity, and may have been edited."""
    path = _beside(result, ".json")
    if path.exists() and migrations.result_settings(path, config) != config.values:
        remove(result)
        remove(_beside(result, ".npz"))
    write_json(path, {"format_version": FORMAT_VERSION, "settings": dict(config.values)})


def stored_result(folder: RunFolder, name: str, seed: int) -> dict[str, Any]:
    """One run's grades, effort, `outcomes` and test `outputs`."""
    with np.load(_result_path(folder, name, seed)) as stored:
        return json.loads(str(stored["figures"])) | {"outputs": migrations.result_outputs(stored)}


def _train(method: Method, seed: int, path: Path) -> None:
    checkpoint = _beside(path, ".npz")
    fitted = train_method(method, seed, checkpoint=checkpoint)
    outcomes = [asdict(outcome) for outcome in fitted.trainer.outcomes]
    found = fitted.grades() | fitted.effort() | {"outcomes": outcomes}
    with publishing(path) as draft, draft.open("wb") as file:
        np.savez(file, figures=json.dumps(found), outputs=fitted.test_outputs)
    remove(checkpoint)


def summarise(results: dict[str, list[dict[str, Any]]], data: Data) -> pd.DataFrame:
    """One row per method, best first, each tested against the best of the others."""
    objective, metric = data.objective, data.objective.headline
    key, sign = metric.name, -1 if metric.higher_is_better else 1
    grades = {name: np.array([run["test"][key] for run in runs]) for name, runs in results.items()}
    ranked = sorted(results, key=lambda name: sign * grades[name].mean())
    rows = []
    for name in ranked:
        runs = pd.json_normalize(results[name]).select_dtypes("number")
        row = {
            "method": name,
            key: runs[f"test.{key}"].mean(),
            f"{key}_sd": runs[f"test.{key}"].std(),
            **{other.name: runs[f"test.{other.name}"].mean() for other in objective.metrics},
            f"validation_{key}": runs[f"validation.{key}"].mean(),
            "keep_rate": runs["keep_rate"].mean(),
            "source_rows": round(runs["source_rows_trained"].mean()),
            "seconds": runs["training_seconds"].mean(),
        }
        if rival := next((other for other in ranked if other != name), None):
            gaps = grades[name] - grades[rival]
            outputs = (np.mean([run["outputs"] for run in results[n]], 0) for n in (name, rival))
            # Two sources of chance: which test rows were drawn, and which seeds.
            by_rows = objective.difference(metric, data.test, *outputs).error
            error = np.hypot(by_rows, stats.sem(gaps) if len(gaps) > 1 else 0)
            p = 2 * stats.norm.sf(abs(gaps.mean()) / error) if error else 1.0
            row |= {"against": rival, f"{key}_gap": gaps.mean(), "p": p}
        rows.append(row)
    return pd.DataFrame(rows)


def _as_text(table: pd.DataFrame) -> str:
    forms = {"keep_rate": "{:.0%}", "source_rows": "{:,}", "seconds": "{:.1f}", "p": "{:.4f}"}
    formatters: dict[Any, Any] = {name: form.format for name, form in forms.items()}
    formatters |= {name: partial(figure, sign="+") for name in table if str(name).endswith("_gap")}
    return table.to_string(index=False, formatters=formatters, float_format=figure)
