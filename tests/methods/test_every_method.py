"""One battery of invariants, over every method that has a gin file."""

from pathlib import Path

import keras
import numpy as np
import pytest

from mgtl_tf import UserError
from mgtl_tf.models.base import precompute
from mgtl_tf.models.preprocessing import on_raw_columns
from mgtl_tf.resolve import resolve
from mgtl_tf.runs import fitting
from mgtl_tf.serving.export import export
from mgtl_tf.serving.scoring import Scorer
from mgtl_tf.training import checkpoints, loop
from tests.helpers import QUICK, QUICK_ENSEMBLE, ROOT, build, clicks, fit, lookup_task

METHODS = sorted(path.stem for path in (ROOT / "gin/methods").glob("*.gin"))
SHORT = ["RuderPlank.trials=2", "Kmm.anchors=200", "Recipe.max_steps=150"]
# On `lookup_task` these scores cannot be reached without the source.
BARS = {"binary": ("auc", 0.8), "classes": ("accuracy", 0.6), "number": ("r2", 0.5)}
CONTROL = "target_only"


def passes(fitted):
    metric, bar = BARS[fitted.method.objective.name]
    return fitted.grades()["test"][metric] > bar


@pytest.mark.parametrize("objective", BARS)
def test_a_method_that_transfers_nothing_fails(objective):
    assert not passes(fit(CONTROL, ["Recipe.max_steps=300"], **lookup_task(objective)))
    assert not passes(fit("random", ["RandomSelection.keep_rate=0.0"], **lookup_task(objective)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "quick"),
    # An ensemble could pass the bar on the validation rows alone, so it is no control.
    [*((name, QUICK) for name in METHODS), ("mgtl", QUICK_ENSEMBLE)],
    ids=[*METHODS, "ensemble"],
)
def test_it_transfers_repeats_resumes_and_exports(name, quick, monkeypatch):
    def built():
        return build(name, SHORT, quick=quick, **lookup_task())

    saved, save = [], checkpoints.save

    def keep_each(path, progress, groups):
        save(path, progress, groups)
        saved.append(path.read_bytes())

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVING_SHARE", np.inf)
    monkeypatch.setattr(checkpoints, "save", keep_each)
    path = Path("checkpoint.npz")
    whole = fitting.train_method(built(), 0, checkpoint=path)
    assert whole.method.name == name
    assert passes(whole) == (name != CONTROL)

    # From the second episode nearly all is trained again, so this shows repeatability too.
    for checkpoint in (saved[1], saved[-3]):
        path.write_bytes(checkpoint)
        resumed = fitting.train_method(built(), 0, checkpoint=path)
        np.testing.assert_allclose(resumed.test_outputs, whole.test_outputs, atol=1e-5)

    data, predictor = whole.method.data, whole.predictor
    rows, expected = data.test_chunks[0], 1 / (1 + np.exp(-whole.test_outputs[:, 0]))
    on_raw_columns(data.preprocessor, predictor, whole.output_layer).save("model.keras")
    precompute([predictor])
    export(Path("1"), data.preprocessor, whole.predictions, {}, (rows, {}), for_server=False)
    scorer, loaded = Scorer(Path("1")), keras.saving.load_model("model.keras")
    for scores in (scorer.score(rows), loaded(scorer.request(rows))):
        np.testing.assert_allclose(scores["probability"], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["classes", "number"])
@pytest.mark.parametrize("name", METHODS)
def test_it_transfers_classes_and_numbers_or_says_that_it_is_binary(name, objective):
    if getattr(
        resolve(["gin/rec.gin"], method=name).settings.method.func, "needs_binary_labels", 0
    ):
        with pytest.raises(UserError, match=f"{name} is for binary labels"):
            build(name, **lookup_task(objective))
    else:
        assert passes(fit(name, SHORT, **lookup_task(objective))) == (name != CONTROL)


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
