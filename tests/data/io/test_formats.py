"""Every way to save the same rows gives the same scores, and a bad file is refused by name."""

import bz2
import gzip
import json
import lzma
import uuid
import zipfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from mgtl_tf import UserError
from mgtl_tf.data.io import streams
from mgtl_tf.data.schema.column import Column
from mgtl_tf.resolve import resolve
from tests.helpers import cells_of, flat, infer, read, shop_rows, write_tfrecord

ROWS = shop_rows(120, 1).assign(note="São Paulo, Málaga, Zürich")
FLAT = flat(ROWS)
CSV = FLAT.to_csv(index=False)
JSONL = ROWS.to_json(orient="records", lines=True, date_format="iso")
DOLLARS = FLAT.assign(**{"Item Price": FLAT["Item Price"].map("${:,.2f}".format, "ignore")})
SPELLINGS = {
    "plain.csv": CSV,
    "no_extension": CSV,
    "semicolons.csv": FLAT.to_csv(index=False, sep=";"),
    "tabs.tsv": FLAT.to_csv(index=False, sep="\t"),
    "spaces.txt": FLAT.to_csv(index=False, sep=" "),
    "padded.csv": FLAT.to_csv(index=False, quoting=1).replace('","', '", "'),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old_mac.csv": CSV.replace("\n", "\r"),
    "utf16.txt": FLAT.to_csv(index=False, sep="\t").encode("utf-16"),
    "cp1252.csv": CSV.encode("cp1252"),
    "blank_lines.csv": "\n" + CSV.replace("\n", "\n  \n,,,,,,,,\n\n", 3),
    "title.csv": "Sales in May\n\n" + CSV,
    "padded_title.csv": "Sales,,,,,,,,\n,,,,,,,,\n" + CSV,
    "comments.csv": "# Exported: today\n# By: shop, north\n" + CSV,
    "group_names.csv": "Item,,Buyer,,Result,More,Other,When,\n" + CSV,
    "totals.csv": CSV + f"Total,,{ROWS['AGE.years'].sum()},,,,,,\n",
    "units.csv": CSV.replace("\n", "\n,$,years,,,,,,\n", 1),
    "full_stops.csv": CSV.replace("green", "green.").replace("Zürich", "Zürich\0"),
    "sep_line.csv": "sep=;\n" + FLAT.to_csv(index=False, sep=";"),
    "trailing.csv": CSV.replace("\n", ",\n"),
    "reordered.csv": FLAT.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False),
    "header_words.csv": CSV.replace("shop_id", "Shop Id"),
    "na.csv": FLAT.to_csv(index=False, na_rep="NA"),
    "float_ids.csv": FLAT.astype({"shop_id": float}).to_csv(index=False),
    "with_index.csv": FLAT.to_csv(),
    "row_names.csv": FLAT.to_csv(index_label=False),
    "python_lists.csv": ROWS.to_csv(index=False),
    "shouting.csv": CSV.replace("green", " GREEN ").replace("blue", "ｂｌｕｅ"),
    "german.csv": FLAT.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S"),
    "american.csv": DOLLARS.to_csv(index=False, date_format="%m/%d/%Y %I:%M:%S %p"),
    "zoned_dates.csv": FLAT.to_csv(index=False, date_format="%Y-%m-%dT%H:%M:%SZ"),
    "month_names.csv": FLAT.to_csv(index=False, date_format="%b %d, %Y %H:%M:%S"),
    "joined.csv": CSV + CSV.partition("\n")[0] + "\n",
    "rows.jsonl": JSONL,
    "milliseconds.jsonl": ROWS.assign(
        seen=(ROWS.seen - pd.Timestamp(0)).dt.total_seconds() * 1000
    ).to_json(orient="records", lines=True),
    "mixed_ids.jsonl": JSONL.replace('"shop_id":3', '"shop_id":"3"'),
    "array.json": ROWS.to_json(orient="records", indent=2, date_format="iso"),
    "ROWS.CSV.GZ": gzip.compress(CSV.encode()),
    "rows.csv.bz2": bz2.compress(CSV.encode()),
    "rows.jsonl.xz": lzma.compress(JSONL.encode()),
    "rows.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "rows.parquet.gz": gzip.compress(ROWS.to_parquet()),
    "part-00000": ROWS.to_parquet(),
}


