"""Turns the Online Retail log, which has purchases only, into labelled rows."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

MOST_PER_BASKET, HISTORY = 12, 50


def purchases(path: Path) -> pd.DataFrame:
    """Each purchase, and for each an item from that day's sales that the basket lacks."""
    log = pd.read_csv(path, dtype={"StockCode": str}, parse_dates=["InvoiceDate"]).dropna()
    log = log[(log["Quantity"] > 0) & (log["UnitPrice"] > 0)].sort_values("InvoiceDate")
    log["day"] = log["InvoiceDate"].dt.normalize()
    sold = dict(iter(log.groupby("day")["StockCode"]))
    rng, rows = np.random.default_rng(0), []
    history: dict[float, list[str]] = defaultdict(list)
    for _, basket in log.groupby("InvoiceNo", sort=False):
        first, bought = basket.iloc[0], basket["StockCode"].unique().tolist()
        others = sold[first["day"]][~sold[first["day"]].isin(bought)].to_numpy()
        most = MOST_PER_BASKET if first["Country"] == "United Kingdom" else len(bought)
        positives = rng.permutation(bought)[: min(most, len(others))]
        context = {
            "customer_id": str(int(first["CustomerID"])),
            "bought_items": history[first["CustomerID"]][-HISTORY:],
            "weekday": first["InvoiceDate"].weekday(),
            "hour": first["InvoiceDate"].hour,
            "country": first["Country"],
            "time": first["InvoiceDate"],
        }
        for label, items in ((1, positives), (0, rng.choice(others, len(positives)))):
            rows += [context | {"item_id": item, "label": label} for item in items]
        history[first["CustomerID"]] += bought
    return _with_item_columns(pd.DataFrame(rows), log)


def _with_item_columns(rows: pd.DataFrame, log: pd.DataFrame) -> pd.DataFrame:
    items = log.groupby("StockCode")
    rows["price"] = rows["item_id"].map(items["UnitPrice"].median())
    rows["item_words"] = rows["item_id"].map(items["Description"].first().str.lower().str.split())
    daily = pd.crosstab(log["day"], log["StockCode"]).asfreq("D", fill_value=0)
    places = (
        daily.index.get_indexer(rows["time"].dt.normalize()),
        daily.columns.get_indexer(rows["item_id"]),
    )
    for days in (1, 7, 28):
        # Up to the day before, or a purchase would count itself.
        earlier = daily.rolling(days, min_periods=1).sum().shift(fill_value=0)
        rows[f"item_sales_{days}d"] = earlier.to_numpy(int)[places]
    return rows
