import json
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import mgtl_tf
from mgtl_tf.data.features.layout import Layout
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Outcome, Point
from mgtl_tf.methods.ensemble import ensemble_phase, for_source
from mgtl_tf.methods.recipe import Schedule
from mgtl_tf.models.id_statistics import IdStatistics
from mgtl_tf.models.packed import Crosses
from mgtl_tf.objectives import Binary
from mgtl_tf.objectives.calibration import member_shares
from mgtl_tf.resolve import resolve
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.training import members
from mgtl_tf.training.batches import episode_batches
from tests.helpers import (
    QUICK,
    QUICK_ENSEMBLE,
    build,
    clicks,
    fit,
    lookup_task,
    lookups,
    own_encoder,
    quickly,
    shop_rows,
    with_users,
)


def test_validation_rows_teach_and_are_graded_by_towers_that_never_saw_them():
    def rows(part, label):
        """One row for each item. `part` keeps them from being copies of each other."""
        return pd.DataFrame({"item": [f"i{n}" for n in range(300)], "part": part, "label": label})

    noise, truth = pd.concat([rows("a", 0), rows("b", 1)]), np.arange(300) % 2
    tables = {"source": noise.assign(part="c"), "target": noise.assign(part="d")}
    tables |= {"validation": rows("e", truth), "test": rows("f", truth)}
    params = ["Recipe.max_steps=100", "Recipe.source_batch=400", "Recipe.batch_ratio=1"]
    grades = fit("target_only", params, quick=QUICK_ENSEMBLE, **tables).grades()
    assert grades["test"]["auc"] > 0.68
    assert grades["validation"]["auc"] < 0.6


def test_each_member_keeps_its_own_best_step_and_the_curve_ends_on_those():
    params = ["Rec.members={'fast': @Member(), 'slow': @slow/Member()}", "Recipe.max_steps=400"]
    params += ["slow/Member.rate_factor=0.03", "Recipe.patience=3"]
    fitted = fit("target_only", params, target=lookups(500, 1), source=lookups(500, 0))
    (outcome,) = fitted.trainer.outcomes
    assert outcome.member_steps[0] < outcome.member_steps[1]
    loss, _ = fitted.trainer.validator.grade(fitted.trainer.on_validation.mean(1))
    assert loss == pytest.approx(outcome.curve[-1].loss, rel=0.02)


def test_a_members_decay_wears_its_kernels_away_and_leaves_the_base_rate():
    params = ["Rec.members={'kept': @Member(), 'worn': @worn/Member()}"]
    params += ["worn/Member.weight_decay=20", "Recipe.averaging=0"]
    target = clicks(4000, 1).query("label == 0 or index % 10 == 0")
    fitted = fit("target_only", params, target=target)
    kept, worn = (
        one.backbone.first.kernel.numpy() for one in fitted.method.ensemble.members.values()
    )
    assert worn.std() < kept.std() / 3
    assert expit(fitted.trainer.on_test[:, 1]).mean() == pytest.approx(
        target.label.mean(), abs=0.04
    )


@pytest.mark.parametrize(("rows", "kept"), [(2, [6 / 11, 2 / 11]), (20_000, [1, 0])])
def test_steps_that_validate_alike_are_averaged(rows, kept):
    record, outcome = members.new_record(np.zeros((rows, 1, 1))), Outcome("", member_steps=[0])
    found = []
    for outcome.steps, loss in ((50, 0.01), (75, 0.4), (150, 0.2), (200, 0.6)):
        found.append(members.share_of_step(record, outcome, 0, loss, None))
        outcome.curve.append(None)
    assert found[:2] == [1, 1]
    assert [found[2] * (1 - found[3]), found[3]] == pytest.approx(kept)
    assert outcome.member_steps == [150]


def test_an_ids_statistics_never_hold_the_rows_own_label():
    layout, rng = Layout([500, 1000]), np.random.default_rng(0)
    ids = layout.join(np.c_[rng.integers(500, size=4000), rng.integers(1000, size=4000)]).numpy()
    layer, signals = IdStatistics(layout, 1, 1), rng.choice([-1.0, 1.0], (4000, 1))
    layer.sums.assign(layer.sums_of(ids, signals, np.ones(4000))[:, :, None])
    seen = layer(ids)[:, 0, 0, 0]
    own = pd.Series(signals[:, 0]).groupby(ids[:, 0])
    np.testing.assert_allclose(seen, 1.5 * own.transform("sum") / (own.transform("size") + 5), 1e-5)
    assert roc_auc_score(signals, seen) > 0.65
    assert roc_auc_score(signals, layer(ids, training=True)[:, 0, 0, 0]) == pytest.approx(
        0.5, abs=0.04
    )


