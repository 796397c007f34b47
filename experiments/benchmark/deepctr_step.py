"""DeepCTR's shared-bottom model on a yardstick workload: a plain step, with no selection."""

import argparse
import json
import time
from unittest import mock

import numpy as np
import plain_keras
import tensorflow as tf

mock.patch("requests.get").start()  # importing DeepCTR would ask PyPI for its latest version

from deepctr.feature_column import SparseFeat, VarLenSparseFeat  # noqa: E402
from deepctr.models import SharedBottom  # noqa: E402

SOURCE_ROWS, ROWS = 2048, 3072


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=list(plain_keras.REC))
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    single, lists = plain_keras.REC[args.workload]
    columns = [SparseFeat(f"f{n}", size + 1, 128) for n, size in enumerate([*single, *lists])]
    names = [column.name for column in columns]
    columns[len(single) :] = [
        VarLenSparseFeat(column, plain_keras.SEQUENCE) for column in columns[len(single) :]
    ]
    model = SharedBottom(columns, (512, 256, 128), (64,), l2_reg_embedding=0)
    model.compile("adam", "binary_crossentropy")
    rng, is_source = np.random.default_rng(0), np.float32(np.arange(ROWS) < SOURCE_ROWS)
    pool = []
    for _ in range(plain_keras.POOL):
        ids, label = plain_keras.batch(args.workload, rng, ROWS)
        inputs = {name: part.reshape(ROWS, -1) for name, part in zip(names, ids, strict=True)}
        batch = inputs, (label, label), (is_source, 1 - is_source)
        pool.append(tf.nest.map_structure(tf.constant, batch))
    step, timings = tf.function(model.train_step), list[float]()
    while sum(timings[2:]) < args.seconds:  # the first two include tracing
        started = time.perf_counter()
        step(pool[len(timings) % len(pool)])["loss"].numpy()
        timings.append(time.perf_counter() - started)
    print(json.dumps({"rows_per_s": round(ROWS / np.median(timings[2:]))}))


if __name__ == "__main__":
    main()
