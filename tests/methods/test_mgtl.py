import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from tensorflow.python.framework import kernels

from mgtl_tf.methods.base import Batch
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.training.batches import episode_batches
from tests.helpers import build, clicks, fit

PAPER = "gin/paper/rec.gin"
SMALL = [
    "Recipe.source_batch=32",
    "Recipe.episode_length=3",
    "Rec.selector_width=4",
    "Rec.selector_layers=(6,)",
    "Rec.discriminator_layers=(6,)",
]


class Recorder:
    """Stands in for an optimizer: notes each loss, and moves `weight` by a fixed step."""

    def __init__(self, weight=None):
        self.losses, self.weight = tf.Variable(tf.zeros(0), shape=[None]), weight

    def minimize(self, tape, loss):
        self.losses.assign(tf.concat([self.losses, [loss]], 0))
        if self.weight is not None:
            self.weight.assign_add([0.3])


def batches_of(method):
    schedule = method.recipe.schedule(method.data)
    return tf.nest.map_structure(tf.constant, episode_batches(method.data, schedule, 0, 0))


def halve(method):
    """Sets τ so that about half of the source is kept."""
    method.threshold = float(np.median(method.source_score(method.data.source.sample(500).ids)))


def test_an_episode_follows_equations_5_and_7_to_13():
    game = build(params=[*SMALL, "Game.reward_rows=1000", "Rec.l2=0"], config=PAPER)
    halve(game)
    model, batches, validation = game.model, batches_of(game), game.data.validation

    def cross_entropy(label, logits):
        p = expit(np.float64(logits))
        return -(label * np.log(p) + (1 - label) * np.log(1 - p))

    # The only "update" raises the target head's bias by 0.3 per batch.
    start = model.predict(validation.ids).numpy()
    held_out = [cross_entropy(validation.label, start + 0.3 * b).mean() for b in range(4)]
    r = -np.diff(held_out)  # Eq. 9
    later = [r[0] + 0.75 * r[1] + 0.75**2 * r[2], r[1] + 0.75 * r[2], r[2]]  # Eq. 10
    expected_players, expected_selector = [], []
    for b in range(3):
        source, target = tf.nest.map_structure(lambda part, b=b: part[b].numpy(), batches)
        p = game.source_score(source.ids).numpy()
        chosen = p > game.threshold  # Eq. 8
        assert 0 < chosen.sum() < 32
        kept = source.take(chosen)
        d_kept, d_target = (expit(game.discriminator(model.embed(x.ids))) for x in (kept, target))
        eq_5 = np.log(d_target).mean() + np.log(1 - d_kept).mean()
        logits = np.r_[model.logits(model.embed(kept.ids), 1), model.predict(target.ids) + 0.3 * b]
        eq_13 = cross_entropy(np.r_[kept.label, target.label], logits).mean()
        reward = 0.6 * -np.log(1 - d_kept) + 0.4 * later[b]  # Eqs. 7 and 12
        expected_players.append(eq_13 - eq_5)
        expected_selector.append(-np.mean(np.log(p[chosen]) * reward))  # Eq. 11

    players, selector = Recorder(model.heads.own[0].last.bias), Recorder()
    logs = tf.function(lambda: game.episode(players, selector, True, batches), autograph=False)()
    np.testing.assert_allclose(logs["delayed_reward"], r, atol=1e-6)
    np.testing.assert_allclose(players.losses.numpy(), expected_players, rtol=1e-5)
    np.testing.assert_allclose(selector.losses.numpy(), expected_selector, rtol=1e-5)


def test_the_other_validation_metrics():
    rows = build().data.validation
    logits = np.float32(np.random.default_rng(0).normal(rows.label, 1).round(1) - 0.45)
    losses = {name: float(loss(rows, logits)) for name, loss in rewards.VALIDATION_LOSSES.items()}
    assert losses["auc"] == pytest.approx(1 - roc_auc_score(rows.label, logits), abs=1e-6)
    assert losses["accuracy"] == pytest.approx(np.mean((logits > 0) != rows.label))