def test_each_towers_crosses_follow_their_formula():
    rng = np.random.default_rng(0)
    layer, x = Crosses(2, 3, 2, 4), rng.normal(size=(2, 5, 6)).astype("float32")
    layer.bias.assign(rng.normal(size=layer.bias.shape))
    down, up, bias = (one.numpy().reshape(6, 2, -1) for one in layer.weights)
    gate = np.einsum("tni,itr,otr->tno", x, down, up) + bias.transpose(1, 2, 0)
    np.testing.assert_allclose(layer(x), x + 3 * x * gate, atol=1e-5)


@pytest.mark.parametrize("encoder", [None, own_encoder])
def test_a_packs_towers_share_no_weight(encoder):
    tables = {"source": with_users(shop_rows(2000, 0)), "target": with_users(shop_rows(800, 1))}
    method = build("shared", quick=QUICK_ENSEMBLE, encoder=encoder, **tables)
    pack = method.ensemble.members["crossed"]
    for weight in pack.trainable_weights:  # none may be at 0, where it would pass no gradient
        weight.assign_add(np.full(weight.shape, 0.01))
    with tf.GradientTape(persistent=True) as tape:
        outputs = pack(method.data.validation.ids[:20], domain=tf.range(20) % 2)
        totals = tf.unstack(tf.reduce_sum(outputs, [1, 2]))
    for weight in pack.trainable_weights:
        gradients = (
            tape.gradient(one, weight.value, unconnected_gradients="zero") for one in totals
        )
        assert sum(tf.convert_to_tensor(one).numpy() != 0 for one in gradients).max() == 1


