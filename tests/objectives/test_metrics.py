import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference

from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.objectives import Binary, Classes, Number
from mgtl_tf.objectives.calibration import Calibration

BINARY, CLASSES = Binary(Labels()), Classes(Labels(), ["a", "b", "c"])
NUMBER = Number(Labels(), Column("label", "number"), np.float32([50]), np.float32([10]))


def scored(objective, count, seed=0):
    """Rows whose labels follow the outputs."""
    rng = np.random.default_rng(seed)
    outputs = rng.normal(0, 1.5, (count, objective.outputs)).round(1)
    label = {
        "binary": rng.logistic(size=count) < outputs[:, 0],
        "classes": np.argmax(outputs + rng.gumbel(size=outputs.shape), 1),
        "number": 50 + 10 * rng.normal(outputs[:, 0]),
    }[objective.name]
    weight = rng.uniform(0.5, 2, count)
    return Rows(None, np.float32(label), weight, np.zeros(count, int), None), outputs


def test_binary_metrics_equal_scikit_learns_with_ties_and_weights():
    rows, outputs = scored(BINARY, 500)
    logits, weighted = outputs[:, 0], {"sample_weight": rows.weight}
    assert BINARY.evaluate(rows, outputs) == pytest.approx(
        {
            "auc": reference.roc_auc_score(rows.label, logits, **weighted),
            "accuracy": reference.accuracy_score(rows.label, logits > 0, **weighted),
            "logloss": reference.log_loss(rows.label, expit(logits), **weighted),
        }
    )


def test_the_metrics_of_classes_equal_scikit_learns():
    rows, outputs = scored(CLASSES, 500)
    p, weighted = softmax(outputs, 1), {"sample_weight": rows.weight}
    assert CLASSES.evaluate(rows, outputs) == pytest.approx(
        {
            "auc": reference.roc_auc_score(rows.label, p, multi_class="ovr", **weighted),
            "accuracy": reference.accuracy_score(rows.label, outputs.argmax(1), **weighted),
            "logloss": reference.log_loss(rows.label, p, **weighted),
        },
        abs=1e-4,
    )


def test_the_metrics_of_a_number_equal_scikit_learns():
    rows, outputs = scored(NUMBER, 500)
    pair, weighted = (rows.label, 50 + 10 * outputs[:, 0]), {"sample_weight": rows.weight}
    assert NUMBER.evaluate(rows, outputs) == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(*pair, **weighted),
            "mae": reference.mean_absolute_error(*pair, **weighted),
            "r2": reference.r2_score(*pair, **weighted),
        }
    )


@pytest.mark.parametrize("objective", [BINARY, CLASSES, NUMBER], ids=lambda one: one.name)
def test_a_paired_error_matches_the_spread_over_fresh_test_sets(objective):
    for metric in objective.metrics:
        gaps = []
        for seed in range(300):
            rows, outputs = scored(objective, 400, seed)
            noisy = outputs + np.random.default_rng([seed, 1]).normal(0, 0.7, outputs.shape)
            gaps.append(objective.difference(metric, rows, outputs, noisy))
        spread = np.std([gap.value for gap in gaps])
        assert np.mean([gap.error for gap in gaps]) == pytest.approx(spread, rel=0.15), metric


@pytest.mark.parametrize("objective", [BINARY, CLASSES, NUMBER], ids=lambda one: one.name)
def test_calibration_undoes_a_shift_and_a_stretch(objective):
    rows, outputs = scored(objective, 20_000)
    moved = 2 * outputs + [3, 0, -1][: objective.outputs]
    found = Calibration.fit(objective, rows, moved).apply(moved)
    np.testing.assert_allclose(objective.expected(found), objective.expected(outputs), atol=0.05)
