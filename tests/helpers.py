"""Small tasks, and short ways to train on them."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import mgtl_tf
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.inputs import Reading
from mgtl_tf.data.schema import sample
from mgtl_tf.data.schema.conventions import Conventions
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.schema.strings import Strings
from mgtl_tf.data.store.dataset import prepare
from mgtl_tf.methods.base import Setup
from mgtl_tf.resolve import resolve
from mgtl_tf.runs import fitting

ROOT = Path(__file__).parent.parent
QUICK_ENSEMBLE = [
    "Recipe.max_steps=60",
    "Recipe.episode_length=10",
    "Recipe.learning_rate=0.01",
    "Rec.shared_layers=(24, 12)",
    "Rec.width=8",
    "Rec.l2=3.0",
    "Text.hidden=16",
    "Text.hash_buckets=64",
]
QUICK = [*QUICK_ENSEMBLE, "Rec.members={}"]
WORDS = [f"w{n}" for n in range(40)]


def quickly(method="target_only", params=(), **arguments):
    """A whole run of a method with one phase."""
    files = ["gin/rec.gin", f"gin/methods/{method}.gin"]
    return mgtl_tf.train(gin_files=files, gin_params=[*QUICK, *params], quiet=True, **arguments)


def clicks(rows, seed, shift=0.0, invert=False):
    """The label follows `colour` and `price`; `shift` moves `age`, which does not matter."""
    rng = np.random.default_rng(seed)
    colour, price = rng.integers(4, size=rows), rng.normal(20, 5, rows).round(2)
    logit = (colour - 1.5) * 1.2 - (price - 20) / 3
    return pd.DataFrame(
        {
            "colour": np.array(["red", "green", "blue", "grey"])[colour],
            "price": price,
            "age": rng.normal(40 + shift, 8, rows).round().astype(int),
            "shop_id": rng.integers(10, size=rows),
            "label": ((rng.logistic(size=rows) < logit) != invert).astype(int),
        }
    )


def with_partners(rows):
    """Adds a column `Partner`. The labels of two of its five values are shuffled."""
    rng = np.random.default_rng(7)
    partner = rng.choice(["AdNet", "Bargains", "Catalog", "Direct", "Email"], len(rows))
    label = rows.label.where(partner > "C", rng.permutation(rows.label))
    return rows.assign(label=label, Partner=partner)


def shop_rows(rows, seed):
    """`clicks`, plus a list, a timestamp, missing cells and names that TensorFlow dislikes."""
    rng, frame = np.random.default_rng(seed), clicks(rows, seed)
    frame["item_id"] = [f"i{n}" for n in rng.integers(30, size=rows)]
    frame["history"] = [
        [f"i{n}" for n in rng.integers(30, size=k)] for k in rng.integers(5, size=rows)
    ]
    frame["seen"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        rng.integers(10**7, size=rows), "s"
    )
    for name in ("price", "colour", "seen"):
        frame.loc[rng.random(rows) < 0.03, name] = None
    return frame.rename(columns={"price": "Item Price", "age": "AGE.years", "colour": "class"})


def own_encoder(regularizer=None):
    dense = keras.layers.Dense(8, kernel_regularizer=regularizer)
    layers = [keras.layers.Flatten(), dense, keras.layers.BatchNormalization(momentum=0.9)]
    return keras.Sequential(layers)


def with_users(rows):
    return rows.assign(
        user=[f"u{n}" for n in np.random.default_rng(len(rows)).integers(600, size=len(rows))]
    )


def lookups(rows, seed, objective="binary"):
    """The label follows a hidden value of each of 150 items, so a few rows cannot teach it."""
    rng = np.random.default_rng(seed)
    item = rng.integers(150, size=rows)
    value = np.random.default_rng(99).normal(0, 1, 150)[item] + rng.normal(0, 0.1, rows)
    labels = {
        "binary": value > 0,
        "classes": np.array(["low", "mid", "high"])[np.digitize(value, [-0.4, 0.4])],
        "number": 500 + 100 * value,
    }
    items = [f"i{n}" for n in item]
    return pd.DataFrame({"item": items, "age": rng.normal(size=rows), "label": labels[objective]})


def lookup_task(objective="binary"):
    """Only 40 of the target's training rows have a label."""
    sizes = {"source": 3000, "target": 900, "validation": 300, "test": 500}
    tables = {role: lookups(rows, n, objective) for n, (role, rows) in enumerate(sizes.items())}
    label = tables["target"].label.astype(object)
    tables["target"]["label"] = label.where(label.index < 40, None)
    return tables | {"objective": objective}


def train_shop(run_dir, **arguments):
    tables = {"source": shop_rows(2000, 0), "target": shop_rows(800, 1), "gin_params": QUICK}
    return mgtl_tf.train(**tables | arguments, run_dir=run_dir, quiet=True)


