"""One battery of invariants, over every method that has a gin file."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from mgtl_tf.runs import fitting
from mgtl_tf.serving.export import export
from mgtl_tf.serving.scoring import Scorer
from mgtl_tf.training import checkpoints, loop
from tests.helpers import ROOT, build, clicks, fit

METHODS = sorted(path.stem for path in (ROOT / "gin/methods").glob("*.gin"))
SHORT = ["RuderPlank.trials=2", "Kmm.anchors=200"]


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_it_learns_repeats_resumes_and_exports(name, monkeypatch):
    saved, save = [], checkpoints.save

    def keep_each(path, progress, groups):
        save(path, progress, groups)
        saved.append(path.read_bytes())

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVING_SHARE", np.inf)
    monkeypatch.setattr(checkpoints, "save", keep_each)
    path = Path("checkpoint.npz")
    whole = fitting.fit(build(name, SHORT), 0, checkpoint=path)
    assert whole.method.name == name
    assert whole.grades()["test"]["auc"] > 0.8

    # From the second episode nearly all is trained again, so this shows repeatability too.
    for checkpoint in (saved[1], saved[-3]):
        path.write_bytes(checkpoint)
        resumed = fitting.fit(build(name, SHORT), 0, checkpoint=path)
        assert np.array_equal(resumed.test_logits, whole.test_logits)

    data, expected = whole.method.data, expit(whole.test_logits)
    rows = data.test_chunks[0]
    export(
        Path("1"),
        data.encoder,
        whole.probability,
        {"output": "probability"},
        (rows, expected),
        False,
    )
    np.testing.assert_allclose(Scorer(Path("1")).score(rows), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_it_learns_sentence_pairs(name):
    assert (
        fit(name, [*SHORT, "Recipe.source_batch=32"], "gin/text.gin").grades()["test"]["auc"] > 0.8
    )


@pytest.mark.parametrize("name", ["dann", "mmd", "tca", "kmm", "importance_weighting", "tlda"])
def test_it_needs_no_target_labels(name):
    target = clicks(500, 1).assign(label=None)
    fitted = fit(name, SHORT, target=target, validation=clicks(200, 2), test=clicks(300, 3))
    assert fitted.grades()["test"]["auc"] > 0.8
