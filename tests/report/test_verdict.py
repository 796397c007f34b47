from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import precision_score, recall_score

from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.objectives import Binary
from mgtl_tf.report import decisions
from mgtl_tf.report.verdict import Verdict
from tests.helpers import clicks, quickly


def graded_rows(rows):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=rows)
    label, nothing = np.float32(rng.random(rows) < expit(truth)), np.zeros(rows)
    return Rows(nothing, label, np.ones(rows), nothing, nothing), truth[:, None]


@pytest.mark.parametrize(
    ("rows", "ours", "alone", "recommendation", "caution"),
    [
        (5000, 0, 1, "keep the source", None),
        (5000, 1, 0, "Train again without", None),
        (20_000, 0.1, 0.1, "no clear difference", None),
        (400, 0.5, 0.5, "no clear difference", "It would take about"),
        (400, 0, 5, "keep the source", "just how good"),
        (50, 0, 3, "Do not rely", "on the rarer side"),
        (1000, 100, 100, "Do not rely", None),
    ],
)
def test_the_recommendation_follows_the_evidence(rows, ours, alone, recommendation, caution):
    (test, truth), rng = graded_rows(rows), np.random.default_rng(1)
    objective = Binary(Labels()).adapted(np.ones((1, 2)))
    data = SimpleNamespace(test=test, objective=objective, target=SimpleNamespace(weight=1))
    ours, alone = (truth + noise * rng.normal(size=truth.shape) for noise in (ours, alone))
    verdict = Verdict(data, ours, ours, alone, {"price": 0.1})
    assert recommendation in verdict.recommendation
    assert caution in verdict.caution if caution else verdict.caution is None


@pytest.mark.parametrize(("premise", "suspects"), [(0.4, []), (0.01, ["hypothesis"])])
def test_a_good_matcher_is_suspect_only_if_one_sentence_is_enough(premise, suspects):
    test, _ = graded_rows(1000)
    data = SimpleNamespace(test=test, objective=Binary(Labels()).adapted(np.ones((1, 2))))
    data.target, data.preprocessor = SimpleNamespace(weight=1), SimpleNamespace(one_vocabulary=True)
    perfect, reliance = 8 * test.label[:, None] - 4, {"hypothesis": 0.5, "premise": premise}
    assert Verdict(data, perfect, perfect, None, reliance).suspects == suspects


def test_precision_and_recall_are_scikit_learns():
    test, outputs = graded_rows(2000)
    found = decisions.by_threshold(test, outputs)
    assert len(found) > 5
    for one in found:
        picked = expit(outputs[:, 0]) >= float(one.rule)
        expected = precision_score(test.label, picked), recall_score(test.label, picked)
        assert (one.precision, one.recall) == pytest.approx(expected)


def test_a_leak_spread_over_two_columns_is_named():
    def leaking(rows, seed):
        frame, gate = clicks(rows, seed), np.random.default_rng(seed + 9).integers(2, size=rows)
        return frame.assign(gate=gate, lane=gate ^ frame.label)

    run = quickly(params=["Recipe.max_steps=200"], source=leaking(300, 0), target=leaking(3000, 1))
    assert not any("alone predicts" in note for note in run.metrics["notes"])
    assert set(list(run.metrics["leans_on"])[:2]) == {"gate", "lane"}
    assert "before you use this model" in run.metrics["verdict"]["recommendation"]
    assert all(name in run.metrics["verdict"]["recommendation"] for name in ("gate", "lane"))
