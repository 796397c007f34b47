import importlib
import json
import sys
from pathlib import Path

import pytest

from tests.helpers import QUICK, clicks

TINY = [*QUICK, "Recipe.max_steps=20", "Game.discriminator_steps=0", "Game.warm_up_steps=0"]


def run(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    importlib.import_module(f"experiments.{name}").main()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("table1", ["--methods=target_only,shared"], "test accuracy"),
        ("accuracy", ["--models=default", "--cut=few_rows"], "target alone"),
        ("table2", [], "seeds that reach it"),
        ("table3", [], "dropped"),
        ("selection", ["--faults=slip", "--peers=no"], "gap closed"),
        ("figure7", [], "step 0: AUC"),
        ("figure8", [], "0.5 to 0.9"),
    ],
)
def test_it_runs_on_a_task_folder(name, options, expected, monkeypatch, capsys):
    Path("task").mkdir()
    for seed, part in enumerate(["source", "train", "validation", "test"]):
        clicks(200, seed).to_parquet(f"task/{part}.parquet")
    task = "task:shop_id:colour:age" if name == "selection" else "task"
    run(monkeypatch, name, task, "--seeds=1", *options, *(f"--gin_param={p}" for p in TINY))
    assert expected in capsys.readouterr().out


def test_the_speed_benchmark_ends_in_json(monkeypatch, capsys):
    monkeypatch.setattr("experiments.speed.EPISODE", 1)
    run(monkeypatch, "speed", "text", "--seconds=0.001")
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert figures["rows_per_s"] == pytest.approx(384_000 / figures["step_ms"], rel=0.01)
