"""A run folder touches only what it made, and gives away no individual's values."""

import base64
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import mgtl_tf
from mgtl_tf import UserError, resolve
from mgtl_tf.data.io.frames import Frame
from mgtl_tf.runs import fingerprints, folder
from tests.helpers import QUICK, clicks, quickly

TABLES = {"source": clicks(500, 0), "target": clicks(500, 1)}


@pytest.mark.parametrize(
    "entry",
    [
        "identity.json",
        "model/mine.txt",
        ".scratch/notes.txt",
        ".lock",
        "comparison.csv",
        "metrics.json",
    ],
)
def test_a_users_own_file_is_never_touched(entry):
    path = Path("run", entry)
    path.parent.mkdir(parents=True)
    path.write_text('{"mine": 1}')
    with pytest.raises(UserError, match="Choose another --run_dir"):
        quickly(**TABLES, run_dir="run")
    assert [(one, one.read_text()) for one in Path("run").rglob("*") if one.is_file()] == [
        (path, '{"mine": 1}')
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"run_dir": "ftp://127.0.0.1/run"},
        {"params": ["Settings.run_dir='https://127.0.0.1/run'"]},
        {"source": "s3://key:secret@127.0.0.1/a.csv"},
    ],
)
def test_a_url_that_cannot_be_used_is_never_a_local_path(arguments):
    with pytest.raises(UserError, match="URL") as caught:
        quickly(**TABLES | arguments)
    assert "secret" not in str(caught.value)
    assert list(Path().iterdir()) == []


def test_what_a_killed_run_left_in_its_scratch_folder_goes():
    Path("run/.scratch").mkdir(parents=True)
    Path("run/.scratch/drawn").write_text("rows")
    Path("run/identity.json").write_text('{"data": {}}')
    with folder.RunFolder("run").claim(list):
        assert not Path("run/.scratch").exists()


@pytest.mark.slow
def test_metrics_and_export_belong_together_and_training_data_is_no_output():
    Path("log").mkdir()
    clicks(500, 0).to_csv("log/a.csv")
    clicks(500, 1).to_csv("target.csv")
    tables, name = {"source": "log", "target": "target.csv", "test": clicks(300, 2)}, "shop [v2]"
    first = quickly(**tables, run_dir=name)
    before = first.predict(tables["test"]).probability
    Path(name, "metrics.json").unlink()
    shutil.rmtree(Path(name, "checkpoints"))
    run = quickly(**tables, run_dir=name, params=["Recipe.learning_rate=0.001"])
    shutil.copytree(run.export_dir, run.export_dir.with_name("2"))
    after = mgtl_tf.load(name).predict(tables["test"]).probability
    assert mgtl_tf.load(name).export_dir.name == "1"
    assert not np.allclose(before, after, atol=0.01)
    loss = -np.log(np.where(tables["test"].label, after, 1 - after)).mean()
    assert loss == pytest.approx(run.metrics["test"]["logloss"], abs=1e-5)

    shutil.copy("target.csv", "moved.csv")
    for output in ("target.csv", "log/a.csv", "log/new.csv", "moved.csv", f"{name}/model/a.csv"):
        with pytest.raises(UserError, match="training data|part of the run"):
            run.predict(tables["test"], output)
    Path(name, "identity.json").write_text("{")
    with pytest.raises(UserError, match="identity.json is damaged"):
        quickly(**tables, run_dir=name)


def test_the_lock_file_goes_only_once_it_is_closed(monkeypatch):
    locks, unlink, lock = [], Path.unlink, folder.filelock.FileLock
    monkeypatch.setattr(
        folder.filelock, "FileLock", lambda *a, **k: locks.append(lock(*a, **k)) or locks[-1]
    )

    def as_on_windows(path, **options):
        assert not (path.name == ".lock" and any(one.is_locked for one in locks))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    with folder.RunFolder("run").claim(list):
        assert locks[0].is_locked
    assert not Path("run").exists()


def test_gin_files_are_utf8_whatever_the_locale():
    Path("mine.gin").write_bytes("\ufeffLabels.column = 'größe'\n".encode())
    assert resolve.resolve(["gin/rec.gin", "mine.gin"]).rules.labels.column == "größe"


def test_frames_that_differ_only_in_names_or_categories_are_other_data():
    rows = pd.DataFrame({"a": [1, 2], "b": [3, 4], "c": pd.Categorical(["x", "y"])})
    others = [rows.rename(columns={"a": "b", "b": "a"}), rows.assign(c=pd.Categorical(["u", "v"]))]
    assert len({Frame(one).fingerprint() for one in (rows, rows.copy(), *others)}) == 3


def test_another_encoder_is_another_run():
    def dense(units, activation="relu"):
        return lambda: keras.Sequential(
            [keras.layers.Flatten(), keras.layers.Dense(units, activation)]
        )

    def own(power):
        class Own(keras.Layer):
            def call(self, values):
                return values[:, 0] ** power

        return Own

    encoders = [dense(7), dense(8), dense(7, "gelu"), own(1), own(2)]
    encoders += [
        lambda: keras.layers.Lambda(lambda x: x[:, 0]),
        lambda: keras.layers.Lambda(lambda x: x[:, 1]),
    ]
    found = [list(map(fingerprints._of_encoder, encoders)) for _ in range(2)]
    assert found[0] == found[1]
    assert len(set(found[0])) == len(encoders)


def test_compare_trains_again_after_a_methods_file_is_edited(monkeypatch):
    def compare(steps):
        Path("method.gin").write_text(f"Settings.method = @Shared\nRecipe.max_steps = {steps}\n")
        params = [param for param in QUICK if "max_steps" not in param]
        table = mgtl_tf.compare(
            **TABLES, methods=["mine"], seeds=1, gin_params=params, run_dir="out"
        )
        return table.source_rows[0]

    monkeypatch.setattr(resolve, "method_file", lambda _: "method.gin")
    assert compare(20) == 2 * compare(10)


@pytest.mark.slow
def test_no_rare_value_can_be_read_from_a_run_folder():
    def rows(count, seed):
        people = np.random.default_rng(seed).integers(150, size=count)
        return clicks(count, seed).assign(
            email=[f"secret{n}@mail.example" for n in people],
            customer_id=people + 987_654_000,
            friends=[[f"secretfriend{n}"] * 25 + ["common"] for n in people],
            remark=[
                f"please call secretname{n} about order {seed} {row}"
                for row, n in enumerate(people)
            ],
        )

    params = [*QUICK, "Report.group_column='email'"]
    run = mgtl_tf.train(
        rows(800, 0), rows(400, 1), gin_params=params, test=rows(300, 2), quiet=True
    )
    page = run.report.read_text()
    held = [path.read_bytes() for path in run.path.rglob("*") if path.is_file()]
    held += map(base64.b64decode, re.findall(r'base64,([^"]*)"', page))
    assert not [data[:80] for data in held if re.search(rb"secret|987654\d\d\d\D", data)]
    assert b"(a rare value)" in held[-2]
