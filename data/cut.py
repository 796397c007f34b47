"""Cuts a transfer task from a publisher's files. data/README.md lists the files."""

import argparse
import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from data.retail import purchases

Parts = dict[str, pd.DataFrame]


def divide(rows: pd.DataFrame, is_target: pd.Series, train: int, validation: int) -> Parts:
    target = rows[is_target].sample(frac=1, random_state=0)
    cuts = np.minimum([train, train + validation], [len(target) // 3, 2 * len(target) // 3])
    return {
        "source": rows[~is_target],
        "train": target[: cuts[0]],
        "validation": target[cuts[0] : cuts[1]],
        "test": target[cuts[1] :],
    }


def adult(folder: Path) -> Parts:
    names = ["age", "workclass", "fnlwgt", "education", "education_num", "marital_status"]
    names += ["occupation", "relationship", "race", "sex", "capital_gain", "capital_loss"]
    names += ["hours_per_week", "native_country", "label"]
    files = [folder / "adult.data", folder / "adult.test"]
    parts = (pd.read_csv(f, names=names, skipinitialspace=True, comment="|") for f in files)
    rows = pd.concat(parts, ignore_index=True).drop(columns="fnlwgt")
    rows["label"] = rows["label"].str.startswith(">")
    is_young = np.random.default_rng(0).random(len(rows)) < 0.7 * np.exp((17 - rows["age"]) / 12)
    return divide(rows, is_young, 1000, 1000)


def bank(folder: Path) -> Parts:
    rows = pd.read_csv(folder / "bank-additional-full.csv", sep=";")
    # The rows are in date order from May 2008, and name no year.
    month = pd.to_datetime(rows["month"], format="%b").dt.month
    year = 2008 + (month.diff() < 0).cumsum()
    rows["label"] = rows.pop("y") == "yes"
    return divide(rows.drop(columns="duration"), year == 2010, 600, 400)  # known only afterwards


def hotel(folder: Path) -> Parts:
    rows = pd.read_csv(folder / "hotels.csv", dtype={"agent": str, "company": str})
    # These are filled in on arrival, so they give a cancellation away.
    leaks = ["reservation_status", "reservation_status_date", "assigned_room_type", "country"]
    rows = rows.drop(columns=[*leaks, "required_car_parking_spaces"]).drop_duplicates()
    rows = rows.rename(columns={"is_canceled": "label"})
    return divide(rows, rows.pop("market_segment") == "Direct", 1500, 1000)


def income(folder: Path) -> Parts:
    states = [
        pd.read_csv(folder / f"{name}2019.csv", dtype=str) for name in ("national", "ma", "tx")
    ]
    rows = pd.concat(states, ignore_index=True).drop_duplicates()
    earned = pd.to_numeric(rows["PINCP"], errors="coerce")
    rows = rows.assign(label=earned > 50_000)[(earned > 0) & (rows["AGEP"].astype(int) > 16)]
    codes = ["SEX", "MSP", "HISP", "RAC1P", "NOC", "NPF", "HOUSING_TYPE", "OWN_RENT", "INDP"]
    kept = rows[["AGEP", "DENSITY", *codes, "INDP_CAT", "EDU", "DREM", "DPHY", "label"]]
    kept = kept.astype({"AGEP": int, "DENSITY": float})
    return divide(kept, rows["PUMA"].str.startswith("48-"), 1000, 1000)


def movies(folder: Path) -> Parts:
    rated = pd.read_csv(folder / "ratings.csv").merge(pd.read_csv(folder / "movies.csv"))
    rows = pd.DataFrame(
        {
            "user_id": rated["userId"].astype(str),
            "movie_id": rated["movieId"].astype(str),
            "genres": rated["genres"].str.split("|"),
            "release_year": rated["title"].str.extract(r"\((\d{4})\)\s*$")[0].astype(float),
            "label": rated["rating"] >= 4,
        }
    )
    return divide(rows, rated["genres"].str.contains("Horror"), 1500, 1000)


def retail(folder: Path) -> Parts:
    rows = purchases(folder / "online_retail.csv")
    country, time = rows.pop("country"), rows.pop("time")
    is_target = country.isin(["Germany", "France"])
    first, second = time[is_target].quantile([0.5, 0.6])
    return {
        "source": rows[(country == "United Kingdom") & (time <= first)],
        "train": rows[is_target & (time <= first)],
        "validation": rows[is_target & (time > first) & (time <= second)],
        "test": rows[is_target & (time > second)],
    }


def scitail(folder: Path) -> Parts:
    names = {"sentence1": "premise", "sentence2": "hypothesis", "gold_label": "label"}
    source = pd.read_json(folder / "multinli_1.0_train.jsonl", lines=True)[list(names)]
    layout = {"sep": "\t", "names": list(names.values()), "quoting": csv.QUOTE_NONE}
    return {"source": source.rename(columns=names)} | {
        part: pd.read_csv(folder / f"scitail_1.0_{theirs}.tsv", na_filter=False, **layout)
        for part, theirs in (("train", "train"), ("validation", "dev"), ("test", "test"))
    }


def spoiled(source: pd.DataFrame, column: str) -> Parts:
    rng = np.random.default_rng(0)
    groups, values = pd.factorize(source[column], use_na_sentinel=False)
    harms = {
        "source_segment": (rng.random(len(values)) < 0.42)[groups],
        "source_noisy": rng.random(len(source)) < 0.35,
    }
    label = source["label"].astype(bool)
    return {name: source.assign(label=label ^ bad, harmful=bad) for name, bad in harms.items()}


TASKS: dict[str, Callable[[Path], Parts]] = {
    task.__name__: task for task in (adult, bank, hotel, income, movies, retail, scitail)
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("downloads", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--spoil_by", metavar="COLUMN", help="also write two spoiled sources")
    args = parser.parse_args(arguments)
    try:
        parts = TASKS[args.task](args.downloads)
    except FileNotFoundError as error:
        parser.error(str(error))
    if args.spoil_by:
        parts |= spoiled(parts["source"], args.spoil_by)
    args.output.mkdir(parents=True, exist_ok=True)
    for name, rows in parts.items():
        rows = rows.astype({"label": "int8"}) if rows["label"].dtype == bool else rows
        rows.to_parquet(args.output / f"{name}.parquet", index=False)
        print(f"{name}: {len(rows):,} rows")


if __name__ == "__main__":
    main()
