from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn import metrics as reference

from mgtl_tf import UserError
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.runs import fitting
from mgtl_tf.training import checkpoints, loop
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.metrics import Calibration, auc, differences, evaluate
from tests.helpers import build, clicks, fit


def scored(rows, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5, rows).round(1)
    label = np.float32(rng.logistic(size=rows) < logits)
    return Rows(None, label, rng.uniform(0.5, 2, rows), None), logits


def test_metrics_equal_scikit_learns_with_ties_and_weights():
    rows, logits = scored(500)
    weighted = {"sample_weight": rows.weight}
    assert evaluate(rows, logits) == pytest.approx(
        {
            "auc": reference.roc_auc_score(rows.label, logits, **weighted),
            "accuracy": reference.accuracy_score(rows.label, logits > 0, **weighted),
            "logloss": reference.log_loss(rows.label, expit(logits), **weighted),
        }
    )


def test_the_paired_error_of_auc_matches_its_spread_over_fresh_test_sets():
    def draw(seed):
        rows, logits = scored(400, seed)
        noisy = logits + np.random.default_rng([seed, 1]).normal(0, 1, 400)
        gap = differences(rows, logits, noisy)["auc"]
        assert gap.value == pytest.approx(
            auc(rows.label, logits, rows.weight) - auc(rows.label, noisy, rows.weight)
        )
        return gap

    values, errors = np.transpose([draw(seed) for seed in range(300)])
    assert errors.mean() == pytest.approx(values.std(), rel=0.12)


def test_calibration_undoes_a_shift_and_a_stretch():
    rows, logits = scored(20_000)
    assert Calibration.fit(rows, 2 * logits + 3) == pytest.approx((0.5, -1.5), abs=0.05)


def test_probabilities_follow_the_targets_base_rate_not_the_sources():
    source = clicks(6000, 0).query("label == 0 or index % 10 == 0")
    fitted = fit("source_only", source=source, validation=clicks(1000, 2), test=clicks(2000, 3))
    assert expit(fitted.test_logits).mean() == pytest.approx(0.5, abs=0.04)


def test_one_seed_gives_one_result_and_test_labels_change_nothing():
    test = clicks(200, 3)
    first, flipped = (fit(test=rows) for rows in (test, test.assign(label=1 - test.label)))
    assert np.array_equal(first.test_logits, flipped.test_logits)
    assert not np.array_equal(first.test_logits, fitting.fit(build(test=test), seed=1).test_logits)


def test_training_stops_early_on_its_best_weights_without_retracing(monkeypatch):
    compiled, compile_ = [], Distribution.compile
    monkeypatch.setattr(Distribution, "compile", lambda *a: compiled.append(1) or compile_(*a))
    fitted = fit("target_only", ["Recipe.max_steps=5000", "Recipe.patience=2"])
    (outcome,) = fitted.trainer.outcomes
    assert outcome.curve.index(outcome.best) == len(outcome.curve) - 3
    assert fitted.grades()["validation"]["logloss"] == pytest.approx(outcome.best.logloss)
    assert len(compiled) == 1


def test_a_checkpoint_with_a_second_moment_for_each_column_resumes(monkeypatch):
    path, save = Path("checkpoint.npz"), checkpoints.save

    def save_as_first_released(path, progress, groups):
        steps, mean, square, *others = groups["slots"]
        assert square.shape[1] == 1
        by_column = square * np.float32([0, 2] * 32)
        save(path, progress, groups | {"slots": [steps, mean, by_column, *others]})
        raise KeyboardInterrupt

    def train(checkpoint):
        return fitting.fit(build("target_only", ["Rec.width=64"]), 0, checkpoint=checkpoint)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoints, "save", save_as_first_released)
        train(path)
    np.testing.assert_allclose(train(path).test_logits, train(None).test_logits, atol=1e-3)


def test_rows_of_weight_zero_teach_nothing():
    good, bad = clicks(500, 0).assign(w=1.0), clicks(3000, 2, invert=True).assign(w=0.0)
    target = clicks(1000, 1).assign(w=1)
    fitted = fit("source_only", ["Labels.weight_column='w'"], source=[good, bad], target=target)
    assert fitted.grades()["test"]["auc"] > 0.8


def test_a_loss_that_is_not_finite_early_in_a_fresh_phase_delivers_nothing():
    method, restarted = build("mgtl", ["Game.warm_up_steps=10"]), tf.Variable(False)
    loss, restart = method.model.loss, method.restart
    method.restart = lambda: (restart(), restarted.assign(True))
    method.model.loss = lambda *rows: loss(*rows) * tf.where(restarted, np.nan, 1.0)
    with pytest.raises(UserError, match="mgtl/retrain, step 10. Lower Recipe.learning_rate"):
        fitting.fit(method, 0)


@pytest.mark.parametrize("healthy_steps", [0, 35])
def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_best_model(healthy_steps):
    method, steps = build("shared"), tf.Variable(0)
    loss = method.model.loss
    method.model.loss = lambda rows: (
        loss(rows) * tf.where(steps.assign_add(1) > healthy_steps, np.nan, 1.0)
    )
    if not healthy_steps:
        with pytest.raises(UserError, match="Lower Recipe.learning_rate"):
            fitting.fit(method, 0)
        return
    fitted = fitting.fit(method, 0)
    assert "step 40" in fitted.trainer.diverged
    assert fitted.grades()["test"]["auc"] > 0.8
