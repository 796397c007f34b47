from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from mgtl_tf import UserError
from mgtl_tf.runs import fitting
from mgtl_tf.training import checkpoints, loop
from mgtl_tf.training.distribution import Distribution
from tests.helpers import build, clicks, fit, own_encoder


def test_probabilities_follow_the_targets_base_rate_not_the_sources():
    source = clicks(6000, 0).query("label == 0 or index % 10 == 0")
    fitted = fit("source_only", source=source, validation=clicks(1000, 2), test=clicks(2000, 3))
    assert expit(fitted.test_outputs).mean() == pytest.approx(0.5, abs=0.04)


def test_one_seed_gives_one_result_and_test_labels_change_nothing():
    test = clicks(200, 3)
    first, flipped = (fit(test=rows) for rows in (test, test.assign(label=1 - test.label)))
    assert np.array_equal(first.test_outputs, flipped.test_outputs)
    assert not np.array_equal(
        first.test_outputs, fitting.train_method(build(test=test), seed=1).test_outputs
    )


def test_training_stops_early_on_its_best_weights_without_retracing(monkeypatch):
    compiled, compile_ = [], Distribution.compile
    monkeypatch.setattr(Distribution, "compile", lambda *a: compiled.append(1) or compile_(*a))
    fitted = fit("target_only", ["Recipe.max_steps=5000", "Recipe.patience=2"])
    (outcome,) = fitted.trainer.outcomes
    assert outcome.curve.index(outcome.best) == len(outcome.curve) - 3
    assert fitted.grades()["validation"]["logloss"] == pytest.approx(outcome.best.loss)
    assert len(compiled) == 1


def test_a_checkpoint_with_a_second_moment_for_each_column_resumes(monkeypatch):
    path, save = Path("checkpoint.npz"), checkpoints.save
    method = build("target_only", ["Rec.width=64"])

    def save_as_first_released(path, progress, groups):
        steps, mean, square, *others = groups["optimizers"].values()
        assert square.shape[1] == 1
        old = {"slots": [steps, mean, square * np.float32([0, 2] * 32), *others]}
        names = {id(variable): name for name, variable in method.state.items()}
        old["method"] = [variable.value for variable in method.model.variables]
        for then, now in (("avg", "average"), ("best", "best")):
            old[then] = [groups[now][names[id(one)]] for one in method.model.trainable_weights]
        save(path, progress, {group: dict(enumerate(arrays)) for group, arrays in old.items()})
        raise KeyboardInterrupt

    def train(checkpoint):
        return fitting.train_method(
            build("target_only", ["Rec.width=64"]), 0, checkpoint=checkpoint
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoints, "save", save_as_first_released)
        fitting.train_method(method, 0, checkpoint=path)
    np.testing.assert_allclose(train(path).test_outputs, train(None).test_outputs, atol=1e-3)


def test_rows_of_weight_zero_teach_nothing():
    good, bad = clicks(500, 0).assign(w=1.0), clicks(3000, 2, invert=True).assign(w=0.0)
    target = clicks(1000, 1).assign(w=1)
    fitted = fit("source_only", ["Labels.weight_column='w'"], source=[good, bad], target=target)
    assert fitted.grades()["test"]["auc"] > 0.8


def test_a_loss_that_is_not_finite_early_in_a_fresh_phase_delivers_nothing():
    method, restarted = build("mgtl", ["Game.warm_up_steps=10"]), tf.Variable(False)
    loss, restart = method.loss, method.restart
    method.restart = lambda: (restart(), restarted.assign(True))
    method.loss = lambda *rows: loss(*rows) * tf.where(restarted, np.nan, 1.0)
    with pytest.raises(UserError, match="mgtl/retrain, step 10. Lower Recipe.learning_rate"):
        fitting.train_method(method, 0)


@pytest.mark.parametrize("healthy_steps", [0, 35])
def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_best_model(healthy_steps):
    method, steps = build("shared"), tf.Variable(0)
    loss = method.loss
    method.loss = lambda rows: (
        loss(rows) * tf.where(steps.assign_add(1) > healthy_steps, np.nan, 1.0)
    )
    if not healthy_steps:
        with pytest.raises(UserError, match="Lower Recipe.learning_rate"):
            fitting.train_method(method, 0)
        return
    fitted = fitting.train_method(method, 0)
    assert "step 40" in fitted.trainer.diverged
    assert fitted.grades()["test"]["auc"] > 0.8


def test_a_users_encoder_keeps_its_regulariser():
    def norm(regularizer):
        method = fit("shared", encoder=lambda: own_encoder(regularizer)).method
        return np.linalg.norm(method.model.backbone.layer.layers[1].kernel)

    assert norm(keras.regularizers.L2(1.0)) < norm(None) / 3


def test_early_stopping_rolls_batch_norm_statistics_back_too():
    params = ["Recipe.max_steps=5000", "Recipe.patience=3", "Recipe.calibrate=False"]
    fitted = fit("target_only", params, encoder=own_encoder)
    (outcome,) = fitted.trainer.outcomes
    assert outcome.best is not outcome.curve[-1]
    assert fitted.grades()["validation"]["logloss"] == pytest.approx(outcome.best.loss, abs=1e-7)
    assert np.any(fitted.method.model.backbone.layer.layers[2].moving_mean.numpy() != 0)


def test_the_recipe_chooses_the_optimizer_its_schedule_and_its_weight_decay():
    params = ["Recipe.optimizer=@SGD", "SGD.momentum=0.5", "Recipe.weight_decay=0.2"]
    params += ["Recipe.learning_rate=@PolynomialDecay()", "PolynomialDecay.decay_steps=120"]
    params += ["PolynomialDecay.initial_learning_rate=0.4", "PolynomialDecay.end_learning_rate=0.0"]
    method, phases = build("shared", params), []
    method.train(phases.append)
    method.train = lambda fit: fit(phases[0])
    assert fitting.train_method(method, 0).grades()["test"]["auc"] > 0.7
    optimizer = phases[0].learners[0].optimizer
    assert (type(optimizer), optimizer.momentum) == (keras.optimizers.SGD, 0.5)
    assert (optimizer.weight_decay, float(optimizer.learning_rate)) == pytest.approx((0.2, 0.2))


def test_one_epoch_is_one_pass():
    params = ["Recipe.max_steps=None", "Recipe.episode_length=None", "Recipe.max_epochs=1"]
    fitted = fit("source_only", params)
    assert fitted.effort()["source_rows_trained"] == pytest.approx(3000, rel=0.05)