def pairs(rows, seed):
    """A hypothesis is entailed if its words come from the premise."""
    rng, made = np.random.default_rng(seed), []
    for entailed in rng.random(rows) < 0.5:
        words = rng.permutation(WORDS)
        premise = words[: rng.integers(4, 9)]
        hypothesis = (premise if entailed else words[-5:])[: rng.integers(2, 5)]
        made.append((" ".join(premise), " ".join(hypothesis), "entails" if entailed else "neutral"))
    return pd.DataFrame(made, columns=["premise", "hypothesis", "label"])


def write_vectors(path):
    vectors = np.random.default_rng(0).normal(size=(len(WORDS), 12)).round(3)
    path.write_text(
        "".join(f"{w} {' '.join(map(str, v))}\n" for w, v in zip(WORDS, vectors, strict=True))
    )
    return path


def prepared(params=(), files=("gin/rec.gin",), by_place=False, quick=QUICK, **flags):
    """The data and its config; by default, small click tables.

    `by_place` holds out the same places of any target, so that a method's test does not depend on
    how rows are hashed.
    """
    if "text" in files[0]:
        tables = {"source": pairs(1000, 0), "target": pairs(600, 1)}
        tables["word_vectors"] = write_vectors(Path("vectors.txt"))
    else:
        tables = {"source": clicks(3000, 0, shift=10), "target": clicks(1000, 1)}
    tables |= flags
    if by_place and not tables.keys() & {"validation", "test"}:
        rows = tables["target"]
        parts = np.digitize(
            np.random.default_rng(0).permutation(len(rows)),
            np.round(np.array([0.8, 0.9]) * len(rows)),
        )
        tables |= {
            role: rows[parts == n] for n, role in enumerate(("target", "validation", "test"))
        }
    config = resolve(files, [*quick, *params], **tables)
    folder = Path(tempfile.mkdtemp(dir=".")).absolute()
    return prepare(config.open_inputs(), config.settings.task, config.rules, folder), config


def setup_of(data, config):
    return Setup(config.settings.task.networks(data), data, config.recipe)


def build(method="mgtl", params=(), config="gin/rec.gin", **flags):
    data, config = prepared(params, (config, f"gin/methods/{method}.gin"), by_place=True, **flags)
    return fitting.build(config.settings.method, setup_of(data, config), seed=0)


def fit(method="mgtl", params=(), config="gin/rec.gin", **flags):
    return fitting.train_method(build(method, params, config, **flags), seed=0)


def python(*arguments, wait=True, env=None, **options):
    """A fresh process that can import the checkout."""
    command = [sys.executable, *map(str, arguments)]
    options |= {"env": os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}), "text": True}
    if wait:
        return subprocess.run(command, capture_output=True, timeout=300, **options)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def write_tfrecord(frame, path, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in frame.to_dict("records"):
            writer.write(example(row))


def example(row):
    """A serialised `tf.Example`, without the missing values."""
    message = tf.train.Example()
    for name, value in row.items():
        items = value if isinstance(value, list) else [] if pd.isna(value) else [value]
        for item in (item for item in items if item != ""):
            feature = message.features.feature[name]
            if isinstance(item, str | pd.Timestamp):
                feature.bytes_list.value.append(str(item).encode())
            else:
                (
                    feature.float_list if isinstance(item, float) else feature.int64_list
                ).value.append(item)
    return message.SerializeToString()


def flat(frame):
    """`shop_rows` as a spreadsheet would hold them."""
    return frame.assign(history=frame["history"].map("|".join))


def cells_of(path):
    return [row for chunk in Files(str(path)).chunks() for row in chunk.table.to_pylist()]


def infer(*tables, **settings):
    """The columns of these paths or frames, by name. The first is the target."""
    tables = [Reading().table(table, "target") for table in tables]
    drawn = [Drawn(table, *sample.draw(table.chunks())) for table in tables]
    return {column.name: column for column in Columns(**settings).infer(drawn, ["label"])}


def read(given, *columns, reading=Reading()):
    """The first column's clean values as plain Python, with None for a missing number."""
    table, values = reading.table(given, "target"), []
    conventions = Conventions(table, columns)
    for chunk in table.chunks():
        clean = columns[0].clean(conventions.read(chunk)[columns[0].name])
        if isinstance(clean, Strings):
            rows = tf.RaggedTensor.from_row_splits(clean.items, clean.splits).to_list()
            rows = [[item.decode() for item in row] for row in rows]
            values += [row[0] for row in rows] if columns[0].kind == "category" else rows
        else:
            values += [None if value != value else value for value in clean.numpy().tolist()]
    return values


def typed(**columns):
    """A CSV file of these cells."""
    path = Path(tempfile.mkdtemp(dir=".")) / "rows.csv"
    pd.DataFrame(columns).to_csv(path, index=False)
    return path
