"""Times the product's own MGTL step on the yardstick's workloads.

    python -m experiments.speed rec15 [--seconds 20] [--default]

Sizes and id distributions are those of plain_keras.py. Half of each source batch is kept, and
every batch updates discriminator, model and selector and scores one validation batch. The last
line is JSON, as the yardstick's. It times the paper's algorithm, or with --default ours at the
same sizes. `experiments.benchmark steps` sets both beside the yardstick.
"""

import argparse
import json
import resource
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from experiments import plain_keras
from experiments.plain_keras import EPISODE, POOL, REC, SEQUENCE, VOCABULARY
from mgtl_tf.data.features.layout import Layout
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.disk import Store
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Setup
from mgtl_tf.objectives import Binary
from mgtl_tf.resolve import resolve
from mgtl_tf.runs.config import Config
from mgtl_tf.runs.fitting import build
from mgtl_tf.training.timing import time_steps

SIZES = {
    "rec": ["width", "shared_layers", "head_layers", "discriminator_layers", "selector_width"]
    + ["selector_layers"],
    "text": ["hidden", "head_layers", "discriminator_layers", "selector_layers"],
}


def better_half(probability: tf.Tensor) -> tf.Tensor:
    """Stands in for Eq. 8, so that the work per step does not depend on what has been learnt."""
    return tf.argsort(tf.argsort(probability)) >= probability.shape[0] // 2


def workload_data(workload: str, folder: Path) -> Data:
    if workload == "text":
        layout = Layout([VOCABULARY] * 2, [SEQUENCE] * 2, [False] * 2, one_vocabulary=True)
    else:
        single, lists = REC[workload]
        slots = [1] * len(single) + [SEQUENCE] * len(lists)
        layout = Layout([*single, *lists], slots, [size == 100 for size in (*single, *lists)])
    rng, size = np.random.default_rng(0), 128 if workload == "text" else 1024

    def draw(count: int, domain: int) -> Rows:
        columns, label = plain_keras.batch(workload, rng, count)
        ids = np.concatenate([column.reshape(count, -1) for column in columns], 1)
        ids = np.where(ids > 0, ids - 1 + layout.offsets[layout.field_of_slot], 0).astype(np.int32)
        weight, context = np.ones(count, np.float32), np.zeros((count, 0), np.int32)
        return Rows(ids, label[:, 0], weight, np.full(count, domain, np.int32), context)

    def store(count: int, domain: int) -> Store:
        stored = Store(folder / str(domain), sum(layout.slots), layout.table_size)
        stored.append(draw(count, domain))
        return stored

    preprocessor: Any = SimpleNamespace(layout=layout, columns=[])
    preprocessor.fields = [SimpleNamespace(size=size) for size in layout.sizes]
    if workload == "text":
        vectors = np.random.default_rng(0).random((layout.table_size, 300), np.float32)
        preprocessor.word_vectors = vectors / 10 - 0.05
    source, target, held_out = store(POOL * 2 * size, 1), store(POOL * size, 0), draw(size, 0)
    objective = Binary(Labels())
    objective = objective.adapted(np.stack([objective.totals(held_out.label, held_out.weight)] * 2))
    return Data(preprocessor, objective, source, target, held_out, held_out, [workload])


def configure(task: str, default: bool, extra: Sequence[str] = ()) -> Config:
    """The paper's config, or the default one with the paper's sizes."""
    params = [f"Recipe.episode_length={EPISODE}", *extra]
    config = resolve([f"gin/paper/{task}.gin"], params)
    if default:
        names = [f"{task.title()}.{name}" for name in SIZES[task]]
        names += ["Recipe.source_batch", "Recipe.batch_ratio", "Game.reward_rows"]
        params += [f"{name}={config.values[name]}" for name in names]
        config = resolve([f"gin/{task}.gin"], params)
    return config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[*REC, "text"])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--default", action="store_true")
    parser.add_argument("--gin_param", action="append", default=[])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = workload_data(args.workload, Path(folder))
        config = configure(
            "text" if args.workload == "text" else "rec", args.default, args.gin_param
        )
        setup = Setup(config.settings.task.networks(data), data, config.recipe)
        method: Any = build(config.settings.method, setup, seed=0)
        method.keep = better_half
        timing = time_steps(method, method.game_phase(), args.seconds)
    figures = {
        "step_ms": round(timing.step_seconds * 1e3, 1),
        "rows_per_s": round(timing.rows_per_second),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    print(json.dumps({"workload": args.workload, "method": "mgtl", **figures}))


if __name__ == "__main__":
    main()
