"""Test AUC from two workers on loopback, and from two logical CPU devices, against one."""

import argparse
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from experiments.benchmark.loopback import cluster
from experiments.benchmark.processes import mgtl
from experiments.common import Task, mean
from mgtl_tf.runs.folder import RunFolder


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for task in (Task(given, args) for given in args.tasks):
        figures: dict[str, Any] = {"task": task.name}
        for name, workers, devices in (("one", 1, 1), ("2 workers", 2, 1), ("2 devices", 1, 2)):
            runs = [_train(task, cluster(workers), devices, seed) for seed in range(args.seeds)]
            figures[name] = mean([run["models"]["mgtl"] for run in runs])
            figures[f"{name}, rows/s"] = round(sum(r["rows_per_second"] for r in runs) / len(runs))
        yield figures


def _train(task: Task, workers: Sequence[Mapping[str, str]], devices: int, seed: int) -> dict:
    options = f"--gin_file={task.gin_file}", f"--gin_param=Cluster.devices={devices}"
    with tempfile.TemporaryDirectory() as run_dir, ThreadPoolExecutor(len(workers)) as pool:
        flags = task.flags() | {"seed": seed, "run_dir": run_dir}
        list(pool.map(lambda env: mgtl(*options, env=env, **flags), workers))
        return RunFolder(run_dir).read_metrics()
