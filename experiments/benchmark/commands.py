"""The whole command on each task, beside CatBoost and another checkout's command."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from experiments import catboost_peer, lightgbm_peer
from experiments.benchmark.processes import mgtl
from experiments.common import Task


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    checkouts = {"ours": Path()} | ({"other": args.against} if args.against else {})
    for task in (Task(given, args) for given in args.tasks):
        found: dict[str, Any] = {"task": task.name}
        for name, checkout in checkouts.items():
            seconds, metrics = _train(task, checkout)
            found |= {f"{name}, s": round(seconds), f"{name}, AUC": metrics["test"]["auc"]}
            if name == "ours":
                print(task.name, metrics["seconds"], flush=True)
        if task.given != "simulated":
            started = time.perf_counter()
            auc = catboost_peer.picked(lightgbm_peer.read(task.folder))["test auc"]
            found |= {"CatBoost, s": round(time.perf_counter() - started), "CatBoost, AUC": auc}
        yield found


def _train(task: Task, checkout: Path) -> tuple[float, dict[str, Any]]:
    flags: dict[str, Any] = {
        name: Path(path).absolute() for name, path in task.flags().items() if path
    }
    size = ["--gin_param=source/Simulated.rows=2000000"] * (task.given == "simulated")
    with tempfile.TemporaryDirectory() as scratch, chdir(checkout):
        run_dir = Path(scratch, "run")
        seconds = mgtl("--gin_file=gin/rec.gin", *size, run_dir=run_dir, **flags).seconds
        return seconds, json.loads((run_dir / "metrics.json").read_bytes())
