"""stored/format1.tar.xz has a finished and an interrupted run that commit 93d48d3 wrote, on
`shop_rows`, with their files and with what that commit's `predict` and `select` made of new.csv."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import mgtl_tf
from mgtl_tf import UserError
from mgtl_tf.data.io.files import Files
from mgtl_tf.resolve import resolve
from mgtl_tf.runs import migrations
from mgtl_tf.runs.fingerprints import fingerprints
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.runs.home import Home
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.training import checkpoints
from tests.helpers import QUICK, QUICK_ENSEMBLE, build, flat, shop_rows


@pytest.fixture(autouse=True)
def stored(own_folder):
    with tarfile.open(Path(__file__).with_name("stored") / "format1.tar.xz") as archive:
        archive.extractall(filter="data")


def test_a_finished_run_scores_and_selects_as_it_did():
    run = mgtl_tf.load("finished")
    Path("titled.csv").write_text("Sales\n\n" + Path("new.csv").read_text())
    for job, name, column in (
        (run.predict, "predicted", "probability"),
        (run.select, "selected", "keep_probability"),
    ):
        np.testing.assert_allclose(
            job("titled.csv")[column], pd.read_csv(f"{name}.csv")[column], atol=1e-6
        )
    with pytest.warns(mgtl_tf.DataWarning, match="'class'"):
        run.predict(pd.read_csv("new.csv").assign(**{"class": "mauve"}))
    again = mgtl_tf.train("source.csv", "target.csv", gin_params=QUICK_ENSEMBLE, run_dir="finished")
    assert again.metrics == run.metrics


def test_a_finished_run_is_evaluated():
    rows, run = flat(shop_rows(300, 9)).assign(same=1), mgtl_tf.load("finished")
    figures = run.evaluate(rows)
    assert figures["auc"] == pytest.approx(roc_auc_score(rows.label, run.predict(rows).probability))
    assert figures["columns"]["class"]["distance"] is None


def test_an_export_with_signatures_alone_scores_the_same():
    folder = RunFolder("finished")
    scorer, rows = (
        migrations.as_finished(folder).scorer(Path("finished/export/1")),
        next(Files("new.csv").chunks()),
    )
    expected = scorer.score(rows)["probability"]
    del scorer._model.network
    np.testing.assert_allclose(scorer.score(rows)["probability"], expected, atol=1e-6)


def test_it_warm_starts_and_its_training_rows_are_not_held_out():
    grown = pd.concat([pd.read_csv("target.csv"), flat(shop_rows(150, 3)).assign(same=1)])
    grown.to_csv("grown.csv", index=False)
    frozen = ["Recipe.learning_rate=1e-9", "Recipe.max_steps=1"]
    files, params = ["gin/rec.gin", "gin/methods/shared.gin"], [*QUICK_ENSEMBLE, *frozen]
    run = mgtl_tf.train(
        "source.csv", "grown.csv", warm_start="finished", gin_files=files, gin_params=params
    )
    assert run.predict("new.csv").probability.corr(pd.read_csv("predicted.csv").probability) > 0.97
    assert not any("flatter" in note for note in run.metrics["notes"])
    assert EarlierRun("finished").trained[0].words.any()
    Path("target.csv").unlink()
    assert EarlierRun("finished").trained is None


def test_an_unfinished_run_carries_on_from_its_weights(capsys):
    before = checkpoints.load(Path("unfinished/checkpoints/mgtl.npz")).progress["outcomes"][-1][
        "curve"
    ]
    run = mgtl_tf.train("source.csv", "target.csv", gin_params=QUICK_ENSEMBLE, run_dir="unfinished")
    assert "Resuming mgtl/retrain at step 30" in capsys.readouterr().out
    after = checkpoints.load(Path("unfinished/checkpoints/mgtl.npz")).progress["outcomes"][-1][
        "curve"
    ]
    assert after[: len(before)] == before
    assert run.metrics["format_version"] == 4
    assert run.metrics["test"]["auc"] == pytest.approx(
        mgtl_tf.load("finished").metrics["test"]["auc"], abs=0.02
    )
    assert run.predict("new.csv").probability.corr(pd.read_csv("predicted.csv").probability) > 0.99


def test_weights_for_a_misread_column_are_set_aside():
    path = Path("unfinished/checkpoints/mgtl.npz")
    assert migrations.load_checkpoint(path, build()) is None
    assert [one.name for one in path.parent.iterdir()] == ["mgtl.format1"]


def test_an_unfinished_run_is_found_under_its_old_default_name_and_another_is_refused():
    Path("runs").mkdir()
    old = Path("unfinished").rename("runs/rec-mgtl-0a1b2c")
    config = resolve(["gin/rec.gin"], QUICK, source="source.csv", target="target.csv")
    data = fingerprints(config.settings.task, config.open_inputs())
    assert Home(config, "rec-mgtl", data).folder.path == old
    for binding in ("Game.threshold=0.4", "Recipe.weight_decay=0.1", "target/Csv.delimiter=','"):
        with pytest.raises(UserError, match=binding.partition("=")[0].removeprefix("target/")):
            mgtl_tf.train("source.csv", "target.csv", gin_params=[*QUICK, binding], run_dir=old)


def test_its_config_file_repeats_it_and_its_model_opens_in_keras():
    assert resolve(["finished/config.gin"]).values == resolve(["gin/rec.gin"], QUICK).values
    run, rows = mgtl_tf.load("finished"), next(Files("new.csv").chunks())
    request = migrations.as_finished(RunFolder("finished")).scorer(run.export_dir).request(rows)
    request["history"] = tf.constant([["i1", "i2"]] * len(rows))
    expected = run.predict(pd.read_csv("new.csv").assign(history="i1|i2")).probability
    np.testing.assert_allclose(run.model(request)["probability"], expected, atol=1e-6)