def write_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Exported today"]}).to_excel(
            book, sheet_name="Notes", index=False
        )
        FLAT.to_excel(book, sheet_name="Rows", index=False, startrow=2, startcol=1)
        book.sheets["Rows"]["A1"] = "Sales in May"


WRITERS = {
    "rows.feather": ROWS.to_feather,
    "polars.arrow": lambda path: pl.from_pandas(ROWS).write_ipc(path, compression="zstd"),
    "rows.csv.zip": lambda path: FLAT.to_csv(path, index=False),
    "rows.xlsx": write_workbook,
    "rows.tfrec": lambda path: write_tfrecord(ROWS, path),
    "joined_lists.tfrecord": lambda path: write_tfrecord(FLAT, path),
    "gzip-00000-of-00001": lambda path: write_tfrecord(ROWS, path, "GZIP"),
    "zlib.tfrecords": lambda path: write_tfrecord(ROWS, path, "ZLIB"),
}


def save(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize("name", [*SPELLINGS, *WRITERS])
def test_every_spelling_gives_the_same_scores_and_kinds(name, shop):
    WRITERS[name](name) if name in WRITERS else save(name, SPELLINGS[name])
    assert shop.predict(name).probability.equals(shop.predict(ROWS).probability)
    kinds = [[column.kind for column in infer(one).values()] for one in (name, ROWS)]
    assert kinds[0] == kinds[1] or name == "milliseconds.jsonl"  # `seen` is no name of a time


def test_a_polars_frame_scores_as_a_pandas_one(shop):
    frame = pl.from_pandas(ROWS).with_columns(pl.col("class").cast(pl.Categorical))
    assert shop.predict(frame).probability.equals(shop.predict(ROWS).probability)


def test_rare_parquet_types_are_read():
    ids = [uuid.UUID(int=n) for n in (1, 2)]
    columns = {
        "key": pa.array([one.bytes for one in ids], pa.uuid()),
        "half": pa.array(np.float16([0.5, 2])),
        "stay": pa.array([timedelta(minutes=1), None]),
        "packed": pa.array([b"\xff\x00", b"ok"]),
    }
    pq.write_table(pa.table(columns), "rows.parquet")
    found = {name: read("rows.parquet", column) for name, column in infer("rows.parquet").items()}
    assert found == {
        "key": list(map(str, ids)),
        "half": [0.5, 2],
        "stay": [60, None],
        "packed": ["\\xff", "ok"],
    }


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ('"a \\"big\\" box, blue"', 'a "big" box, blue'),
        ('"15\\", \\"wide\\""', '15", "wide"'),
        ('"C:\\dir\\"', "C:\\dir\\"),
        ('"{""a"": ""\\""x\\""""}"', '{"a": "\\"x\\""}'),
        ('"Big" box', '"Big" box'),
        ('15" screen', '15" screen'),
        ('"Hello, you\nand, yes, me"', "Hello, you\nand, yes, me"),
    ],
)
def test_quotes_leave_the_text_intact(text, cell):
    save("rows.csv", "n,note,m\n" + "1,x,2\n" * 100 + f"3,{text},4\n5,y,6\n")
    assert [row["note"] for row in cells_of("rows.csv")[-3:]] == ["x", cell, "y"]


@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize("closed_at", [None, 41, 60])
def test_a_stray_quote_is_an_error_with_its_line(column, closed_at):
    rows = [[f"a{n}", str(n), "yes"] for n in range(100)]
    rows[40][column] = '"best ever'
    if closed_at:
        rows[closed_at][column] = 'screen 15"'
    save("rows.csv", "a,b,c\n" + "".join(",".join(row) + "\n" for row in rows))
    with pytest.raises(UserError, match="rows.csv, line 42: a .*quote"):
        cells_of("rows.csv")


def test_cells_with_line_breaks_survive_any_block_size(monkeypatch):
    frame = pd.DataFrame({"text": [f'é {n},\n"so"\n\nend' for n in range(300)], "n": "1"})
    frame.to_csv("rows.csv", index=False)
    for size in (1500, 1501, 1777):
        monkeypatch.setattr(streams, "BLOCK_BYTES", size)
        assert cells_of("rows.csv") == frame.to_dict("records")


