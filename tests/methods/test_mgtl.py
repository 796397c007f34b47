import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from mgtl_tf import UserError
from mgtl_tf.methods.base import Batch
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.methods.mgtl.published import PublishedGame
from mgtl_tf.training.batches import episode_batches
from tests.helpers import build, clicks, fit, lookup_task, with_partners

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
    method.threshold = float(np.median(method.source_scores(method.data.source.sample(500))))


def cross_entropy(label, logits):
    p = expit(np.float64(logits))
    return -(label * np.log(p) + (1 - label) * np.log(1 - p))


def flat(outputs):
    return np.float64(outputs)[:, 0]


def delayed_and_returns(method):
    """Eqs. 9 and 10, when the only "update" raises the target head's bias by 0.3 per batch."""
    validation = method.data.validation
    start = flat(method.model(validation.ids))
    r = -np.diff([cross_entropy(validation.label, start + 0.3 * b).mean() for b in range(4)])
    return r, np.array([r[0] + 0.75 * r[1] + 0.75**2 * r[2], r[1] + 0.75 * r[2], r[2]])


def play(method, batches, selector):
    players = Recorder(method.model.heads.own[0].layers[-1].bias)
    return players, tf.function(
        lambda: method.episode(players, selector, batches), autograph=False
    )()


def batch(batches, number):
    return tf.nest.map_structure(lambda part: part[number].numpy(), batches)


def test_an_episode_follows_equations_5_and_7_to_13():
    game = build(params=[*SMALL, "Game.reward_rows=1000", "Rec.l2=0"], config=PAPER)
    halve(game)
    model, batches = game.model, batches_of(game)
    assert type(game) is PublishedGame

    r, later = delayed_and_returns(game)
    expected_players, expected_selector = [], []
    for b in range(3):
        source, target = batch(batches, b)
        p = game.source_score(source).numpy()
        chosen = p > game.threshold  # Eq. 8
        assert 0 < chosen.sum() < 32
        kept = source.take(chosen)
        d_kept, d_target = (
            expit(flat(game.discriminator(model.embeddings(x.ids)))) for x in (kept, target)
        )
        eq_5 = np.log(d_target).mean() + np.log(1 - d_kept).mean()
        logits = np.r_[flat(model(kept.ids, domain=1)), flat(model(target.ids)) + 0.3 * b]
        eq_13 = cross_entropy(np.r_[kept.label, target.label], logits).mean()
        reward = 0.6 * -np.log(1 - d_kept) + 0.4 * later[b]  # Eqs. 7 and 12
        expected_players.append(eq_13 - eq_5)
        expected_selector.append(-np.mean(np.log(p[chosen]) * reward))  # Eq. 11

    players, logs = play(game, batches, selector := Recorder())
    np.testing.assert_allclose(logs["delayed_reward"], r, atol=1e-6)
    np.testing.assert_allclose(players.losses.numpy(), expected_players, rtol=1e-5)
    np.testing.assert_allclose(selector.losses.numpy(), expected_selector, rtol=1e-5)


class Gradients:
    """Stands in for an optimizer: adds up the gradients of one weight."""

    def __init__(self, weight):
        self.weight, self.total = weight.value, tf.Variable(tf.zeros(weight.shape))

    def minimize(self, tape, loss):
        self.total.assign_add(tf.convert_to_tensor(tape.gradient(loss, self.weight)))


def test_the_default_policys_gradient_equals_numpys():
    params = [*SMALL, "Game.reward_rows=1000"]
    params += ["Repaired.agreement_weight=0.7", "Repaired.delayed_scale=40", "Rec.dropout=0"]
    source = with_partners(clicks(3000, 0, shift=10)).assign(w=np.arange(3000) % 4)
    game = build(
        params=[*params, "Labels.weight_column='w'"],
        source=source,
        target=clicks(1000, 1).assign(w=1),
    )
    game.findings.audit(game.data, None)
    game.findings.weight.assign(0.001)
    halve(game)
    (partners,), odds = game.data.context.fields, game.findings.odds.numpy()[0, 0]
    assert sorted(partners.names[id] for id in np.flatnonzero(odds > 0)) == ["adnet", "bargains"]
    model, batches, (_, returns) = game.model, batches_of(game), delayed_and_returns(game)
    expected = np.zeros(6)
    for b in range(3):
        rows = batch(batches, b).source
        share = rows.weight / rows.weight.sum()

        def z(values, share=share):
            return (values - share @ values) / np.sqrt(share @ (values - share @ values) ** 2)

        f, faulty = (
            flat(game.discriminator(model.embeddings(rows.ids))),
            expit(odds[rows.context[:, 0]]),
        )
        reward = 0.1 * z(np.log1p(np.exp(f))) + 0.9 * (0.7 * (1 - 2 * faulty) + 40 * returns[b])
        # The gradient of −mean(p · R + entropy / 4) by the selector's last kernel.
        hidden = game.selector.network.features(game.selector.embeddings(rows.ids)).numpy()
        p = game.source_score(rows).numpy()
        assert 0 < np.sum(p > game.threshold) < 32
        expected -= (share * p * (1 - p) * (reward - 0.25 * np.log(p / (1 - p)))) @ hidden

    play(game, batches, selector := Gradients(game.selector.network.last.kernel))
    np.testing.assert_allclose(selector.total[:, 0], expected, rtol=2e-3, atol=1e-6)
    assert np.abs(expected).max() > 1e-3


