import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import mgtl_tf
from mgtl_tf import UserError
from mgtl_tf.data.features.vocabulary import keys_of
from mgtl_tf.runs.folder import RunFolder
from tests.helpers import QUICK, clicks, shop_rows, train_shop

SHARED = ["gin/rec.gin", "gin/methods/shared.gin"]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_run_folder(shop):
    assert {
        "config.gin",
        "metrics.json",
        "tensorboard",
        "checkpoints",
        "export",
        "report.html",
    } <= {path.name for path in shop.path.iterdir()}
    assert (shop.metrics["format_version"], shop.metrics["method"]) == (4, "mgtl")
    assert shop.metrics["test"]["auc"] > 0.8
    assert "Vocabulary.max_buckets = 128" in (shop.path / "config.gin").read_text()


def test_tensorboard_has_curves_that_share_charts_and_the_results(shop):
    def events(run):
        return EventAccumulator(str(shop.path / "tensorboard" / run)).Reload()

    wanted = {"loss", "validation/auc", "immediate_reward", "delayed_reward", "keep_rate"}
    wanted |= {"keep_probability", "discriminator_auc", "rows_per_second"}
    assert wanted <= set(events("mgtl/game").Tags()["tensors"])
    assert {"validation/auc", "test/auc"} <= set(events("target_only").Tags()["tensors"])
    whole = events("")
    (auc,) = whole.Tensors("test/auc")
    assert tf.make_ndarray(auc.tensor_proto) == pytest.approx(shop.metrics["test"]["auc"])
    (content,) = whole.PluginTagToContent("hparams").values()
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["Game.threshold"].number_value == 0.5


def test_a_finished_run_is_never_overwritten(shop):
    before = contents(shop.path)
    assert train_shop(shop.path).metrics == shop.metrics
    with pytest.raises(UserError, match="Game.threshold was 0.5 and is now 0.3"):
        train_shop(shop.path, gin_params=[*QUICK, "Game.threshold=0.3"])
    with pytest.raises(UserError, match="the target has other contents"):
        train_shop(shop.path, target=shop_rows(800, 7))
    assert contents(shop.path) == before


def test_a_folder_in_use_or_holding_other_things_is_refused():
    with RunFolder("busy").claim(list), pytest.raises(UserError, match="Another process"):
        train_shop("busy")
    Path("mine/model").mkdir(parents=True)
    with pytest.raises(UserError, match="in the way"):
        train_shop("mine")


def test_a_moved_run_still_works(shop):
    rows = shop_rows(30, 5)
    moved = mgtl_tf.load(shutil.copytree(shop.path, "elsewhere"))
    assert moved.predict(rows).equals(shop.predict(rows))
    assert str(shop.path).encode() not in b"".join(
        v for k, v in contents("elsewhere").items() if "export" in k.parts
    )


def test_a_warm_start_keeps_what_was_learnt_and_takes_new_ids(shop):
    def next_week(rows, seed):
        frame = shop_rows(rows, seed)
        return frame.assign(item_id=frame.item_id.str.replace("i1", "new"))

    frozen = [*QUICK, "Recipe.learning_rate=1e-9", "Recipe.max_steps=1"]
    tables = {"source": next_week(500, 5), "target": next_week(800, 6)}
    run = train_shop("next", **tables, gin_files=SHARED, gin_params=frozen, warm_start=shop.path)
    assert run.export_dir.name == "2"
    assert str(keys_of(["new5"])[0]) in (run.path / "model/encoder.json").read_text()
    rows = shop_rows(300, 8)
    assert run.predict(rows).probability.corr(shop.predict(rows).probability) > 0.97
    with pytest.raises(UserError, match="other layer sizes"):
        train_shop("wider", gin_params=[*QUICK, "Rec.width=9"], warm_start=shop.path)


def test_a_harmful_source_delivers_the_target_only_model(capsys):
    files, test = ["gin/rec.gin", "gin/methods/source_only.gin"], clicks(300, 2)
    target = clicks(1000, 1)
    run = mgtl_tf.train(
        clicks(1000, 0, invert=True), target, test=test, gin_files=files, gin_params=QUICK
    )
    assert (run.metrics["delivered"], run.metrics["fell_back_to_target_only"]) == (
        "target_only",
        True,
    )
    assert run.metrics["test"] == run.metrics["models"]["target_only"]["test"]
    assert np.mean((run.predict(test).probability > 0.5) == test.label) > 0.7
    assert "target-only model is delivered" in capsys.readouterr().out
    with pytest.raises(UserError, match="scores no source rows"):
        run.select(test)


def test_a_column_that_gives_the_label_away_is_reported_and_rare_positives_train():
    def rare(rows, seed):
        label = np.arange(rows) % 997 == 0
        return clicks(rows, seed).assign(label=label, paid=label * 9.5)

    tables = {"validation": rare(3000, 2), "test": rare(3000, 3)}
    files = ["gin/rec.gin", "gin/methods/target_only.gin"]
    run = mgtl_tf.train(rare(5000, 0), rare(19_000, 1), **tables, gin_files=files, gin_params=QUICK)
    assert any(note.startswith("'paid' alone predicts the label") for note in run.metrics["notes"])


