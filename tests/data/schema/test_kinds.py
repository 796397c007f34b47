import numpy as np
import pandas as pd
import pytest

from mgtl_tf import UserError
from tests.helpers import WORDS, clicks, infer, prepared, read, typed, write_tfrecord

RNG = np.random.default_rng(0)
DAYS = pd.Series(
    pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(300 * 24, size=300), "h")
)
BIRTHS = pd.Series(
    pd.Timestamp("1945-01-01") + pd.to_timedelta(RNG.integers(55 * 365, size=300), "D")
)
VECTORS = RNG.normal(size=(300, 4)).round(3)


def some(*values):
    return RNG.choice(np.array(values, object), 300).tolist()


def epoch(times):
    return ((times - pd.Timestamp(0)) // pd.Timedelta("1s")).tolist()


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("diag_1", some("250.83", "V57", "E909", *map(str, range(200))), "category"),
        ("merchant_no", some(*range(900_000_000, 900_000_020)), "category"),
        ("account", some(*RNG.integers(10**8, 10**9, 20)), "category"),
        ("revenue", RNG.integers(10**6, 10**10, 300), "number"),
        ("app", some("4.11.10", "5.2.20", "4.1.12"), "category"),
        ("app_version", some("1.10", "1.1", "2.5"), "category"),
        ("ip", some("10.12.34.6", "10.11.35.8"), "category"),
        ("host", some("192.168.100.200", "192.168.101.201"), "category"),
        ("shelf", some("10-11-12", "01-02-03"), "category"),
        ("user:token", some(1, 2, 3), "category"),
        ("items:token_seq", some("1 2", "3"), "list"),
        ("size", some("0.5", "1", "many"), "category"),
        ("price", some("$1,186.29", "$5.00"), "number"),
        ("mass", [f"{n} kg" for n in range(300)], "number"),
        ("time_ms", RNG.integers(20_000, 50_000, 300), "number"),
        ("steps_per_day", RNG.integers(20_000, 50_000, 300), "number"),
        ("tags", some("['a', 'b']", "c", "[]"), "list"),
        ("title", some("The Good Place", "A Bad Day Out"), "category"),
        (
            "review",
            [" ".join(RNG.choice(WORDS, 5)).replace("w", "word") for _ in range(300)],
            "text",
        ),
        (
            "review",
            ["".join(RNG.choice(list("我喜欢这个东西不好"), 9)) for _ in range(300)],
            "text",
        ),
        ("emb", [" ".join(map(str, row)) for row in VECTORS], "vector"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kinds(name, cells, kind):
    assert infer(typed(**{name: cells, "label": 1}))[name].kind == kind


@pytest.mark.parametrize(
    ("name", "cells", "times"),
    [
        ("datetime", DAYS.dt.strftime("%Y%m%d%H"), DAYS),
        ("day", DAYS.dt.strftime("%Y%m%d"), DAYS.dt.floor("D")),
        ("day", DAYS.dt.strftime("%d.%m.%y"), DAYS.dt.floor("D")),
        ("day", DAYS.dt.strftime("%y-%m-%d"), DAYS.dt.floor("D")),
        ("seen", DAYS.dt.strftime("%m-%d-%Y"), DAYS.dt.floor("D")),
        ("date", (DAYS - pd.Timestamp("1899-12-30")).dt.days, DAYS.dt.floor("D")),
        ("birth_date", np.array(epoch(BIRTHS)) * 1000, BIRTHS),
        ("born", BIRTHS.dt.strftime("%d/%m/%y"), BIRTHS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_dates_are_read_as_meant(name, cells, times):
    path = typed(**{name: cells, "label": 1})
    assert read(path, infer(path)[name]) == epoch(times)


def test_a_vector_is_the_same_in_any_format():
    frame = pd.DataFrame({"emb": [*VECTORS[1:].tolist(), []], "label": 1})
    frame.to_parquet("a.parquet")
    frame.to_json("a.jsonl", orient="records", lines=True)
    write_tfrecord(frame, "a.tfrecord")
    printed = typed(emb=[*map(str, VECTORS[1:]), ""], label=1)
    for given in (frame, "a.parquet", "a.jsonl", "a.tfrecord", typed(**frame), printed):
        found = read(given, infer(given)["emb"])
        np.testing.assert_allclose(found, [*VECTORS[1:], [np.nan] * 4], rtol=1e-6)
    with pytest.raises(UserError, match="a cell of 2 numbers, where others have 4"):
        read(typed(emb=["[0.5, 1]"], label=1), infer(frame)["emb"])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["NA", "BW", "ZA"], ["na", "bw", "za"]),
        (["NA", "", "Namibia"], ["na", "", "namibia"]),
        (["None", "Mild", "Severe"], ["none", "mild", "severe"]),
        (["NA", "red", "blue"], ["", "red", "blue"]),
        (["NA", "", "u17"], ["", "", "u17"]),
    ],
)
def test_a_word_among_words_is_a_value(cells, values):
    path = typed(x=cells, label=1)
    assert read(path, infer(path)["x"]) == values


def test_true_is_one_value_however_each_file_writes_it():
    files = [typed(x=pair, label=1) for pair in (["yes", "no"], [1, 0], [True, False])]
    column = infer(*files)["x"]
    assert [read(file, column) for file in files] == [["true", "false"]] * 3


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
    assert data.preprocessor.columns[0].kind == "category"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,label\n", "no rows"),
        ("x,lable\n1,0\n", "Did you mean 'lable'"),
        ("x,label\n1,maybe\n", "'maybe'"),
        ('x,label\n"{""a"": 1}",1\n', "Flatten it"),
        ("x,label\n[0.5],1\n[1.5 2.5],0\n", "lengths differ"),
    ],
)
def test_an_unusable_target_is_refused_with_its_cause(content, message, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        prepared(target="a.csv")
