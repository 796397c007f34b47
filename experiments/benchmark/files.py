"""What users call, with the default settings, from the command's start to its end."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import mgtl_tf
from experiments.benchmark import made_up
from experiments.benchmark.processes import mgtl
from mgtl_tf.data.io.files import Files
from mgtl_tf.serving.scoring import Scorer

# By task: the kind of rows, then the small input's source and target rows.
TASKS = {"rec": ("clicks", 50_000, 5_000), "text": ("pairs", 3_000, 1_000)}


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for task, (kind, small, target_rows) in TASKS.items():
        vectors = made_up.word_vectors(args.out) if task == "text" else None
        for rows in (small, 10 * small):
            figures: dict[str, Any] = {"task": task, "source rows": rows}
            with tempfile.TemporaryDirectory(dir=args.out) as scratch:
                for suffix in ("csv", "parquet"):
                    source = made_up.file(args.out, kind, rows, suffix)
                    target = made_up.file(args.out, kind, target_rows, suffix)
                    run_dir = Path(scratch, suffix)
                    flags: Any = {"source": source, "target": target, "word_vectors": vectors}
                    trained = mgtl(f"--gin_file=gin/{task}.gin", run_dir=run_dir, **flags)
                    figures[f"train {suffix} s"] = trained.seconds
                for command in ("predict", "select"):
                    output = Path(scratch, "output.parquet")
                    scored = mgtl(command, run_dir=run_dir, input=source, output=output)
                    figures[f"{command} s"] = scored.seconds
                for batch in (1, 256):
                    figures[f"export at {batch}, ms"] = _latency(run_dir, source, batch) * 1e3
            yield figures


def _latency(run_dir: Path, source: Path, batch: int) -> float:
    """The median over different requests to `serving_default`, called from Python."""
    scorer, chunk = Scorer(mgtl_tf.load(run_dir).export_dir), next(Files(str(source)).chunks())
    rng, timings = np.random.default_rng(0), []
    for _ in range(100):
        request = scorer.request(chunk.take(rng.integers(len(chunk), size=batch)))
        started = time.perf_counter()
        scorer.serve(request)
        timings.append(time.perf_counter() - started)
    return float(np.median(timings))
