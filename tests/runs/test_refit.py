import json

import numpy as np
import pandas as pd
import pytest

import mgtl_tf
from tests.helpers import QUICK, QUICK_ENSEMBLE


def sales(rows, seed):
    """The items from 40 on appear in the last 15 days, and only the odd ones sell."""
    rng = np.random.default_rng(seed)
    day = rng.integers(100, size=rows)
    item = rng.integers(40, size=rows) + 40 * (day >= 85) * rng.integers(2, size=rows)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"),
            "item": [f"i{n}" for n in item],
            "price": rng.normal(size=rows),
            "label": (item % 2 == 1) ^ (rng.random(rows) < 0.05),
        }
    )


@pytest.mark.parametrize("quick", [QUICK, QUICK_ENSEMBLE])
@pytest.mark.slow
def test_a_refit_ships_a_model_that_knows_the_last_months_and_keeps_the_honest_figures(quick):
    def train(**options):
        files = ["gin/rec.gin", "gin/methods/shared.gin"]
        params = [*quick, "Split.time_column='day'"]
        return mgtl_tf.train(sales(4000, 0), target, gin_files=files, gin_params=params, **options)

    target = sales(2000, 1)
    graded, refitted = train(), train(refit=True)
    assert refitted.metrics["test"] == graded.metrics["test"]
    assert (graded.metrics["refit"], refitted.metrics["refit"]) == (False, True)
    new = sales(3000, 2).query("item.str[1:].astype('int') >= 40")
    with pytest.warns(mgtl_tf.DataWarning, match="never seen"):
        assert graded.evaluate(new)["auc"] < 0.6
    assert refitted.evaluate(new)["auc"] > 0.75

    (test,) = json.loads((graded.path / "held_out.json").read_text())["test"].values()
    assert target.day[test].min() > target.day.drop(index=test).max()
    assert graded.evaluate(target.iloc[test])["auc"] == pytest.approx(graded.metrics["test"]["auc"])
    with pytest.warns(mgtl_tf.DataWarning, match="figures flatter"):
        refitted.evaluate(target.iloc[test])
