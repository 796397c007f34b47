"""Our own parsers of numbers, dates and lists, and what decides between two readings."""

import json
import os
import unicodedata
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mgtl_tf import UserError
from mgtl_tf.data.io import tables
from mgtl_tf.data.schema.column import Column
from mgtl_tf.resolve import resolve
from tests.helpers import infer, read, typed

NUMBER, TIME, LIST = Column("x", "number"), Column("x", "timestamp"), Column("x", "list")
SEEDED = settings(
    derandomize=True,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def seconds(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,186.25", "$1,186", "-$5", "($2.50)"], [1186.25, 1186, -5, -2.5]),
        (["1.200,00", "1.200", "1200", "1,5"], [1200, 1200, 1200, 1.5]),
        (["1\u00a0234,5 €", "7-", "\u22123"], [1234.5, -7, -3]),
        (["1'234.5", "12 %", "１２", "1,00,000"], [1234.5, 12, 12, 100_000]),
        (["1.125", "2.500"], [1.125, 2.5]),
        (["1,250", "1,000,000"], [1250, 10**6]),
        (["n/a", "#DIV/0!", " 1E3 ", "TRUE", "-inf"], [None, None, 1000, 1, -np.inf]),
        (["980", *(f"1.{n}00" for n in range(10)), *(f"2.{n}0" for n in range(10, 40))], None),
    ],
)
def test_numbers(cells, numbers):
    assert read(typed(x=cells, y=1), NUMBER) == (
        numbers or [int(c.replace(".", "")) for c in cells]
    )


@pytest.mark.parametrize(
    "cell",
    [
        "2024/3/30 18:05",
        "2024-03-30T23:35:00+05:30",
        "2024-03-30 13:05:00.25 -0500",
        "30/03/2024 18:05",
        "3/30/24 6:05 PM",
        "30.03.24 18:05",
        "Sat, 30 Mar 2024 18:05:00 GMT",
        "March 30th, 2024 at 6:05pm",
        "Sat Mar 30 18:05:00 +0000 2024",
        "30/Mar/2024:18:05:00 +0000",
        "2024年3月30日 18:05",
        "20240330T180500Z",
        "202403301805",
        "1711821900",
        "1711821900000",
        "45381.753472222",
    ],
)
def test_dates(cell):
    assert read(typed(x=[cell, "NA"], y=1), TIME) == [seconds(2024, 3, 30, 18, 5), 0]


@pytest.mark.parametrize(
    ("column", "cells", "message", "binding", "first"),
    [
        (NUMBER, ["1,250", "7"], "Csv.decimal_comma", ("Csv.decimal_comma", True), 1.25),
        (NUMBER, ["1.250", "7"], "Csv.decimal_comma", ("Csv.decimal_comma", False), 1.25),
        (NUMBER, ["1.250", "1,5", "2.5"], "disagree", ("Csv.decimal_comma", True), 1250),
        (TIME, ["01/02/2024", "03/04/2024"], "Columns.time_formats", None, None),
        (TIME, ["01/02/2024", "13/04/2024", "04/13/2024"], "disagree", None, None),
        (TIME, ["2024-02-30"], "holds '2024-02-30'", None, None),
        (NUMBER, ["$5", "€5"], "one currency", None, None),
    ],
)
def test_what_is_ambiguous_names_the_setting(column, cells, message, binding, first):
    with pytest.raises(UserError, match=message):
        read(typed(x=cells, y=1), column)
    if binding:
        reading = resolve(["gin/rec.gin"], ["{}={!r}".format(*binding)]).readings["target"]
        assert read(typed(x=cells, y=1), column, reading=reading)[0] == first


def test_one_cell_settles_all_of_a_files_chunks(monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 3)
    assert read(typed(x=["01/02/2024"] * 9 + ["01/13/2024"], y=1), TIME)[0] == seconds(2024, 1, 2)
    assert read(typed(x=["1.200"] * 9 + ["1,5"], y=1), NUMBER)[0] == 1200
    assert read(typed(x=["1.200"] * 9, y="1,5"), NUMBER, Column("y", "number"))[0] == 1200
    with pytest.raises(UserError, match="disagree"):
        read(typed(x=["01/02/2024", "13/01/2024"] * 3 + ["01/02/2024", "01/13/2024"], y=1), TIME)


def test_the_reading_of_training_holds_for_a_file_that_shows_none():
    target, source = typed(day=["01-02-2024"], n=["1,200"]), typed(day=["01-28-2024"], n=["1,5"])
    columns = infer(target, source)
    assert read(target, columns["day"]) == [seconds(2024, 1, 2)]
    assert read(target, columns["n"]) == [np.float32(1.2)]
    assert read(typed(day=["01/02/2024", "30/03/2024"], n=1), columns["day"])[0] == seconds(
        2024, 2, 1
    )


@SEEDED
@given(
    st.datetimes(datetime(1940, 1, 2), datetime(2039, 12, 30)),
    st.sampled_from(
        ["%d/%m/%y %H.%M.%S", "%Y%m%d%H%M%S", "%A %B %d %Y, %I:%M:%S %p", "%S|%M|%H %Y %d %b"]
    ),
)
def test_a_time_format_reads_what_strftime_writes(time, form):
    rows = pa.table({"x": [time.strftime(form)]})
    assert read(rows, Column("x", "timestamp", time_format=form)) == [
        seconds(*time.timetuple()[:6]) or 1
    ]


def test_each_list_is_read_by_itself():
    cells = [
        "['a', 'b c']",
        "a|b",
        '["caf\\u00e9", "x,y"]',
        "[1 2]",
        "{a,b}",
        "[new york, rome]",
        "NA",
        "[]",
    ]
    lists = [
        ["a", "b c"],
        ["a", "b"],
        ["cafe\u0301", "x,y"],
        ["1", "2"],
        ["a", "b"],
        ["new york", "rome"],
        [],
        [],
    ]
    assert read(typed(x=cells, y=1), LIST) == lists
    assert [read(typed(x=[cell], y=1), LIST)[0] for cell in cells] == lists


@SEEDED
@given(
    st.lists(st.text("ab é😀,'\"\\[]\n", min_size=1), max_size=4),
    st.sampled_from([json.dumps, repr]),
)
def test_a_printed_list_reads_as_the_list(items, printed):
    as_list = pa.table({"x": pa.array([items], pa.list_(pa.string()))})
    assert read(pa.table({"x": [printed(items)]}), LIST) == read(as_list, LIST)


@SEEDED
@given(st.text(st.characters(categories=["L", "N", "Mn"]), min_size=1, max_size=3))
def test_unicode_forms_of_a_value_are_one_category(value):
    value = "".join(one for one in value if not unicodedata.combining(one))
    forms = [unicodedata.normalize(form, value) for form in ("NFC", "NFD", "NFKC")]
    assert len(set(read(pd.DataFrame({"x": forms}), Column("x", "category")))) == 1


PIECES = [
    *"0123456789.,-+/: $€%()[]{}|'\"\\eETZ\n\0\x1e\x1f٣",
    "2024",
    "12",
    "Jan",
    "pm",
    "\\u",
    "inf",
    "1e400",
]


@SEEDED
@given(
    st.lists(
        st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | st.text(),
        min_size=1,
        max_size=4,
    )
)
def test_no_cell_ends_in_a_traceback(cells):
    rows = pa.table({"x": cells})
    for kind in (None, "number", "timestamp", "list", "vector", "text"):
        try:
            values = read(rows, infer(rows, kinds={"x": kind} if kind else {})["x"])
        except UserError as error:
            assert "'x'" in str(error)
        else:
            assert len(values) == len(cells)
