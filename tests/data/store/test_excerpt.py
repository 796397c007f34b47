"""A large target streams, and its held-out rows still never train."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mgtl_tf.data.io import tables
from mgtl_tf.data.schema import sample
from mgtl_tf.data.store.dataset import prepare
from mgtl_tf.resolve import resolve
from mgtl_tf.runs import migrations
from tests.helpers import clicks

ROWS, EXCERPT = 6000, 1000


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 800)
    monkeypatch.setattr(tables, "CHUNK_ROWS", 700)


def numbered(rows=ROWS):
    """The weight names each row, wherever it ends up."""
    return clicks(rows, 1).assign(number=np.arange(rows) + 1.0)


def streamed(target, params=(), rules=lambda rules: rules, **flags):
    params = ["Labels.weight_column='number'", *params]
    config = resolve(["gin/rec.gin"], params, source=clicks(500, 0), target=target, **flags)
    own = rules(replace(config.rules, excerpt_rows=EXCERPT, validation_rows=200))
    folder = Path(tempfile.mkdtemp(dir=".")).absolute()
    return prepare(config.open_inputs(), config.settings.task, own, folder)


def numbers(rows):
    return rows.weight[rows.weight > 0].astype(int) - 1


def parts(data):
    return numbers(data.target.sample(10**6)), numbers(data.validation), numbers(data.test)


def test_every_row_has_one_part_and_keeps_it_when_the_files_are_shuffled():
    target = numbered()
    Path("target").mkdir()
    for name, own in (("a", target[:2500]), ("b", target[2500:])):
        own.to_parquet(f"target/{name}.parquet")
    data = streamed("target")
    trained, validation, test = parts(data)
    assert sorted([*trained, *validation, *test]) == list(range(ROWS))
    assert 60 < len(test) < 140 and 60 < len(validation) < 140
    first, second = data.held_out["test"].values()
    assert [*first, *(2500 + n for n in second)] == test.tolist()
    assert set(parts(streamed(target.sample(frac=1, random_state=0)))[2]) == set(test)


def test_copies_are_on_one_side_whatever_their_row_numbers():
    target = pd.concat([numbered(3000)] * 2).assign(row=range(ROWS))
    trained, validation, test = parts(streamed(target))
    assert len(trained) + len(validation) + len(test) == ROWS
    assert not set(trained) & {*validation, *test}


def test_given_files_are_kept_out_of_the_rest_and_validation_is_bounded():
    target = numbered().assign(amount=np.random.default_rng(0).random(ROWS))
    data = streamed(target, validation=target[:300], test=target[-400:])
    trained, validation, test = parts(data)
    assert set(range(300, ROWS - 400)) <= set(trained) and not set(trained) & {*validation, *test}
    assert (len(validation), len(test)) == (200, 400)
    assert "Left out 100 validation rows, as 200 are enough." in data.notes


def test_no_row_of_the_held_out_period_trains():
    target = numbered().assign(day=pd.date_range("2024-01-01", periods=ROWS, freq="h"))
    trained, validation, test = parts(streamed(target, ["Split.time_column='day'"]))
    assert sorted(trained) == list(range(validation.min()))
    assert validation.min() > 0.75 * ROWS and validation.max() < test.min()


@pytest.mark.parametrize("groups", [12, 1200])
def test_no_row_of_a_held_out_group_trains_and_small_groups_stay_whole(groups):
    target = numbered().assign(shop=[f"s{n % groups}" for n in range(ROWS)])
    trained, validation, test = parts(streamed(target, ["Split.group_column='shop'"]))
    held_out = set(np.r_[validation, test] % groups)
    assert sorted(trained) == [n for n in range(ROWS) if n % groups not in held_out]
    assert groups == 12 or set(np.bincount(test % groups)) == {0, 5}


def test_rows_that_are_equal_by_chance_are_held_out_one_by_one():
    rng = np.random.default_rng(0)
    target = numbered()[["number"]].assign(
        colour=rng.choice(list("abcde"), ROWS), label=rng.integers(2, size=ROWS)
    )
    trained, validation, test = parts(streamed(target))
    assert len(trained) + len(validation) + len(test) == ROWS
    assert target.colour[test].nunique() == 5


def test_a_few_labels_among_many_rows_are_all_in_the_cut():
    target = numbered()
    target["label"] = target.label.where(np.arange(ROWS) % 10 == 0)
    assert 40 < len(parts(streamed(target))[2]) < 80


def test_a_refit_trains_on_every_row_and_all_are_recorded():
    data = streamed(numbered(), rules=lambda rules: replace(rules, refits=True))
    assert sorted(parts(data)[0]) == list(range(ROWS))
    later = streamed(numbered())
    more = pd.concat([numbered(), clicks(3000, 2).assign(number=np.arange(3000) + ROWS + 1.0)])
    warm = streamed(more, ["Split.seed=1"], lambda rules: replace(rules, trained=later.trained))
    assert not set(parts(warm)[2]) & set(parts(later)[0])


def test_an_older_run_holds_out_the_rows_that_it_did():
    assert len(parts(streamed(numbered(), rules=migrations.FORMATS[1].rules))[2]) == ROWS // 10