@pytest.mark.parametrize("base", [0.0, -3.0])
def test_agreement_is_one_for_the_targets_rule_and_negative_against_it(base):
    rng = np.random.default_rng(0)
    logits = np.float32(rng.normal(base, 1, 200_000))

    def mean(truth):
        return float(
            np.mean(rewards.agreement(np.float32(rng.logistic(size=len(logits)) < truth), logits))
        )

    assert [mean(logits), mean(base), mean(2 * base - logits)] == pytest.approx(
        [1, 0, -1], abs=0.05
    )


@pytest.mark.parametrize("config", [PAPER, "gin/rec.gin"])
def test_dropped_rows_do_not_change_the_model(config):
    def weights_after(spoil):
        game = build(params=SMALL, config=config)
        game.keep = lambda _: tf.range(32) < 16
        source, target = batches_of(game)
        spoilt = np.isin(np.arange(32), spoil)
        ids = tf.where(spoilt[:, None], source.ids[::-1, ::-1], source.ids)
        source = source._replace(ids=ids, label=tf.where(spoilt, 1 - source.label, source.label))
        tf.function(game.game_phase("game").episode, autograph=False)(Batch(source, target))
        return np.concatenate([np.ravel(weight) for weight in game.model.trainable_weights])

    untouched = weights_after([])
    assert np.array_equal(weights_after(range(16, 32)), untouched)
    assert not np.array_equal(weights_after([0]), untouched)


@pytest.mark.parametrize("config", [PAPER, "gin/rec.gin"])
def test_an_empty_selection_still_learns_from_the_target(config):
    wide = ["Rec.width=64", "Rec.selector_width=64"] if config == PAPER else []
    fitted = fit(params=[*SMALL, *wide, "Game.threshold=1.0"], config=config)
    assert fitted.trainer.diverged is None
    assert fitted.effort()["source_rows_trained"] == 0
    assert fitted.grades()["test"]["auc"] > 0.7


@pytest.mark.parametrize("config", [PAPER, "gin/rec.gin", "gin/paper/text.gin", "gin/text.gin"])
def test_every_op_of_an_episode_has_a_gpu_kernel(config):
    game = build(params=[*SMALL, "Rec.width=64"], config=config)
    episode = tf.function(game.game_phase("game").episode, autograph=False)
    graph = episode.get_concrete_function(batches_of(game)).graph.as_graph_def()
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]

    def devices(op):
        return {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(op).kernel}

    ops = {node.op for node in nodes}
    assert "ResourceApplyAdam" in ops
    assert [op for op in sorted(ops) if not devices(op) & {"GPU", "DEFAULT"}] == []


def test_the_published_selector_ends_up_keeping_everything():
    assert (
        fit(params=[*SMALL, "Recipe.patience=100"], config=PAPER)
        .trainer.outcomes[-1]
        .curve[-1]
        .keep_rate
        == 1
    )


def test_the_default_selector_drops_a_contrary_segment():
    source = pd.concat(
        [clicks(3000, 0).query("shop_id > 3"), clicks(3000, 2, invert=True).query("shop_id <= 3")]
    )
    fitted = fit(source=source)
    rows = fitted.method.data.examples[0][0].table.to_pandas()
    assert np.mean((fitted.example_scores > 0.5) == (rows.shop_id > 3)) > 0.95


def test_raising_lambda_moves_the_kept_rows_toward_the_target():
    def mean_age(weight):
        fitted = fit(
            params=[f"Game.immediate_weight={weight}", "Recipe.max_steps=150", "Recipe.patience=1"]
        )
        ages = fitted.method.data.examples[0][0].column("age").to_numpy()
        return ages[fitted.example_scores > 0.5].mean()

    assert mean_age(0.9) < mean_age(0.0) - 3