def shares(rows, noises, prior, seed):
    """Of members whose logits are the true one, seen through so much noise."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=rows)
    label = np.float32(rng.random(rows) < expit(truth))
    seen = truth[:, None] + rng.normal(size=(rows, len(noises))) * noises
    outputs = (seen / (1 + np.square(noises)))[..., None]
    validation = Rows(None, label, np.ones(rows), None, None)
    return member_shares(Binary(Labels()), validation, outputs, np.array(prior))


def test_300_rows_barely_move_equal_members_and_many_rows_find_the_best():
    few = np.array([shares(300, [0.4] * 3, [1 / 3] * 3, seed) for seed in range(10)])
    assert np.abs(few - 1 / 3).max() < 0.2
    assert shares(20_000, [2, 0.1], [1, 0], 0)[1] > 0.8
    assert shares(20_000, [0.05, 3], [1, 0], 0).tolist() == [1, 0]


def test_a_single_tower_is_one_setting(shop, blended):
    assert len(shop.metrics["members"]) == 1
    assert len(blended.metrics["members"]) > 1
    assert sum(blended.metrics["members"].values()) == pytest.approx(1)
    assert blended.metrics["test"]["auc"] > 0.8
    assert build("mgtl", config="gin/paper/rec.gin", quick=()).ensemble is None


def test_the_keras_model_is_the_export(blended):
    rows = with_users(shop_rows(40, 5))
    request = blended._scorer(blended.export_dir).request(
        next(blended._scoring.readings["target"].table(rows, "target").chunks())
    )
    blended.model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    np.testing.assert_allclose(
        loaded(request)["probability"], blended.predict(rows).probability, atol=1e-5
    )


def test_a_warm_start_carries_the_members_over_and_tests_on_no_validated_row(blended):
    target = pd.read_parquet(blended.path.with_name("target.parquet"))
    (held,) = json.loads((blended.path / "held_out.json").read_text())["validation"].values()
    fresh = with_users(shop_rows(300, 4))
    frozen = ["Recipe.learning_rate=1e-9", "Recipe.max_steps=1", "Settings.fall_back=False"]
    run = mgtl_tf.train(
        with_users(shop_rows(2000, 0)),
        target.drop(index=held),
        validation=target.iloc[held[::2]],
        test=pd.concat([fresh, target.iloc[held[1::2]]]),
        warm_start=blended.path,
        gin_files=["gin/rec.gin", "gin/methods/shared.gin"],
        gin_params=[*QUICK_ENSEMBLE, *frozen],
    )
    record = json.loads((run.path / "held_out.json").read_text())
    assert [len(rows) for part in record.values() for rows in part.values()] == [
        len(held[::2]),
        300,
    ]
    assert run.predict(fresh).probability.corr(blended.predict(fresh).probability) > 0.97
    assert EarlierRun(run.path).export_number == 2


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [None, own_encoder])
def test_a_warm_start_goes_from_one_tower_to_the_ensemble_and_back(encoder):
    tables = {"source": clicks(500, 0), "target": clicks(800, 1), "encoder": encoder}
    first, rows = quickly(**tables), clicks(50, 2)
    run, files = first, ["gin/rec.gin", "gin/methods/target_only.gin"]
    for sizes in (QUICK_ENSEMBLE, QUICK):
        params = [*sizes, "Recipe.learning_rate=1e-9", "Recipe.max_steps=1"]
        params += ["crossed/Member.cross_rank=0"]
        run = mgtl_tf.train(**tables, warm_start=run.path, gin_files=files, gin_params=params)
        assert run.predict(rows).probability.corr(first.predict(rows).probability) > 0.99


@pytest.mark.slow
def test_a_source_that_teaches_nothing_gives_way_to_the_target_alone():
    source = clicks(4000, 0, invert=True)
    files = ["gin/rec.gin", "gin/methods/shared.gin"]
    params = [*QUICK_ENSEMBLE, "Recipe.batch_ratio=100", "Recipe.source_batch=3200"]
    params += ["Recipe.max_steps=20"]
    tables = {"validation": clicks(2000, 2), "test": clicks(1000, 3)}
    run = mgtl_tf.train(source, clicks(1000, 1), **tables, gin_files=files, gin_params=params)
    alone = sum(v for name, v in run.metrics["members"].items() if name.startswith("target_only"))
    assert alone > 0.5
    assert run.metrics["test"]["logloss"] < run.metrics["models"]["shared"]["test"]["logloss"]


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "score"), [("classes", "accuracy"), ("number", "r2")])
def test_other_labels_transfer_and_export(objective, score):
    files, tables = ["gin/rec.gin", "gin/methods/shared.gin"], lookup_task(objective)
    run = mgtl_tf.train(**tables, gin_files=files, gin_params=QUICK_ENSEMBLE)
    assert run.metrics["test"][score] > 0.8
    assert run.metrics["verdict"]["source"] == "helps"
    assert run.evaluate(tables["test"])[score] == pytest.approx(run.metrics["test"][score], 1e-4)


@pytest.mark.parametrize(
    ("losses", "goes_on"),
    [
        ([0.50, 0.49, 0.48, 0.47, 0.46, 0.45], True),
        ([0.50, 0.45, 0.46, 0.47, 0.48, 0.49], False),
        ([0.60, 0.4999, 0.4998, 0.4997, 0.4996, 0.4995], False),
        ([0.50, 0.4999, 0.4998, 0.4997, 0.4996, 0.4995], True),
        ([0.40, 0.50, 0.50, 0.49, 0.48, 0.47], True),  # a slow learner, after an early low
        ([0.50, 0.49, 0.48, 0.47, 0.46, np.nan], False),
    ],
)
def test_a_member_trains_on_while_it_gains_or_its_loss_is_falling(losses, goes_on):
    assert is_going(losses, patience=4) == goes_on


@pytest.mark.parametrize(
    ("losses", "arguments", "goes_on"),
    [
        ([0.50, 0.45, 0.46, 0.47, 0.48], {}, False),
        ([0.50, 0.45, 0.46, 0.47, 0.48], {"rows": 100}, True),  # too few to tell
        ([0.45, 0.45, 0.46, 0.47, 0.48], {"every": 76}, True),  # too young
        ([0.50, 0.45, 0.48, 0.47, 0.48], {}, True),
        ([0.50, 0.45, 0.46, 0.47, 0.48, np.nan], {}, False),  # it has stopped already
    ],
)
def test_a_member_that_overfits_does_not_wait_for_its_patience(losses, arguments, goes_on):
    assert is_going(losses, patience=9, **arguments) == goes_on


@pytest.mark.parametrize(
    ("source_rows", "validated_rows", "waited_rows"),
    [(100_000, 25_600, 230_400), (2_000_000, 200_000, 600_000), (50_000_000, 204_800, 614_400)],
)
def test_a_large_source_delays_neither_validation_nor_an_early_stop(
    source_rows, validated_rows, waited_rows
):
    data = SimpleNamespace(source=range(source_rows), target=range(5000))
    schedule = for_source(resolve(["gin/rec.gin"], []).recipe.schedule(data))
    rows = schedule.source_batch * schedule.episode_length * schedule.validate_every
    assert rows == validated_rows
    assert rows * min(schedule.first_patience, schedule.patience) == waited_rows


@pytest.mark.parametrize(("falling", "goes_on"), [(3, False), (12, True)])
def test_patience_grows_with_the_phase(falling, goes_on):
    losses = np.r_[np.linspace(0.6, 0.5, falling), [0.5] * 3]
    assert is_going(losses, patience=9, first_patience=3) == goes_on


def is_going(losses, rows=1000, every=100, **patience):
    curve = [Point(every * (1 + place), 0, 0, 0, 0, 0) for place in range(len(losses))]
    outcome = Outcome("", steps=curve[-1].step, curve=curve, member_steps=[0])
    record = {"losses": np.c_[losses], "outputs": np.zeros((rows, 1, 1))}
    return members.going(record, outcome, Schedule(1, 1, every, 10, **patience))[0]


def test_a_member_that_has_stopped_takes_no_more_steps():
    method = build("shared", quick=QUICK_ENSEMBLE, target=lookups(100, 1), source=lookups(200, 0))
    phase = ensemble_phase(method, "shared")
    phase.is_training.assign([False, True])
    tf.function(phase.episode, autograph=False)(episode_batches(method.data, phase.schedule, 0, 0))
    steps = [int(learner.optimizer.iterations) for learner in phase.learners]
    assert steps == [0, phase.schedule.episode_length]