def test_rtls_actor_and_critic_equal_numpys():
    rtl = build("rtl", [*SMALL, "Rtl.reward_rows=1000"])
    model, batches, (_, returns) = rtl.model, batches_of(rtl), delayed_and_returns(rtl)
    returns, start = (returns - returns.mean()) / returns.std(), rtl.seeds.state.numpy()
    draws = [keras.random.uniform([32], seed=rtl.seeds).numpy() for _ in range(3)]
    rtl.seeds.state.assign(start)

    def network(layers, values):
        hidden = np.maximum(values @ layers[0].kernel.numpy() + layers[0].bias.numpy(), 0)
        return hidden @ layers[1].kernel.numpy()[:, 0] + layers[1].bias.numpy()

    expected, kept_rows = [], []
    for b in range(3):
        rows = batch(batches, b).source
        logits = np.c_[flat(model(rows.ids, domain=1)), flat(model(rows.ids)) + 0.3 * b]
        losses = cross_entropy(rows.label[:, None], logits)
        states = np.c_[model.features(rows.ids), losses, expit(logits)]
        p = expit(network(rtl.actor.layers, states))
        advantage = returns[b] - network(rtl.critic.layers, states).mean()
        expected.append(advantage**2 - advantage * np.log(np.where(draws[b] < p, p, 1 - p)).mean())
        kept_rows.append(np.sum(draws[b] < p))

    _, logs = play(rtl, batches, Recorder())
    np.testing.assert_allclose(logs["agent_loss"], expected, rtol=1e-3)
    assert logs["source_rows"].numpy().tolist() == kept_rows


def test_the_other_validation_metrics():
    data = build().data
    rows = data.validation.take(np.random.default_rng(0).permutation(len(data.validation.ids)))
    logits = np.float32(np.random.default_rng(0).normal(rows.label, 1).round(1) - 0.45)
    auc, accuracy = (
        float(rewards.validation_loss(lambda _: tf.constant(logits[:, None]), data, 1000, name)())
        for name in ("auc", "accuracy")
    )
    assert auc == pytest.approx(1 - roc_auc_score(rows.label, logits), abs=1e-6)
    assert accuracy == pytest.approx(np.mean((logits > 0) != rows.label))


def test_a_setting_that_could_do_nothing_is_refused():
    with pytest.raises(UserError, match="cannot be 'auc'"):
        build(params=["Game.delayed_metric='auc'"], **lookup_task("number"))


@pytest.mark.parametrize("config", [PAPER, "gin/rec.gin"])
def test_dropped_rows_do_not_change_the_model(config):
    def weights_after(spoil):
        game = build(params=SMALL, config=config)
        game.keep = lambda _: tf.range(32) < 16
        source, target = batches_of(game)
        spoilt = np.isin(np.arange(32), spoil)
        ids = tf.where(spoilt[:, None], source.ids[::-1, ::-1], source.ids)
        source = source._replace(ids=ids, label=tf.where(spoilt, 1 - source.label, source.label))
        tf.function(game.game_phase().episode, autograph=False)(Batch(source, target))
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
    def ages(weight):
        """The mean of the kept rows, and of the best-scored quarter."""
        fitted = fit(
            params=[f"Game.immediate_weight={weight}", "Recipe.max_steps=150", "Recipe.patience=1"]
        )
        age, scores = fitted.method.data.examples[0][0].column("age"), fitted.example_scores
        return [age.to_numpy()[scores > bar].mean() for bar in (0.5, np.quantile(scores, 0.75))]

    # The target is 10 years younger. How many rows are kept turns on rounding; their order holds.
    kept, best = np.subtract(ages(0.0), ages(0.9))
    assert kept > 1
    assert best > 3
