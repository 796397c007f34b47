"""What files cost: rows per second from Parquet, against the same network fed from memory."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from experiments.benchmark import made_up
from mgtl_tf import api
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.store.dataset import prepare
from mgtl_tf.methods.base import Setup
from mgtl_tf.resolve import resolve
from mgtl_tf.runs.fitting import build, train_method
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.serving.scoring import Scorer
from mgtl_tf.threads import map_ahead
from mgtl_tf.training.timing import time_steps

ROWS = 1_000_000
BRIEF = ["Recipe.max_steps=4", "Recipe.episode_length=4", "Settings.fall_back=False"]


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    source, target = (made_up.file(args.out, "clicks", rows) for rows in (ROWS, 20_000))
    for file in ("gin/rec.gin", "gin/paper/rec.gin"):
        with tempfile.TemporaryDirectory(dir=args.out) as scratch:
            for name, rates in _rates(file, source, target, Path(scratch), args.seconds):
                figures = dict(zip(("from Parquet", "from memory"), map(round, rates), strict=True))
                yield {"config": file, "job": name, **figures, "ratio": rates[0] / rates[1]}


def _rates(
    file: str, source: Path, target: Path, scratch: Path, seconds: float
) -> Iterator[tuple[str, tuple[float, float]]]:
    config = resolve([file], ["Recipe.episode_length=10"], source=source, target=target)
    chosen, started = config.settings, time.perf_counter()
    data = prepare(config.open_inputs(), chosen.task, config.rules, scratch / "data")
    preparing = time.perf_counter() - started
    method: Any = build(
        chosen.method, Setup(chosen.task.networks(data), data, config.recipe), seed=0
    )
    phase = replace(method.game_phase(), validates=False)
    in_memory = time_steps(method, phase, seconds)
    method.train = lambda run: run(phase.limited_to(round(seconds / in_memory.step_seconds)))
    (outcome,) = train_method(method, seed=0).trainer.outcomes
    rate, rows = outcome.rows / outcome.seconds, ROWS * outcome.rows / outcome.steps
    yield "training", (rate, in_memory.rows_per_second)
    epoch = rows / phase.schedule.source_batch
    yield (
        "preparing, and one epoch",
        (epoch / (preparing + epoch / rate), in_memory.rows_per_second),
    )

    run = api.train(
        source, target, gin_files=[file], gin_params=BRIEF, run_dir=scratch / "run", quiet=True
    )
    assert run
    output, folder = scratch / "output.parquet", RunFolder(run.path)
    for job, export in ((run.predict, run.export_dir), (run.select, folder.selectors / "1")):
        scorer = Scorer(export)
        ids = [scorer.encode(scorer.read(chunk))[0] for chunk in Files(str(source)).chunks()]
        # Bare, the network runs on as many threads as it has when it scores a file.
        bare = _rate(list, map_ahead(scorer.forward, ids))
        job(target)  # loads the export, which takes no longer for more rows
        yield job.__name__, (_rate(job, source, output), bare)


def _rate(job: Callable, *arguments: Any) -> float:
    started = time.perf_counter()
    job(*arguments)
    return ROWS / (time.perf_counter() - started)
