"""From 2 million simulated rows in Parquet: who is first to DeepCTR's best validation AUC."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from experiments.benchmark.processes import mgtl
from experiments.benchmark.steps import run_deepctr
from mgtl_tf.data.io.simulator import Simulated

FILES = {"source": "source", "target": "train", "validation": "validation", "test": "test"}


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory(dir=args.out) as scratch:
        paths: dict[str, Any] = {
            role: Path(scratch, f"{name}.parquet") for role, name in FILES.items()
        }
        for role, path in paths.items():
            chunks = Simulated(role, 2_000_000 if role == "source" else None).chunks()
            pq.write_table(pa.concat_tables(chunk.table for chunk in chunks), path)
        peer = run_deepctr(args, "deepctr_fit.py", scratch)
        best, until = peer.figures["auc"], peer.figures["at"] - (time.time() - peer.seconds)
        yield {"who": "DeepFM", "best AUC": best, "s to DeepFM's": until, "s in all": peer.seconds}

        started, run_dir = time.time(), Path(scratch, "run")
        seconds = mgtl("--gin_file=gin/rec.gin", run_dir=run_dir, **paths).seconds
        events = EventAccumulator(str(run_dir / "tensorboard/mgtl/retrain"), {"tensors": 0})
        curve = {
            event.wall_time - started: float(tf.make_ndarray(event.tensor_proto))
            for event in events.Reload().Tensors("validation/auc")
        }
    until = min((at for at, auc in curve.items() if auc >= best), default=None)
    yield {
        "who": "ours",
        "best AUC": max(curve.values()),
        "s to DeepFM's": until,
        "s in all": seconds,
    }