def test_ones_own_encoder_trains_and_exports():
    def encoder():
        return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(7, activation="gelu")])

    run = train_shop("own", encoder=encoder, gin_files=SHARED)
    rows = shop_rows(300, 5)
    assert np.mean((mgtl_tf.load("own").predict(rows).probability > 0.5) == rows.label) > 0.7
    assert any(weight.shape[-1] == 7 for weight in np.load(run.path / "model/weights.npz").values())


@pytest.mark.slow
def test_of_two_sources_that_look_alike_the_contrary_one_is_dropped():
    clicks(2000, 0).to_parquet("good.parquet")
    clicks(2000, 2, invert=True).to_parquet("contrary.parquet")
    run = mgtl_tf.train(["good.parquet", "contrary.parquet"], clicks(1000, 1), gin_params=QUICK)
    assert run.metrics["keep_rate_by_source"] == pytest.approx([1, 0], abs=0.02)
    assert run.select("contrary.parquet").kept.mean() < 0.02
    assert run.select(clicks(100, 5), source_number=1).kept.mean() > 0.95
    with pytest.raises(UserError, match="--source_number"):
        run.select(clicks(100, 5))


def test_weights_are_written_by_select():
    files = ["gin/rec.gin", "gin/methods/importance_weighting.gin"]
    run = mgtl_tf.train(
        clicks(2000, 0, shift=10), clicks(500, 1), gin_files=files, gin_params=QUICK
    )
    rows = run.select(clicks(500, 5, shift=10))
    assert rows.source_weight.corr(rows.age) < -0.3


def test_compare_writes_its_table_and_repeats_no_work(monkeypatch):
    def compare(methods):
        tables = clicks(1000, 0, invert=True), clicks(1000, 1)
        return mgtl_tf.compare(*tables, methods=methods, seeds=2, gin_params=QUICK, run_dir="out")

    table = compare(["source_only", "target_only"])
    assert table[["method", "against"]].values.tolist() == [
        ["target_only", "source_only"],
        ["source_only", "target_only"],
    ]
    assert table.p[0] < 0.001
    assert table.keep_rate.tolist() == [0, 1]
    pd.testing.assert_frame_equal(pd.read_csv("out/comparison.csv"), table, check_dtype=False)
    assert Path("out/comparison.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setattr("mgtl_tf.runs.comparison.train_method", None)
    assert compare(["source_only", "target_only"]).equals(table)


def test_compare_sweeps_a_setting_and_trains_once_what_does_not_read_it():
    def compare(sweep):
        tables, methods = (clicks(1000, 0), clicks(600, 1)), ["fine_tune", "target_only"]
        return mgtl_tf.compare(*tables, methods=methods, seeds=1, sweep=sweep, gin_params=QUICK)

    table = compare("FineTune.frozen=[], ['embeddings', 'encoder']")
    assert set(table.method) == {
        "fine_tune FineTune.frozen=[]",
        "fine_tune FineTune.frozen=['embeddings', 'encoder']",
        "target_only",
    }
    assert table.logloss.nunique() == 3
    for sweep, message in (
        ("Game.threshold=0.3,0.6", "None of these methods changes"),
        ("Game.threshold=0.3,7", "Game.threshold is 7"),
        ("Game.threshold", "one setting and its values"),
        ({"Split.seed": [1, 2]}, "cannot be swept"),
    ):
        with pytest.raises(UserError, match=message):
            compare(sweep)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gin_params": ["Game.treshold=0.3"]}, "treshold"),
        ({"gin_params": ["Gaem.threshold=0.3"]}, "Gaem"),
        ({"gin_params": ["Labels.column=clicked"]}, "needs quotes"),
        ({"gin_params": ["Game.threshold=7"]}, "Game.threshold is 7"),
        ({"gin_params": ["Recipe.source_batch=0"]}, "Recipe.source_batch"),
        ({"gin_params": ["Rec.width='wide'"]}, "Rec.width"),
        ({"gin_params": ["Columns.ignore=['clas']"]}, "Did you mean 'class'"),
        ({"gin_params": ["Report.group_column='town'"]}, "no column 'town'"),
        ({"gin_files": ["gin/recs.gin"]}, "Did you mean 'gin/rec.gin'"),
        ({"gin_files": []}, "No task is bound"),
        ({"objective": "ranking"}, "Choose from binary, classes, number"),
        ({"gin_params": ["Game.retrain=False", "Game.epochs=2"]}, "needs Game.retrain = True"),
        ({"gin_params": ["Recipe.optimizer=@AdamW()"]}, "Recipe.optimizer"),
        ({"gin_params": ["AdamW.learning_rate=0.1"]}, "learning_rate"),
        ({"gin_params": ["Game.threshold=%tau"]}, "%tau has no value"),
        ({"source": None}, "both --source and --target"),
    ],
)
def test_a_bad_setting_is_refused_before_training(arguments, message):
    with pytest.raises(UserError, match=message):
        train_shop("run", **arguments)
    assert not Path("run").exists()


def test_the_metrics_say_where_the_time_went(shop):
    seconds = shop.metrics["seconds"]
    assert {"reading", "tracing", "steps", "validation", "exports"} <= seconds.keys()
    assert seconds["steps"] + 0.01 >= shop.metrics["training_seconds"] > 0
