"""stored/format1.tar.xz has a finished and an interrupted run that commit 93d48d3 wrote, on
`shop_rows`, with their files and with what that commit's `predict` and `select` made of new.csv."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mgtl_tf
from mgtl_tf.data.io.files import Files
from mgtl_tf.runs import migrations
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.training import checkpoints
from tests.helpers import QUICK, flat, prepared, quickly, shop_rows


@pytest.fixture(autouse=True)
def stored(own_folder_and_bindings):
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
    again = mgtl_tf.train("source.csv", "target.csv", gin_params=QUICK, run_dir="finished")
    assert again.metrics == run.metrics


def test_an_export_with_signatures_alone_scores_the_same():
    folder = RunFolder("finished")
    scorer, rows = migrations.scorer(folder, folder.export), next(Files("new.csv").chunks())
    expected = scorer.score(rows)
    del scorer._model.network
    np.testing.assert_allclose(scorer.score(rows), expected, atol=1e-6)


def test_it_warm_starts_and_its_training_rows_are_not_held_out():
    grown = pd.concat([pd.read_csv("target.csv"), flat(shop_rows(150, 3)).assign(same=1)])
    grown.to_csv("grown.csv", index=False)
    frozen = ["Recipe.learning_rate=1e-9", "Recipe.max_steps=1"]
    run = quickly("shared", frozen, source="source.csv", target="grown.csv", warm_start="finished")
    assert run.predict("new.csv").probability.corr(pd.read_csv("predicted.csv").probability) > 0.97
    assert not any("flatter" in note for note in run.metrics["notes"])
    assert EarlierRun("finished").trained[0].words.any()
    Path("target.csv").unlink()
    assert EarlierRun("finished").trained is None


def test_an_unfinished_run_carries_on_from_its_weights(capsys):
    before = checkpoints.load(Path("unfinished/checkpoints/mgtl.npz"))[0]["outcomes"][-1]["curve"]
    run = mgtl_tf.train("source.csv", "target.csv", gin_params=QUICK, run_dir="unfinished")
    assert "Resuming mgtl/retrain at step 30" in capsys.readouterr().out
    after = checkpoints.load(Path("unfinished/checkpoints/mgtl.npz"))[0]["outcomes"][-1]["curve"]
    assert after[: len(before)] == before
    assert run.metrics["format_version"] == 2
    assert run.metrics["test"]["auc"] == pytest.approx(
        mgtl_tf.load("finished").metrics["test"]["auc"], abs=0.02
    )
    assert run.predict("new.csv").probability.corr(pd.read_csv("predicted.csv").probability) > 0.99


def test_weights_for_a_misread_column_are_set_aside():
    data, networks = prepared()
    path = Path("unfinished/checkpoints/mgtl.npz")
    method = mgtl_tf.runs.fitting.build(mgtl_tf.runs.settings.settings().method, networks, data, 0)
    assert migrations.set_aside_misfit(path, method)
    assert [one.name for one in path.parent.iterdir()] == ["mgtl.format1"]
