"""The library as a caller meets it."""

import dataclasses
import inspect
import pydoc
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gin
import keras
import numpy as np
import pandas as pd
import pytest

import mgtl_tf
from mgtl_tf import UserError, settings
from mgtl_tf.data.io.frames import Frame
from mgtl_tf.resolve import resolve
from mgtl_tf.serving.scoring import Scorer
from tests.helpers import ROOT, clicks, flat, python, quickly, shop_rows

CALLER = """
import csv, logging, os, random, gin, keras, numpy as np, optuna, tensorflow as tf

@gin.configurable
def Split(share=0): return share

gin.parse_config("Split.share = 7")
gin.finalize()

def process():
    return [
        dict(os.environ), tf.config.optimizer.get_experimental_options(), tf.get_logger().level,
        random.getstate(), np.random.get_state()[1].tolist(), tf.compat.v1.get_seed(None),
        gin.config_str(), len(gin.config._REGISTRY), len(gin.config._FILE_READERS),
        list(logging.root.handlers),
        csv.field_size_limit(), logging.root.manager.disable, optuna.logging.get_verbosity(),
    ]

import matplotlib.figure, sklearn.linear_model  # whose imports set variables of their own
before = process()
import mgtl_tf, mgtl_tf.runtime
mgtl_tf.runtime._keep_freed_memory = None
from tests.helpers import clicks, quickly
clicks(500, 1).to_csv("target.csv")
run = quickly("ruder_plank", ["RuderPlank.trials=1"], source=clicks(500, 0), target="target.csv")
run.predict("target.csv"), run.model
print([place for place, (a, b) in enumerate(zip(before, process())) if a != b], Split())
"""


@pytest.mark.slow
def test_the_callers_process_is_left_as_it_was():
    finished = python("-c", CALLER)
    assert finished.stdout.strip() == "[] 7", finished.stderr[-2000:]
    assert "custom gradients" not in finished.stderr


def test_help_explains_every_setting_and_keyword():
    documented = {**settings.BY_NAME, "train": mgtl_tf.train, "compare": mgtl_tf.compare}
    for name, one in documented.items():
        wanted = set(inspect.signature(one).parameters) - {"setup"}
        assert wanted == set(re.findall(r"(?m)^    (\w+): ", inspect.getdoc(one))) - {
            "UserError"
        }, name
    assert "immediate_weight: λ" in pydoc.render_doc(settings)
    assert re.fullmatch(r"\d+\.\d+\.\d+", mgtl_tf.__version__)


def test_only_the_edge_imports_gin():
    paths = (ROOT / "mgtl_tf").rglob("*.py")
    assert [p.name for p in paths if re.search(r"(import|from) gin\b(?!/)", p.read_text())] == [
        "bindings.py"
    ]


def test_a_configs_identity_is_its_values_however_they_are_written():
    def values(*params, **flags):
        return resolve(["gin/rec.gin"], params, **flags).values

    same = ["tau = 0.5", "Game.threshold=%tau", "Rec.l2=60", "Rec.shared_layers=[128, 64]"]
    assert values(*same, "Split.share=0.1", "Dann.strength=1.0", run_dir="elsewhere") == values()
    others = ["Repaired.delayed_scale=2", "source/Csv.quote=''", "LazyAdam.beta_1=0.8"]
    assert all(values(one) != values() for one in others)
    config = resolve(["gin/paper/text.gin"], ["source/Csv.quote=''"], objective="number")
    Path("again.gin").write_text(config.as_gin)
    assert resolve(["again.gin"]).values == config.values
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.recipe.patience = 1


def test_a_function_that_the_caller_gave_to_gin_can_be_named():
    @gin.configurable
    def callers_encoder(units=1):
        return keras.layers.Dense(units)

    config = resolve(["gin/rec.gin"], ["Rec.encoder=@callers_encoder", "callers_encoder.units=5"])
    assert config.settings.task.encoder().units == 5
    assert callers_encoder().units == 1


def test_two_runs_are_open_at_once_each_with_its_own_settings(shop):
    rows = flat(shop_rows(50, 5))
    rows.to_csv("plain.csv", index=False)
    rows.rename(columns={"class": "colour"}).to_csv("renamed.csv", index=False)
    renaming = mgtl_tf.load(
        shutil.copytree(shop.path, "copy"), gin_params=["Files.rename={'colour': 'class'}"]
    )
    jobs = [(shop, "plain.csv"), (renaming, "renamed.csv")] * 3
    with ThreadPoolExecutor(2) as pool:
        first, *others = pool.map(lambda job: job[0].predict(job[1]).probability, jobs)
    assert all(first.equals(other) for other in others)
    with pytest.raises(UserError, match="no column 'class'"):
        shop.predict("renamed.csv")


def test_predict_takes_dicts(shop):
    rows = shop_rows(6, 5)
    expected, records = shop.predict(rows).probability.tolist(), rows.to_dict("records")
    for given in (
        records,
        rows.to_dict("list"),
        rows.to_dict("series"),
        {n: rows[n].to_numpy() for n in rows},
    ):
        assert shop.predict(given).probability.tolist() == pytest.approx(expected)
    for record, probability in zip(records, expected, strict=True):
        assert shop.predict(record).probability.tolist() == pytest.approx([probability])
    sparse = [{name: v for name, v in records[0].items() if name != "class"}, *records[1:]]
    blank = rows.assign(**{"class": [None, *rows["class"][1:]]})
    assert shop.predict(sparse).probability.tolist() == pytest.approx(
        shop.predict(blank).probability.tolist()
    )
    for wrong in ([], {}, {"class": ["red"], "item_id": ["i1", "i2"]}, [1, 2]):
        with pytest.raises(UserError):
            shop.predict(wrong)


def test_the_keras_model_takes_raw_columns_and_is_saved_whole(shop):
    rows = shop_rows(40, 5)
    request = Scorer(shop.export_dir).request(next(Frame(rows).chunks()))
    expected, run = shop.predict(rows).probability, mgtl_tf.load(shutil.copytree(shop.path, "copy"))
    assert run.model.trainable_weights
    run.model.save("model.keras")
    shutil.rmtree("copy")
    arrays = {name: values.numpy() for name, values in request.items()}
    for answer in (
        run.model(request),
        run.model({name: values.tolist() for name, values in arrays.items()}),
        keras.saving.load_model("model.keras").predict(arrays, verbose=0),
    ):
        np.testing.assert_allclose(answer["probability"], expected, atol=1e-6)


@pytest.mark.slow
def test_a_saved_keras_model_loads_in_a_fresh_process(shop):
    shop.model.save("model.keras")
    code = "import keras, mgtl_tf.models; print(len(keras.saving.load_model('model.keras').inputs))"
    assert python("-c", code).stdout.strip() == "7"


def test_an_encoder_that_keras_cannot_rebuild_still_gives_a_model():
    def encoder():
        return keras.Sequential([keras.layers.Lambda(lambda x: x[:, 2]), keras.layers.Dense(4)])

    run, rows = quickly(source=clicks(300, 0), target=clicks(500, 1), encoder=encoder), clicks(9, 2)
    request = Scorer(run.export_dir).request(next(Frame(rows).chunks()))
    found = pd.Series(run.model(request)["probability"].numpy())
    np.testing.assert_allclose(found, run.predict(rows).probability, atol=1e-6)
