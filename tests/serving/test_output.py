"""Scored output is the input plus scores, and doubtful input is named."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mgtl_tf
from mgtl_tf import DataWarning, UserError
from mgtl_tf.atomic import publishing
from tests.helpers import cells_of, flat, shop_rows


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_outputs_are_the_input_rows_in_order_plus_scores(shop, suffix):
    rows = shop_rows(5000, 4).assign(note='say "hi", \n007')
    rows.to_parquet("in.parquet")
    assert shop.select("in.parquet", f"out.{suffix}") == 5000
    written = getattr(pd, f"read_{suffix}")(f"out.{suffix}")
    assert list(written) == [*rows, "keep_probability", "kept"]
    assert written[["item_id", "note"]].equals(rows[["item_id", "note"]])
    assert written.kept.equals(written.keep_probability > 0.5)
    np.testing.assert_allclose(
        shop.predict(f"out.{suffix}").probability, shop.predict(rows).probability, atol=1e-6
    )


def test_a_frame_keeps_its_index_columns_and_dtypes(shop):
    rows = shop_rows(200, 4).astype({"class": "category", "shop_id": "Int16"})
    rows[7] = [{"any": n} if n % 2 else object() for n in range(200)]
    shuffled = rows.sample(frac=1, random_state=0)
    scored = shop.predict(shuffled)
    pd.testing.assert_frame_equal(
        scored.drop(columns="probability"), shuffled, check_column_type=False
    )
    np.testing.assert_allclose(
        scored.probability.sort_index(), shop.predict(rows).probability, atol=1e-6
    )
    assert shop.predict(rows.set_index("item_id")).index.name == "item_id"


def test_a_files_index_and_its_rows_of_missing_values_come_back(shop):
    rows = flat(shop_rows(12, 4)).set_axis([f"customer{n}" for n in range(12)])
    rows = rows.reindex([*rows.index[:3], "nothing known", *rows.index[3:]])
    rows.to_csv("in.csv")
    rows.to_parquet("in.parquet")
    shop.predict("in.csv", "out.csv")
    shop.predict("in.parquet", "out.parquet")
    assert [row | {"probability": 0} for row in cells_of("out.csv")] == [
        row | {"probability": 0} for row in cells_of("in.csv")
    ]
    assert pd.read_parquet("out.parquet").drop(columns="probability").equals(rows)


def test_text_stays_text_in_a_spreadsheet(shop):
    formulas, others = (
        ["=1+1", "+49 30 1", "@sum", "-x", " =A1", "-1+2"],
        ["-5", "+1.5e3", "-1,5", "-", "a=b", "-$5"],
    )
    rows = flat(shop_rows(12, 4)).assign(**{"=note": formulas + others, "n": -1})
    shop.predict(rows, "out.csv")
    shop.predict(rows, "out.parquet")
    assert [row["'=note"] for row in cells_of("out.csv")] == [
        f"'{one}" for one in formulas
    ] + others
    assert {row["n"] for row in cells_of("out.csv")} == {"-1"}
    assert [row["=note"] for row in cells_of("out.parquet")] == formulas + others


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("class", lambda cells: None, "missing in 100%"),
        ("class", lambda cells: cells.str[:2], "100% of its values were never seen"),
        ("history", lambda cells: [["x", "y"]] * len(cells), "never seen"),
        ("Item Price", lambda cells: cells * 100, "far outside"),
        ("Item Price", lambda cells: cells / 100, "far outside"),
        ("seen", lambda cells: cells - pd.Timedelta(days=9000), "far outside"),
        (
            "history",
            lambda cells: [[f"i{n}" for n in range(9)]] * len(cells),
            "last 4 items in 300 rows",
        ),
    ],
)
def test_a_column_that_is_wholly_unlike_trainings_is_named(shop, name, change, message):
    rows = shop_rows(300, 4)
    with pytest.warns(DataWarning, match=f"'{name}' .*{message}") as caught:
        shop.predict(rows.assign(**{name: change(rows[name])}))
    assert len(caught) == 1


def test_ordinary_changes_raise_no_warning(shop):
    rows = shop_rows(300, 4)
    with warnings.catch_warnings(action="error", category=DataWarning):
        assert len(shop.predict(rows.assign(seen=rows.seen + pd.Timedelta(days=700)))) == 300
        assert len(shop.predict(rows.nlargest(10, "AGE.years"))) == 10
        assert len(shop.predict(rows[:1].assign(item_id="new"))) == 1


@pytest.mark.parametrize("scope", ["", "target/"])
def test_settings_take_effect_when_scoring(shop, scope):
    rows = flat(shop_rows(20, 4)).assign(seen=pd.Timestamp("2024-02-01"))
    rows.rename(columns={"class": "kind"}).to_csv(
        "in.orc", sep="!", index=False, date_format="%d/%m/%Y"
    )
    params = ["Csv.delimiter='!'", "Files.format='delimited'", "Files.rename={'kind': 'class'}"]
    params = [scope + param for param in (*params, "Columns.time_formats={'seen': '%d/%m/%Y'}")]
    scored = mgtl_tf.load(shop.path, gin_params=params).predict("in.orc")
    assert scored.probability.equals(shop.predict(rows).probability)
    with pytest.raises(UserError, match="trained as a number"):
        mgtl_tf.load(shop.path, gin_params=["Columns.kinds={'Item Price': 'category'}"]).predict(
            rows
        )


def test_a_failed_output_leaves_the_old_one(shop):
    shop_rows(50, 0).to_parquet("a.parquet")
    shop_rows(50, 1).drop(columns="class").to_parquet("b.parquet")
    Path("out.csv").write_text("old")
    with pytest.raises(UserError, match="b.parquet has no column 'class'"):
        shop.predict("*.parquet", "out.csv")
    with pytest.raises(UserError, match="also an input"):
        shop.predict("a.parquet", "a.parquet")
    with pytest.raises(UserError, match="is a URL"):
        shop.predict("a.parquet", "ftp://127.0.0.1/out.csv")
    assert sorted(path.name for path in Path().iterdir()) == ["a.parquet", "b.parquet", "out.csv"]
    assert Path("out.csv").read_text() == "old"


def test_two_writers_of_one_output_leave_each_other_alone(shop):
    with publishing(Path("out.csv")) as draft, ThreadPoolExecutor() as pool:
        draft.write_text("mine")
        assert pool.submit(shop.predict, shop_rows(20, 0), "out.csv").result() == 20
    assert Path("out.csv").read_text() == "mine"
