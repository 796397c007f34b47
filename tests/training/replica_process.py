"""One process of a distributed run. It trains each task, and pickles what it saw to argv[1]."""

import pickle
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import mgtl_tf
from mgtl_tf import runtime

runtime.tune_process()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

from mgtl_tf.models import replicas  # noqa: E402
from mgtl_tf.resolve import resolve  # noqa: E402
from mgtl_tf.runs import contents  # noqa: E402
from mgtl_tf.training import distribution, loop  # noqa: E402
from tests.helpers import QUICK_ENSEMBLE  # noqa: E402
from tests.pretrained import TINY  # noqa: E402

name, *params = sys.argv[1:]
seen = {}
train, save = loop.Trainer.train, loop.Trainer._save


def note_weights(trainer, load):
    resumed = bool(trainer.checkpoint and trainer.checkpoint.exists())
    train(trainer, load)
    local, method = trainer.distribution.strategy.experimental_local_results, trainer.method
    copies = [local(variable.value) for variable in method.state.values() if variable.trainable]
    seen[task, method.name] = {
        "weights": [[copy.numpy() for copy in replica] for replica in zip(*copies, strict=True)],
        "source": (method.data.source.own_rows, len(method.data.source)),
        "target": (method.data.target.own_rows, len(method.data.target)),
        "resumed": resumed,
    }


def copy_midway(trainer, *arguments, **options):
    """Leaves the folder `again` as a kill would have."""
    save(trainer, *arguments, **options)
    last = trainer.outcomes[-1]
    if trainer.checkpoint and (task, last.name) == ("rec", "mgtl/retrain") and last.steps < 30:
        shutil.copytree(f"{name}/rec", f"{name}/again", dirs_exist_ok=True)


def averages():
    """Replica r has a dense gradient of r + 1, and 1 or 100 rows of a table."""

    def replica():
        number = tf.distribute.get_replica_context().replica_id_in_sync_group
        rows = tf.range(1 + 99 * number)
        sparse = tf.IndexedSlices(tf.ones([tf.size(rows), 2]), rows)
        dense, sparse = replicas.average([tf.ones(3) + tf.cast(number, "float32"), sparse], token)
        return dense, sparse.indices, sparse.values

    strategy = distribution.connect(resolve(["gin/rec.gin"], params).cluster).strategy
    with strategy.scope():
        token = tf.Variable(0.0)
    results = tf.function(lambda: strategy.experimental_local_results(strategy.run(replica)))()
    return tf.nest.map_structure(np.asarray, results)


def with_batch_norm():
    layers = keras.layers
    return keras.Sequential(
        [layers.Flatten(), layers.Dense(16), layers.BatchNormalization(momentum=0.5)]
    )


seen["averages"] = averages()
loop.Trainer.train, loop.Trainer._save = note_weights, copy_midway
contents.Contents.rules = staticmethod(
    lambda rules: rules if task == "text" else replace(rules, excerpt_rows=600)
)
loop.CHECKPOINT_SECONDS, loop.SAVING_SHARE = 0, np.inf
tables = {"source": "clicks-*.parquet", "target": "clicks.csv"}
pairs = {"source": "pairs-source.csv", "target": "pairs.csv", "word_vectors": "vectors.txt"}
runs = {
    "rec": tables,
    "text": pairs | {"gin_files": ["gin/text.gin"]},
    "encoder": tables
    | {"gin_files": ["gin/rec.gin", "gin/methods/kmm.gin"], "encoder": with_batch_norm},
}
if not params:  # several workers
    del runs["encoder"]
    sentences = {"source": "sentences-0.csv", "target": "sentences-1.csv", "pretrained": "bert"}
    runs["pretrained"] = sentences | {"gin_files": ["gin/pretrained.gin"]}
    runs["again"], runs["bad"] = tables, tables | {"source": "bad-*.parquet"}
    runs["unlike"] = tables | {"seed": int(name[-1])}
    runs["lost"] = tables
for task, given in runs.items():
    if (task, name) == ("lost", "process1"):
        signal.raise_signal(signal.SIGTERM)
    settings = [*QUICK_ENSEMBLE, "Kmm.anchors=200", "Game.discriminator_steps=0", *params]
    settings += ["Recipe.optimizer=@AdamW"] * (task == "encoder")
    settings += TINY * (task == "pretrained")
    try:
        run = mgtl_tf.train(
            **{"run_dir": f"{name}/{task}"} | given, gin_params=settings, quiet=True
        )
        seen[task] = run and run.metrics
    except mgtl_tf.UserError as error:
        seen[task] = str(error)
    Path(f"{name}.pickle").write_bytes(pickle.dumps(seen))
