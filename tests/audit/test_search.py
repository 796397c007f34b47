"""The audit on its own: what it finds, and what it leaves alone."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mgtl_tf.audit import logistic
from mgtl_tf.audit.findings import Findings
from mgtl_tf.report import rules
from tests.helpers import clicks, prepared, with_partners

ROWS = 8000


def audited(source, target=None, **flags):
    """The source's rows with a column `is_faulty`, the rules, and the verdicts."""
    target = clicks(1500, 1) if target is None else target
    data, _ = prepared(source=source, target=target, **flags)
    (findings := Findings.for_data(data)).audit(data, None)
    is_faulty = findings.log_odds(data, data.example_rows).numpy() > 0
    rates = pd.Series(~is_faulty).groupby(data.example_rows.domain).mean()
    rows = pd.concat(chunk.table.to_pandas() for chunk, _ in data.examples)
    rows["is_faulty"] = is_faulty
    return rows, list(rules.rules(data, findings, ~is_faulty)), rules.verdicts(findings, rates)


def source_rows():
    rng, rows = np.random.default_rng(3), clicks(ROWS, 0, shift=10)
    campaign = np.where(rng.random(ROWS) < 0.1, 7, rng.integers(1500, size=ROWS))
    days = pd.to_timedelta(rng.integers(100, size=ROWS), "D")
    return rows.assign(campaign=[f"C{n}" for n in campaign], day=pd.Timestamp("2024-01-01") + days)


def shuffled(label):
    return np.random.default_rng(4).permutation(label)


def mostly_lost(label):
    return label * (np.random.default_rng(4).random(len(label)) < 0.1)


@pytest.mark.parametrize(
    ("where", "spoil", "text"),
    [
        ("shop_id == 3", shuffled, r"shop_id is 3: 11% of the rows; .* unrelated to the features"),
        (
            "shop_id > 2",
            shuffled,
            "shop_id is 3, 4, 5, 6, 7, 8 or 9: 70% of the rows; .* unrelated",
        ),
        ("shop_id < 3", lambda label: 1 - label, "shop_id is 0, 1 or 2: .* run against"),
        ("shop_id < 4", mostly_lost, "shop_id is .* positive far too seldom"),
        ("45 <= age <= 52", shuffled, "age is 45 to 52: "),
        ("shop_id < 4 and age < 50", shuffled, "(age|shop_id) is .*, and (age|shop_id) is "),
        ("campaign == 'C7'", shuffled, "campaign is C7: "),
        ("'2024-02-01' <= day < '2024-03-01'", mostly_lost, "day is 2024-02-01 to 2024-02-29"),
        ("age > 0", lambda label: 1 - label, "the whole source: 100% of the rows; .* run against"),
        ("age > 0", shuffled, "the whole source: .* unrelated"),
    ],
)
def test_a_fault_is_found_and_named(where, spoil, text):
    rows = source_rows()
    inside = rows.eval(where).to_numpy()
    rows, found, _ = audited(rows.assign(label=np.where(inside, spoil(rows.label), rows.label)))
    assert np.mean(rows.is_faulty == rows.eval(where)) > 0.97
    assert pd.Series([rule["text"] for rule in found]).str.match(text).tolist() == [True]


def with_effect(rows):
    """Two shops sell far less, in the source and in the target."""
    return rows.assign(label=np.where(rows.shop_id < 2, mostly_lost(rows.label), rows.label))


@pytest.mark.parametrize(
    "case", ["sound", "real effect", "few rows", "even noise", "outcome", "old score"]
)
def test_rows_stay_without_clear_evidence_of_a_fault(case):
    rows, target, rng = source_rows(), clicks(1500, 1), np.random.default_rng(5)
    if case == "real effect":
        rows, target = with_effect(rows), with_effect(target)
    rows = rows.assign(
        **{
            "few rows": {"label": rows.label ^ (rows.index < 15), "batch": rows.index < 15},
            "even noise": {"label": rows.label ^ (rng.random(ROWS) < 0.3)},
            "outcome": {"revenue": rows.label * rng.integers(1, 9, ROWS)},
            "old score": {"score": expit(-(rows.price - 20) / 3 + rows.label)},
        }.get(case, {})
    )
    rows, found, _ = audited(rows, target)
    assert (rows.is_faulty.sum(), found) == (0, [])


def test_a_source_with_a_faint_rule_is_not_dropped_whole():
    rows, noise = clicks(ROWS, 0), np.random.default_rng(6).logistic(0, 80, ROWS)
    assert audited(rows.assign(label=(rows.age + noise > 40).astype(int)))[1] == []


def test_a_source_with_a_rule_of_its_own_loses_only_its_junk():
    rows = clicks(ROWS, 0)
    rows["label"] = (rows.age + np.random.default_rng(6).logistic(0, 4, ROWS) > 40).astype(int)
    assert audited(rows)[1] == []
    rows, _, _ = audited(with_partners(rows))
    assert np.array_equal(rows.is_faulty, rows.Partner < "C")


@pytest.mark.parametrize("objective", ["classes", "number"])
def test_other_objectives(objective):
    def relabelled(rows):
        amount = 50 - rows.price + 5 * rows.label
        named = pd.cut(amount, [-np.inf, 30, 35, np.inf], labels=["low", "mid", "high"]).astype(str)
        return rows.assign(label=amount if objective == "number" else named)

    source = with_partners(relabelled(clicks(4000, 0)))
    rows, (rule,), _ = audited(source, relabelled(clicks(1000, 1)), objective=objective)
    assert np.array_equal(rows.is_faulty, rows.Partner < "C")
    assert sorted(rule["conditions"][0]["values"]) == ["AdNet", "Bargains"]


def test_each_source_gets_a_verdict():
    sources = [clicks(4000, 0), clicks(2000, 2, invert=True), clicks(40, 3)]
    _, (rule,), verdicts = audited(sources, clicks(400, 1))
    assert verdicts == ["helps", "harms", "makes no clear difference"]
    assert rule["text"].startswith("the source is ")


def test_a_rare_value_is_counted_and_not_named():
    rows, rng = clicks(ROWS, 0), np.random.default_rng(0)
    user = rng.integers(600, size=ROWS)
    rows = rows.assign(user=[f"u{n}" for n in user], label=rows.label ^ (user < 200))
    _, (rule, *_), _ = audited(rows)
    (condition,) = rule["conditions"]
    assert condition["count"] > 150
    assert rows.user.value_counts()[condition["values"]].min() >= 20


def test_lines_equal_a_logistic_regression_for_each_group():
    rng = np.random.default_rng(0)
    groups, logits = rng.integers(3, size=30_000), rng.normal(0, 1.5, (30_000, 1))
    events = rng.random((30_000, 1)) < expit(logits * (groups[:, None] - 1) + 0.5)
    found = logistic.lines(groups, 3, logits, events.astype(float))
    for group in range(3):
        fitted = LogisticRegression(C=1e6).fit(logits[groups == group], events[groups == group, 0])
        assert found.slope[group] == pytest.approx(fitted.coef_[0], abs=0.01)
        assert found.intercept[group] == pytest.approx(fitted.intercept_, abs=0.01)
