"""data/cut.py, on made-up files in the publishers' layouts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from data import cut
from tests.helpers import pairs, prepared

N = 600
RNG = np.random.default_rng(0)


def pick(*values):
    return RNG.choice(values, N)


def write(name, columns, **options):
    pd.DataFrame(columns).to_csv(name, index=False, **options)


def adult():
    rows = "".join(
        f"{a}, x, 1{', y' * 7}, 0, 0, 40, z, {c}\n"
        for a, c in zip(pick(18, 25, 60), pick(">50K.", "<=50K."), strict=True)
    )
    Path("adult.data").write_text(rows)
    Path("adult.test").write_text("|1x3 Cross validator\n" + rows)


def bank():
    months = np.repeat(["may", "dec", "mar", "dec", "mar", "nov"], 100)
    write(
        "bank-additional-full.csv",
        {"month": months, "duration": 1, "y": pick("yes", "no")},
        sep=";",
    )


def hotel():
    leaks = ["reservation_status", "reservation_status_date", "assigned_room_type", "country"]
    columns = dict.fromkeys([*leaks, "required_car_parking_spaces", "agent", "company"], "1")
    columns |= {
        "adr": range(N),
        "market_segment": pick("Direct", "Groups"),
        "is_canceled": pick(0, 1),
    }
    write("hotels.csv", columns)


def income():
    codes = ["SEX", "MSP", "HISP", "RAC1P", "NOC", "NPF", "HOUSING_TYPE", "OWN_RENT", "INDP"]
    columns = dict.fromkeys([*codes, "INDP_CAT", "EDU", "DREM", "DPHY"], "N") | {
        "DENSITY": range(N)
    }
    for name, area in (("national", "06-1"), ("ma", "25-1"), ("tx", "48-1")):
        write(
            f"{name}2019.csv",
            columns | {"PUMA": area, "AGEP": 30, "PINCP": pick("N", "9000", "70000")},
        )


def movies():
    write(
        "movies.csv",
        {"movieId": [1, 2], "title": ["A (1990)", "B"], "genres": ["Horror|War", "War"]},
    )
    write(
        "ratings.csv", {"userId": pick(*range(20)), "movieId": pick(1, 2), "rating": pick(2, 4.5)}
    )


def retail():
    invoice = np.arange(N) // 3
    columns = {"InvoiceNo": invoice, "StockCode": pick(*range(40)), "Description": "RED MUG"}
    columns |= {"InvoiceDate": pd.Timestamp("2011-01-01") + pd.to_timedelta(invoice * 3, "h")}
    columns |= {"Country": np.where(invoice % 2, "France", "United Kingdom")}
    write(
        "online_retail.csv", columns | {"Quantity": 1, "UnitPrice": 2, "CustomerID": invoice % 10}
    )


def scitail():
    source = pairs(50, 0).set_axis(["sentence1", "sentence2", "gold_label"], axis=1)
    source.to_json("multinli_1.0_train.jsonl", orient="records", lines=True)
    for seed, part in enumerate(("train", "dev", "test"), 1):
        write(f"scitail_1.0_{part}.tsv", pairs(50, seed), sep="\t", header=False)


@pytest.mark.parametrize("task", cut.TASKS)
def test_each_task_is_cut_into_files_that_train(task):
    globals()[task]()
    cut.main([task, ".", "task"])
    files = ["gin/text.gin" if task == "scitail" else "gin/rec.gin"]
    paths = {part: f"task/{part}.parquet" for part in ("source", "validation", "test")}
    data, _ = prepared(files=files, target="task/train.parquet", **paths)
    assert 0.3 < data.objective.rates[1, 1] < 0.7
    assert not {"duration", "country", "PINCP"} & {
        column.name for column in data.preprocessor.columns
    }


def test_spoiling_inverts_exactly_the_rows_it_marks():
    movies()
    cut.main(["movies", ".", "task", "--spoil_by=user_id"])
    clean, segment = (
        pd.read_parquet(f"task/{name}.parquet") for name in ("source", "source_segment")
    )
    assert (segment.label != clean.label).equals(segment.harmful)
    assert set(segment.groupby("user_id").harmful.mean()) == {0, 1}
