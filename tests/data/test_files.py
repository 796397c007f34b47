import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from mgtl_tf import UserError
from tests.helpers import clicks, prepared, shop_rows

SOURCE, TARGET = shop_rows(400, 0), shop_rows(300, 1)


def flat(frame):
    return frame.assign(history=frame["history"].map("|".join))


def encoded(target, params=()):
    data, _ = prepared(params, source=SOURCE, target=target)
    kinds = [column.kind for column in data.encoder.columns]
    return kinds, [part.tolist() for part in data.target.sample(1000)]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("clean"))
        return encoded(TARGET)


def write_tfrecord(frame, path):
    with tf.io.TFRecordWriter(path) as writer:
        for row in frame.to_dict("records"):
            example = tf.train.Example()
            for name, value in row.items():
                feature = example.features.feature[name]
                if isinstance(value, list):
                    feature.bytes_list.value.extend(item.encode() for item in value)
                elif pd.isna(value):
                    continue
                elif isinstance(value, str | pd.Timestamp):
                    feature.bytes_list.value.append(str(value).encode())
                else:
                    kind = feature.float_list if isinstance(value, float) else feature.int64_list
                    kind.value.append(value)
            writer.write(example.SerializeToString())


CSV = flat(TARGET).to_csv(index=False)
SPELLINGS = {
    "plain.csv": CSV,
    "semicolons.csv": flat(TARGET).to_csv(index=False, sep=";"),
    "tabs.tsv": flat(TARGET).to_csv(index=False, sep="\t"),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "blank_lines.csv": "\n" + CSV.replace("\n", "\n  \n,,,,,,,\n\n", 3),
    "reordered.csv": flat(TARGET).iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False),
    "na.csv": flat(TARGET).to_csv(index=False, na_rep="NA"),
    "float_ids.csv": flat(TARGET).astype({"shop_id": float, "label": float}).to_csv(index=False),
    "quoted.csv": flat(TARGET).to_csv(index=False, quoting=1),
    "with_index.csv": flat(TARGET).to_csv(),
    "python_lists.csv": TARGET.to_csv(index=False),
    "shouting.csv": CSV.replace("green", " GREEN "),
    "slashed_dates.csv": flat(TARGET).to_csv(index=False, date_format="%Y/%m/%d %H:%M:%S"),
    "zoned_dates.csv": flat(TARGET).to_csv(index=False, date_format="%Y-%m-%dT%H:%M:%SZ"),
    "month_names.csv": flat(TARGET).to_csv(index=False, date_format="%b %d, %Y %H:%M:%S"),
    "joined.csv": CSV + CSV.partition("\n")[0] + "\n",
    "rows.jsonl": TARGET.to_json(orient="records", lines=True, date_format="iso"),
    "mixed_ids.jsonl": TARGET.to_json(orient="records", lines=True, date_format="iso").replace(
        '"shop_id":3', '"shop_id":"3"'
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_rows(name, clean):
    Path(name).write_text(SPELLINGS[name], newline="")
    assert encoded(name) == clean


def test_other_containers_give_the_same_rows(clean):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    TARGET[:100].to_parquet("parts/a.parquet")
    Path("parts/b.csv.gz").write_bytes(gzip.compress(flat(TARGET[100:]).to_csv().encode()))
    write_tfrecord(TARGET, "rows.tfrecord")
    for path in ("parts", "parts/[ab].*", "rows.tfrecord"):
        assert encoded(path) == clean


@pytest.mark.parametrize(
    ("content", "message", "binding"),
    [
        (b"Sales in May\n" + CSV.encode(), "Csv.skip_rows", "Csv.skip_rows=1"),
        (b"Sales,,,,,,,\n" + CSV.encode(), "Csv.skip_rows", "Csv.skip_rows=1"),
        (CSV.encode("utf-16"), "Csv.encoding", "Csv.encoding='utf-16'"),
        (
            flat(TARGET).to_csv(index=False, sep=";", decimal=",").encode(),
            "Csv.decimal_comma",
            "Csv.decimal_comma=True",
        ),
        (
            flat(TARGET).to_csv(index=False, date_format="%d/%m/%Y %H:%M:%S").encode(),
            "Columns.time_formats",
            "Columns.time_formats={'seen': '%d/%m/%Y %H:%M:%S'}",
        ),
    ],
    ids=["title", "padded_title", "utf16", "decimal_comma", "day_first"],
)
def test_an_ambiguous_file_names_the_setting_that_reads_it(content, message, binding, clean):
    Path("rows.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        encoded("rows.csv")
    assert encoded("rows.csv", [binding]) == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "a.csv is empty"),
        ("a.csv", b"x,label\n", "no rows"),
        ("a.csv", CSV.encode() + b"red,12", "cut short"),
        ("a.csv", b"x,X,label\n1,2,0\n", "two columns named"),
        ("a.csv", b"x,label\ncaf\xe9,0\n", "Csv.encoding"),
        ("a.csv", b"x,lable\n1,0\n", "Did you mean 'lable'"),
        ("a.csv", b"x,label\n1,maybe\n", "'maybe'"),
        ("a.csv", b",".join(b"c%d" % n for n in range(2001)) + b"\n", "limit is 2,000"),
        ("a.tsv", b'x\ty\tlabel\n"a\tb\t0\nc"\td\t1\n', "Csv.quote"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-200], "damaged"),
        ("a.parquet", TARGET.to_parquet()[:-50], "damaged"),
        ("a.jsonl", b'{"x": 1, "label": 0}\n{"x": 2, "la', "damaged"),
        ("a.tfrecord", b"not a record at all", "damaged"),
        ("a.xlsx", b"PK", "Files.format"),
        ("a.jsonl", json.dumps({"x": "y" * 1_000_001, "label": 0}).encode(), "over 1 MB"),
        ("a.jsonl", json.dumps({"x": [1] * 10_001, "label": 0}).encode(), "10,000 items"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        encoded(name)


def test_a_word_among_numbers_is_found_even_outside_the_sample(monkeypatch):
    source = clicks(3000, 0).astype({"price": str})
    source.loc[2900, "price"] = "oops"
    source.to_csv("source.csv", index=False)
    for sampled in (10_000, 50):
        monkeypatch.setattr("mgtl_tf.data.schema.sample.MAX_ROWS", sampled)
        with pytest.raises(UserError, match="source.csv: the number column 'price' holds 'oops'"):
            prepared(source="source.csv")


def test_a_column_cannot_change_kind_between_files():
    source = clicks(3000, 0).assign(age=np.tile(["young", "old"], 1500))
    with pytest.raises(UserError, match="'age' holds 'young'"):
        prepared(source=source)
    data, _ = prepared(["Columns.kinds={'AGE': 'category'}"], source=source)
    assert data.encoder.columns[0].kind == "category"