def test_json_cells_stay_as_written():
    rows = [
        {
            "shelf": "10-11-12",
            "ref": "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
            "n": 2**53 + 1,
            "big": 2**70,
        },
        {"shelf": "2024-03-01T10:00:00+09:00", "ref": None, "n": 1.5, "big": 1},
    ]
    save("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    assert cells_of("rows.jsonl") == [row | {n: str(row[n]) for n in ("n", "big")} for row in rows]


def test_json_with_many_sparse_keys_has_a_column_for_each():
    rows = [{f"k{n % 254}": n, "label": 1} for n in range(6000)] + [{"late": 0.5, "k0": 2**53 + 1}]
    save("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    assert [
        {k: v for k, v in row.items() if v is not None} for row in cells_of("rows.jsonl")
    ] == rows


def test_a_sequence_examples_lists_are_read():
    example = tf.train.SequenceExample()
    example.context.feature["label"].int64_list.value.append(1)
    for item in (b"a", b"b"):
        example.feature_lists.feature_list["seen"].feature.add().bytes_list.value.append(item)
    with tf.io.TFRecordWriter("rows.tfrecord") as writer:
        writer.write(example.SerializeToString())
    assert cells_of("rows.tfrecord") == [{"label": [1], "seen": ["a", "b"]}]


def test_a_workbook_with_two_tables_needs_its_sheet_named(shop):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("May")):
        sheet.append(["a", "b"])
        sheet.append([1, sheet.title])
    book.save("rows.xlsx")
    with pytest.raises(UserError, match="'Sheet', 'May'. Name one in Files.sheet"):
        cells_of("rows.xlsx")
    reading = resolve(["gin/rec.gin"], ["Files.sheet='May'"]).readings["target"]
    assert read("rows.xlsx", Column("b", "category"), reading=reading) == ["may"]


def test_a_brand_named_total_is_a_row():
    save("rows.csv", "brand,litres\nShell,10\nEsso,20\nTotal,45\n")
    assert len(cells_of("rows.csv")) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "a.csv is empty"),
        ("a.csv", b'"\r', "a.csv is empty"),
        ("a.csv", CSV + "red,12", "line 122: 2 cells.*cut short"),
        ("a.csv", b"x,X,label\n1,2,0\n", "two columns named"),
        ("a.csv", b"x,label\nEspa\xf1a,0\n", "could be in .*Csv.encoding"),
        ("a.csv", CSV.encode() + CSV.encode("cp1252"), "Csv.encoding"),
        ("a.csv", bytes(range(256)), "not text"),
        ("a.txt", "1 3:0.5 7:1\n0 2:1\n", "libsvm"),
        ("a.txt", "1 0:3:0.5 1:7:1\n0 0:2:1\n", "libffm"),
        ("a.tsv", b'x\ty\tlabel\n"a\tb\t0\nc"\td\t1\n', "Csv.quote"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-200], "damaged"),
        ("a.csv.zst", SPELLINGS["rows.csv.zst"][:-200], "damaged"),
        ("a.parquet", ROWS.to_parquet()[:-50], "damaged"),
        ("a.feather", b"ARROW1\0\0 and no more", "damaged"),
        ("a.jsonl", b'{"x": 1, "label": 0}\n{"x": 2, "la', "damaged"),
        ("a.json", b"[1, 2]", "JSON object"),
        ("a.tfrecord", b"not a record at all", "damaged"),
        ("a.xlsx", b"PK", "damaged"),
        ("a.zip", b"PK", "damaged"),
        ("a.orc", b"ORC", r"\.orc file, which cannot be read"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    with pytest.raises(UserError, match=message):
        cells_of(save(name, content))


def test_a_zip_archive_is_read_as_a_folder():
    with zipfile.ZipFile("rows.zip", "w") as archive:
        for name in ("day=1/a.csv", "day=2/a.csv", "__MACOSX/._a.csv", "README.txt"):
            archive.writestr(name, "n,m\n1,2\n")
    assert [row["day"] for row in cells_of("rows.zip")] == ["1", "2"]
