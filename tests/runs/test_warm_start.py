import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from mgtl_tf import UserError
from mgtl_tf.data.io.frames import Frame
from mgtl_tf.data.store.dataset import prepare
from mgtl_tf.methods.base import Setup
from mgtl_tf.methods.baselines.shared import Shared
from mgtl_tf.resolve import resolve
from mgtl_tf.runs.warm_start import EarlierRun
from tests.helpers import QUICK, build, clicks, quickly, setup_of, shop_rows

SOURCE, TARGET = shop_rows(2000, 0), shop_rows(800, 1)  # the `shop` run's


def next_week(earlier, tmp_path, params=(), **tables):
    config = resolve(["gin/rec.gin"], [*QUICK, *params], **{"source": SOURCE} | tables)
    rules = config.rules
    if earlier := earlier and EarlierRun(earlier):
        rules = replace(rules, earlier=earlier.preprocessor, trained=earlier.trained)
    data = prepare(config.open_inputs(), config.settings.task, rules, tmp_path / "store")
    return data, set(pd.concat([c.table.to_pandas() for c in data.test_chunks]).seen.dropna())


@pytest.mark.parametrize("params", [[], ["Split.seed=1"], ["Split.group_column='seen'"]])
def test_no_row_that_the_earlier_run_trained_on_is_held_out(shop, tmp_path, params):
    first, _ = next_week(None, tmp_path, target=TARGET)
    untrained = len(first.validation.ids) + len(first.test.ids)
    encoded = first.preprocessor.read(next(Frame(TARGET).chunks()))
    trained = {tuple(ids) for ids in first.target.sample(800).ids.tolist()}
    trained = set(TARGET.seen[[tuple(ids) in trained for ids in encoded.tolist()]].dropna())
    assert len(trained) > 0.95 * (800 - untrained)

    grown = pd.concat([TARGET, shop_rows(150, 2), SOURCE[:300]]).sample(frac=1, random_state=0)
    _, test = next_week(shop.path, tmp_path, params, target=grown.assign(new=np.arange(1250) % 3))
    assert len(test) > 40
    assert not test & (trained | set(SOURCE.seen))


def test_nor_is_one_in_a_test_file(shop, tmp_path):
    fresh = shop_rows(100, 3)
    data, _ = next_week(shop.path, tmp_path, target=TARGET, test=pd.concat([fresh, SOURCE[:50]]))
    assert len(data.test.ids) == 100
    with pytest.raises(UserError, match="no column 'class'.*--validation and --test"):
        next_week(shop.path, tmp_path, target=TARGET.drop(columns="class"))


def test_an_ignored_column_goes_and_a_new_one_is_used(shop):
    source, target = (
        one.assign(channel=np.where(one.label, "app", "web"))
        for one in (shop_rows(500, 5), shop_rows(800, 6))
    )
    params = ["Columns.ignore=['AGE.years', 'history']"]
    run = quickly("shared", params, source=source, target=target, warm_start=shop.path)
    inputs = json.loads((run.export_dir / "assets.extra/signature.json").read_text())["inputs"]
    assert [one["input"] for one in inputs] == [
        "channel",
        "class_1",
        "Item_Price",
        "item_id",
        "seen",
        "shop_id",
    ]
    assert run.metrics["test"]["auc"] > 0.99


def test_the_other_columns_keep_their_weights(shop, tmp_path):
    target = shop_rows(800, 6).assign(added=np.arange(800) % 5)
    data, _ = next_week(shop.path, tmp_path, ["Columns.ignore=['AGE.years']"], target=target)
    model = (
        EarlierRun(shop.path).warm(Shared)(setup_of(data, resolve(["gin/rec.gin"], QUICK))).model
    )
    expected = shop.predict(data.test_chunks[0].table).probability
    assert np.corrcoef(1 / (1 + np.exp(-model(data.test.ids)[:, 0])), expected)[0, 1] > 0.95


@pytest.mark.parametrize(
    ("method", "params"),
    [("consensus", []), ("feature_augmentation", []), ("shared", ["Rec.width=64"])],
)
def test_a_methods_whole_predictor_is_carried_over(method, params):
    tables = {"source": clicks(1000, 0), "target": clicks(500, 1), "test": clicks(200, 2)}
    first = quickly(method, [*params, "Settings.fall_back=False"], **tables, run_dir="first")
    earlier, fresh = EarlierRun("first"), build(method, params, **tables)
    setup = Setup(fresh.networks, fresh.data, fresh.recipe)
    outputs = earlier.warm(type(fresh))(setup).predictor(fresh.data.test.ids)[:, 0]
    expected = logit(first.predict(tables["test"]).probability)
    assert np.corrcoef(outputs, expected)[0, 1] > 0.9999


def test_another_objective_starts_from_the_shared_layers_alone(shop):
    source, target = (one.assign(label=one.label * 5.0 + 1) for one in (SOURCE, shop_rows(800, 6)))
    run = quickly("shared", source=source, target=target, objective="number", warm_start=shop.path)
    assert any("heads start afresh" in note for note in run.metrics["notes"])
    assert run.metrics["validation"]["r2"] > 0.3
