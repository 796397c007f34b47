"""Random tables, in every format and dialect, give the same scores and the same cells back."""

import bz2
import csv
import gzip
import json
import lzma
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.helpers import cells_of, write_tfrecord

pytestmark = pytest.mark.filterwarnings("ignore::mgtl_tf.errors.DataWarning")
SEEDED = settings(
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
ITEMS = st.sampled_from([f"i{n}" for n in range(35)])
ROW = st.fixed_dictionaries(
    {
        "class": st.none() | st.sampled_from(["red", "Green", "blue", "mauve", "gr;ey, dark"]),
        "Item Price": st.none() | st.integers(-500, 500_000).map(lambda cents: cents / 100),
        "AGE.years": st.integers(0, 3000),
        "shop_id": st.integers(0, 12),
        "item_id": ITEMS,
        "history": st.lists(ITEMS, max_size=4),
        "seen": st.none()
        | st.datetimes(datetime(2023, 1, 1), datetime(2025, 1, 1)).map(
            lambda t: t.replace(microsecond=0)
        ),
        "note": st.text("aZé猫 ,;|\t\"'\n07", max_size=12).map(lambda text: f"<{text}>"),
    }
)
# So that every column has a value, and one cell shows which mark is decimal and which part the day.
FIRST = {"class": "red", "Item Price": 1234.5, "AGE.years": 30, "shop_id": 1, "item_id": "i1"}
FIRST |= {"history": ["i2", "i3"], "seen": datetime(2024, 3, 30, 18), "note": "007"}
TABLES = st.lists(ROW, max_size=8).map(lambda rows: [FIRST, *rows])
COMPRESSIONS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
NUMBERS = [
    str,
    "${:,.2f}".format,
    lambda n: f"{n:.2f}".replace(".", ","),
    lambda n: f"{n:,.2f} €".translate(str.maketrans(",.", ".,")),
]
DATES = ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d %B %Y %H:%M:%S"]


def check(shop, rows, name, compression, written):
    path = Path(f"in{Path(name).suffix}{compression}")
    path.write_bytes(COMPRESSIONS[compression](Path(name).read_bytes()))
    assert shop.predict(path, "out.parquet") == len(rows)
    found = cells_of("out.parquet")
    expected = shop.predict(pa.Table.from_pylist(rows)).probability
    np.testing.assert_allclose([row.pop("probability") for row in found], expected, atol=1e-6)
    assert found == written


@SEEDED
@given(
    rows=TABLES,
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Sales report\n\n"]),
    number=st.sampled_from(NUMBERS),
    date=st.sampled_from(DATES),
    joined=st.sampled_from(["|".join, json.dumps, repr]),
    compression=st.sampled_from(list(COMPRESSIONS)),
)
def test_delimited(
    shop, rows, delimiter, quoting, line_end, encoding, title, number, date, joined, compression
):
    forms = {"Item Price": number, "seen": lambda time: time.strftime(date), "history": joined}
    text = [{n: "" if v is None else forms.get(n, str)(v) for n, v in row.items()} for row in rows]
    with open("rows.csv", "w", encoding=encoding, newline="") as file:
        file.write(title)
        writer = csv.DictWriter(
            file, FIRST, delimiter=delimiter, quoting=quoting, lineterminator=line_end
        )
        writer.writeheader()
        writer.writerows(text)
    check(shop, rows, "rows.csv", compression, text)


@SEEDED
@given(
    rows=TABLES,
    kind=st.sampled_from(["parquet", "feather", "jsonl", "json", "xlsx", "tfrecord"]),
    compression=st.sampled_from(list(COMPRESSIONS)),
)
def test_typed_formats(shop, rows, kind, compression):
    name, written = f"rows.{kind}", rows
    text = [row | {"seen": row["seen"] and row["seen"].isoformat()} for row in rows]
    if kind in ("parquet", "feather"):
        write = pq.write_table if kind == "parquet" else pyarrow.feather.write_feather
        write(pa.Table.from_pylist(rows), name)
    elif kind in ("jsonl", "json"):
        lines = "".join(json.dumps(row) + "\n" for row in text)
        Path(name).write_text(lines if kind == "jsonl" else json.dumps(text, indent=1))
        written = text
    elif kind == "xlsx":
        written = [row | {"history": "|".join(row["history"]) or None} for row in rows]
        pd.DataFrame(written).to_excel(name, index=False)
    else:
        write_tfrecord(pd.DataFrame(text), name)
        written = [
            {n: v if isinstance(v, list) else [v] * (v is not None) for n, v in row.items()}
            for row in text
        ]
        for row in written:
            row["Item Price"] = np.float32(row["Item Price"]).tolist()
    check(shop, rows, name, compression, written)
