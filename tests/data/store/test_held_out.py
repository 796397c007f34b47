"""Held-out rows never train, by any road."""

import numpy as np
import pandas as pd
import pytest

from mgtl_tf import UserError
from mgtl_tf.data.schema import sample
from mgtl_tf.data.schema.splits import TEST, TRAIN, VALIDATION, Candidates, Split
from tests.helpers import clicks, flat, prepared, shop_rows


def all_ids(store):
    return sorted(store.sample(10**6).ids.tolist())


def held_out(data):
    return pd.concat([chunk.table.to_pandas() for chunk in data.test_chunks])


def few_distinct(rows, seed, values):
    rng = np.random.default_rng(seed)
    kind = rng.integers(values, size=rows)
    label = rng.random(rows) < 0.2 + 0.6 * (kind % 2)
    return pd.DataFrame({"kind": [f"k{n}" for n in kind], "label": label})


def test_a_source_that_holds_the_target_trains_as_the_clean_one():
    source, target = shop_rows(1500, 0), shop_rows(600, 1)
    log = pd.concat([source, target, target[:200]]).sample(frac=1, random_state=0)
    # Another format, spelling and numbering hide no copy.
    log = flat(log).assign(row=range(len(log)), **{"class": log["class"].str.upper()})
    log.to_csv("log.csv", index=False, sep=";", decimal=",")
    target, ignore = target.assign(row=range(600)), ["Columns.kinds={'row': 'category'}"]
    data, _ = prepared(ignore, source="log.csv", target=target)
    clean, _ = prepared(source=source, target=target.drop(columns="row"))
    assert "Left out 800 rows of" in " ".join(data.notes)
    others = data.preprocessor.layout.field_of_slot != data.preprocessor.place_of(
        data.preprocessor.columns[5]
    )
    found = np.array(all_ids(data.source))[:, others][:, :7]
    assert sorted(found.tolist()) == sorted(np.array(all_ids(clean.source))[:, :7].tolist())


def test_copies_are_found_beyond_the_sample_and_without_a_column(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 500)
    source, target = shop_rows(4000, 0), shop_rows(400, 1)
    data, _ = prepared(source=pd.concat([source, target]).drop(columns="class"), target=target)
    assert len(data.source) == 4000


def test_a_test_file_is_kept_out_of_the_target_too():
    target = shop_rows(600, 1)
    data, _ = prepared(
        source=shop_rows(500, 0), target=target, validation=shop_rows(100, 2), test=target[:150]
    )
    assert (len(data.target), len(data.test.ids)) == (450, 150)
    with pytest.raises(UserError, match="No row .* is left to train on"):
        prepared(source=shop_rows(500, 0), target=target, test=target)


def test_copies_within_the_target_stay_on_one_side():
    data, _ = prepared(target=pd.concat([clicks(400, 1)] * 3))
    assert set(held_out(data).value_counts()) == {3}


@pytest.mark.parametrize("values", [6, 400])
def test_a_table_with_few_distinct_rows_is_not_harmed(values):
    data, _ = prepared(source=few_distinct(6000, 0, values), target=few_distinct(2000, 1, values))
    assert len(data.source) == 6000
    assert len(data.test.ids) == pytest.approx(200, abs=45)
    assert held_out(data).kind.nunique() >= min(values, 120)


def test_rows_that_a_test_file_shares_by_chance_stay_in_the_target():
    target, test = (few_distinct(2000, seed, 100_000) for seed in (1, 2))
    tables = {"source": few_distinct(500, 0, 50), "validation": few_distinct(100, 3, 100_000)}
    assert target.kind.isin(test.kind).sum() > 25
    assert len(prepared(**tables, target=target, test=test)[0].target) == 2000
    assert (
        len(prepared(**tables, target=pd.concat([target, test[:300]]), test=test)[0].target) <= 2000
    )


def test_there_a_whole_log_loses_one_row_for_each_that_is_held_out():
    target = few_distinct(2000, 1, 400)
    data, _ = prepared(source=pd.concat([few_distinct(6000, 0, 400), target]), target=target)
    assert len(data.source) == 8000 - len(data.test.ids) - len(data.validation.ids)


def test_a_cut_by_time_or_group_holds_for_sources():
    source, target = shop_rows(2000, 0), shop_rows(1000, 1)
    data, _ = prepared(["Split.time_column='seen'"], source=source, target=target)
    test, validation = len(data.test.ids), len(data.validation.ids)
    times = target.seen.sort_values(na_position="first")
    assert (test, validation, held_out(data).seen.min()) == (100, 100, times.iloc[-100])
    assert len(data.source) == 2000 - (source.seen >= times.iloc[-200]).sum()

    params = ["Split.group_column='item_id'", "Columns.ignore=['item_id']"]
    data, _ = prepared(
        params, source=source, target=target, validation=target[target.item_id == "i1"]
    )
    groups = {*held_out(data).item_id, "i1"}
    assert len(data.target) == (~target.item_id.isin(groups)).sum()
    assert len(data.source) == (~source.item_id.isin(groups)).sum()


def test_the_cut_survives_shuffling_growth_and_an_ignored_column():
    week = shop_rows(1000, 1).drop(columns="history")
    later = pd.concat([week, shop_rows(300, 2).drop(columns="history")]).sample(
        frac=1, random_state=0
    )
    before = held_out(prepared(target=week)[0])
    after = held_out(prepared(["Columns.ignore=['AGE.years']"], target=later.assign(new=None))[0])
    assert len(before) == pytest.approx(100, abs=30)
    assert len(before.merge(after)) == len(week.merge(after)) == len(before)


@pytest.mark.parametrize("by", [None, "time_column", "group_column"])
def test_every_part_has_both_classes_wherever_the_rows_allow(by):
    for seed in range(200):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(100) < (10 if by else 3)
        keys, values = rng.integers(2**63, size=100).astype(np.uint64), 1 + rng.permutation(100)
        rows = Candidates(keys, labels, np.zeros(100, bool), values if by else None)
        parts = Split(**{by: "x"} if by else {}).cut(rows, [VALIDATION, TEST])
        assert all(0 < labels[parts == part].mean() < 1 for part in (TRAIN, VALIDATION, TEST))
