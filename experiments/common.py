"""What the experiments share: their arguments, and ways to train on a task folder."""

import argparse
import contextlib
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from mgtl_tf import api
from mgtl_tf.atomic import write_json
from mgtl_tf.data.store.dataset import prepare
from mgtl_tf.methods.base import Method, Setup
from mgtl_tf.resolve import resolve
from mgtl_tf.runs import fitting
from mgtl_tf.runs.comparison import stored_result
from mgtl_tf.runs.folder import RunFolder


@dataclass(frozen=True)
class Task:
    """`simulated`, or FOLDER[:SOURCE], a folder of source, train, validation and test.parquet."""

    given: str
    args: argparse.Namespace

    @property
    def folder(self) -> Path:
        return Path(self.given.partition(":")[0])

    @property
    def source(self) -> Path:
        return self.folder / f"{self.given.partition(':')[2] or 'source'}.parquet"

    @property
    def name(self) -> str:
        parts = [self.folder.name, self.source.stem.removeprefix("source").strip("_")]
        parts += [str(self.args.target_rows or ""), "paper" * self.args.paper]
        return "-".join(filter(None, parts))

    @property
    def gin_file(self) -> str:
        return f"gin/{'paper/' * self.args.paper}{'text' if self.args.word_vectors else 'rec'}.gin"

    def flags(self) -> dict[str, Any]:
        if self.given == "simulated":
            return {}
        paths = {name: self.folder / f"{name}.parquet" for name in ("train", "validation", "test")}
        target: Any = paths.pop("train")
        if self.args.target_rows:
            target = pd.read_parquet(target).sample(self.args.target_rows, random_state=0)
        source: Any = self.source
        if (
            source.exists() and "harmful" in pq.read_schema(source).names
        ):  # the selector would read it
            source = pd.read_parquet(source).drop(columns="harmful")
        return paths | {
            "source": source,
            "target": target,
            "word_vectors": self.args.word_vectors,
        }

    def compare(
        self, methods: Sequence[str], params: Sequence[str] = (), variant: str = ""
    ) -> dict[str, list[dict[str, Any]]]:
        """Each method's results by seed. They are stored, and shared between experiments."""
        folder = RunFolder(self.args.out / "-".join(filter(None, [self.name, variant])))
        with contextlib.redirect_stdout(sys.stderr):
            api.compare(
                methods=methods,
                seeds=self.args.seeds,
                gin_files=[self.gin_file],
                gin_params=[*self.args.gin_param, *params],
                run_dir=folder.path,
                **self.flags(),
            )
        seeds = range(self.args.seeds)
        return {name: [stored_result(folder, name, seed) for seed in seeds] for name in methods}

    @contextlib.contextmanager
    def build(
        self, params: Sequence[str] = (), seed: int = 0, method: str = "mgtl", **flags: Any
    ) -> Iterator[Method]:
        """An untrained method, for experiments that look inside it."""
        params, flags = [*self.args.gin_param, *params], self.flags() | flags
        config = resolve([self.gin_file], params, method, **flags)
        task = config.settings.task
        with tempfile.TemporaryDirectory() as scratch:
            data = prepare(config.open_inputs(), task, config.rules, Path(scratch))
            setup = Setup(task.networks(data), data, config.recipe)
            yield fitting.build(config.settings.method, setup, seed)


def parse(description: str | None, **extra: Any) -> tuple[list[Task], argparse.Namespace]:
    """`extra` names further options, with their defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tasks", nargs="+", help=Task.__doc__)
    parser.add_argument("--word_vectors", help="marks the tasks as sentence pairs")
    parser.add_argument("--target_rows", type=int, help="use only this many target training rows")
    parser.add_argument("--paper", action="store_true", help="use the paper's config")
    parser.add_argument("--gin_param", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results"))
    for name, default in extra.items():
        parser.add_argument(f"--{name}", default=default)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    return [Task(given, args) for given in args.tasks], args


def stored(path: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """So that a repeat does only what is missing."""
    if not path.exists():
        write_json(path, measure())
    return json.loads(path.read_bytes())


def mean(runs: Sequence[dict[str, Any]], split: str = "test", metric: str = "auc") -> float:
    return float(np.mean([run[split][metric] for run in runs]))


def show(rows: Any) -> None:
    print(pd.DataFrame(rows).to_string(float_format="{:.4f}".format))
