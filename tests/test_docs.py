"""The docs' examples, run as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mgtl_tf
from mgtl_tf import settings
from mgtl_tf.methods import base, supervised
from mgtl_tf.models import outputs
from mgtl_tf.objectives import OBJECTIVES, number
from mgtl_tf.tasks import rec
from tests.helpers import QUICK, ROOT, WORDS, python

pytestmark = pytest.mark.slow


def blocks(page):
    return re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_worked_example(capsys):
    names = {}
    for language, code in blocks("docs/example.md"):
        if language == "python":
            exec(code, names)
        else:
            finished = python(*shlex.split(code.replace("\\\n", ""))[1:])
            assert finished.returncode == 0, finished.stderr
    ranked = pd.read_csv("ranked.csv")
    assert np.mean(ranked.kept == (ranked.partner != "adnet")) > 0.99
    assert re.search(
        r"partner is adnet: \d+% of the rows", Path("runs/norway/report.html").read_text()
    )
    predicted, served = map(float, capsys.readouterr().out.split())
    assert (predicted, served) == (pytest.approx(0.87, abs=0.03), pytest.approx(predicted))


@pytest.mark.parametrize(("method", "objective"), [("Confident", "binary"), ("Mgtl", "count")])
def test_the_added_method_task_and_objective(method, objective, monkeypatch):
    names = {"Strength": float}
    for module in (base, supervised, outputs, number, rec):
        names |= vars(module)
    for _, code in blocks("WORKSPACE.md"):
        exec(code, names)
    for name in ("Confident", "Reviews"):
        monkeypatch.setitem(settings.BY_NAME, name, names[name])
    monkeypatch.setitem(OBJECTIVES, "count", names["Counts"])

    def reviews(rows, seed):
        rng = np.random.default_rng(seed)
        words = rng.choice(WORDS[:12], (rows, 6))
        counts = np.sum(words == WORDS[0], 1)
        label = counts if objective == "count" else counts > 0
        return pd.DataFrame({"review": list(map(" ".join, words)), "label": label})

    params = [*QUICK, "Settings.task=@Reviews()", f"Settings.method=@{method}"]
    options = {"gin_files": ["gin/base.gin"], "gin_params": params, "objective": objective}
    scored = mgtl_tf.train(reviews(2000, 0), reviews(600, 1), **options).predict(reviews(200, 2))
    assert scored.iloc[:, -1].corr(scored.label) > 0.85
