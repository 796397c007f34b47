import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import mgtl_tf
from mgtl_tf import UserError
from mgtl_tf.objectives import ranking
from tests.helpers import clicks, flat, lookups, python, quickly, shop_rows


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(*(st.integers(0, top) for top in (2, 3, 4)), st.integers(1, 3)), min_size=1),
    st.integers(1, 6),
)
def test_rankings_are_scikit_learns(rows, k):
    groups, gain, score, weight = np.array(rows).T
    groups = np.unique(groups, return_inverse=True)[1]
    aucs, ndcgs = (
        ranking.group_aucs(groups, gain > 1, score, weight),
        ranking.ndcgs(groups, gain, score, k),
    )
    for group, (auc, ndcg) in enumerate(zip(aucs, ndcgs, strict=True)):
        own, expected = groups == group, [np.nan, np.nan]
        if np.ptp(np.int8(gain[own] > 1)):
            expected[0] = metrics.roc_auc_score(
                gain[own] > 1, score[own], sample_weight=weight[own]
            )
        if np.ptp(gain[own]):
            expected[1] = metrics.ndcg_score([gain[own]], [score[own]], k=k)
        np.testing.assert_allclose([auc, ndcg], expected, atol=1e-9)


def test_the_figures_are_those_of_predicts_scores(shop):
    rows = shop_rows(600, 5)
    unlabelled = shop_rows(7, 6).assign(label=None)
    flat(pd.concat([rows, unlabelled])).rename(columns=str.upper).to_csv("week.csv", sep=";")
    with pytest.warns(mgtl_tf.DataWarning, match="Dropped 7 input rows"):
        figures = shop.evaluate("week.csv", "shop_id", "figures.json", k=5)
    assert json.loads(Path("figures.json").read_text()) == figures
    scored = shop.predict(rows)
    groups = [(one.label, one.probability) for _, one in scored.groupby("shop_id")]
    aucs = [metrics.roc_auc_score(*one) for one in groups]
    expected = {
        "auc": metrics.roc_auc_score(rows.label, scored.probability),
        "logloss": metrics.log_loss(rows.label, scored.probability),
        "rows": 600,
        "group_auc": np.average(aucs, weights=[len(label) for label, _ in groups]),
        "ndcg@5": np.mean([metrics.ndcg_score([y], [p], k=5) for y, p in groups]),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert figures["by_group"]["3"]["auc"] == pytest.approx(aucs[3])


def test_the_columns_that_moved_come_first(shop):
    rows = shop_rows(2000, 5)
    rows["Item Price"] += 4
    rows.loc[::2, "class"] = "mauve"
    columns = shop.evaluate(rows)["columns"]
    assert list(columns)[:2] == ["class", "Item Price"]
    assert columns["class"]["distance"] == pytest.approx(0.5, abs=0.05)
    assert columns["class"]["unseen"] == pytest.approx(0.5, abs=0.03)
    assert max(one["distance"] for one in list(columns.values())[2:]) < 0.1


@pytest.mark.parametrize("objective", ["classes", "number"])
def test_other_labels_get_the_runs_own_test_figures(objective):
    test = lookups(300, 2, objective).assign(shop=np.arange(300) % 7)
    tables = {"source": lookups(300, 0, objective), "target": lookups(900, 1, objective)}
    run = quickly(**tables, test=test, objective=objective)
    figures = run.evaluate(test, group="shop")
    assert {name: figures[name] for name in run.metrics["test"]} == pytest.approx(
        run.metrics["test"], rel=1e-4
    )
    assert figures["group_auc" if objective == "classes" else "ndcg@10"] > 0.7


def test_of_a_whole_log_only_the_targets_domain_counts():
    def log(seed):
        return pd.concat(
            [
                clicks(500, seed).assign(land="DE"),
                clicks(500, seed + 1, invert=True).assign(land="UK"),
            ]
        )

    figures = quickly(source=log(0), domain="land", target_domain="DE").evaluate(log(2))
    assert (figures["rows"], figures["auc"] > 0.8) == (500, True)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.drop(columns="label"), {}, "no column 'label'"),
        (lambda rows: rows.assign(label=0), {}, "need both classes"),
        (lambda rows: rows[:0], {}, "no rows"),
        (lambda rows: rows, {"group": "town"}, "no column 'town'"),
        (lambda rows: rows, {"group": "label"}, "No value of 'label'"),
        (lambda rows: rows, {"output": "figures.csv"}, "ends in .json"),
        (lambda rows: rows, {"k": 0}, "--k is 0"),
    ],
)
def test_bad_input_is_refused(shop, change, options, message):
    with pytest.raises(UserError, match=message):
        shop.evaluate(change(shop_rows(50, 5)), **options)


@pytest.mark.slow
def test_the_command(shop):
    shop_rows(200, 5).to_parquet("week.parquet")
    flags = [f"--run_dir={shop.path}", "--input=week.parquet", "--group=shop_id", "--output=f.json"]
    done = python("-m", "mgtl_tf.main", "evaluate", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{json.loads(Path('f.json').read_text())['group_auc']:.4f}" in done.stdout
