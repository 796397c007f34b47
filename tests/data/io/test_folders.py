import bz2
import json
from pathlib import Path

import deltalake
import pandas as pd
import pytest

from mgtl_tf import UserError
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.sql import Filtered
from tests.helpers import cells_of, clicks, flat, infer, shop_rows, write_tfrecord


def put(path, content=b"n,m\n1,2\n"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


@pytest.mark.parametrize("pattern", ["log", "log/*", "log/*/*.parquet", "log/**"])
def test_partitions_are_columns(pattern):
    rows = pd.DataFrame({"city": ["São Paulo", "a/b", None], "n": [1, 2, 3]})
    rows.to_parquet("log", partition_cols=["city"])
    put("log/_SUCCESS", b"")
    assert sorted((row["n"], row["city"]) for row in cells_of(pattern)) == [
        (1, "São Paulo"),
        (2, "a/b"),
        (3, None),
    ]


def test_another_partition_is_other_data():
    put("a/day=1/part.csv")
    put("b/day=2/part.csv")
    assert Files("a").fingerprint() != Files("b").fingerprint()


@pytest.mark.parametrize("pattern", ["log", "log/*"])
def test_every_data_file_is_read_and_no_marker(pattern):
    for name in (
        "000001_0",
        "a.csv",
        "deep/b.dat",
        "_SUCCESS",
        ".a.csv.crc",
        "README.md",
        "_temporary/c.csv",
    ):
        put(f"log/{name}")
    put("log/c.csv.bz2", bz2.compress(b"n,m\n1,2\n"))
    put("log/part-00007.csv", b"")
    assert len(cells_of(pattern)) == 4
    put("log/d.avro")
    with pytest.raises(UserError, match="d.avro"):
        cells_of(pattern)


def test_a_format_that_is_bound_holds_for_shards_with_no_extension():
    Path("log").mkdir()
    write_tfrecord(clicks(5, 0), "log/part-00000")
    write_tfrecord(clicks(5, 0).drop(columns="age"), "log/part-00001")
    (chunk,) = Files("log", format="tfrecord").chunks()
    assert (len(chunk), chunk.column("age").null_count) == (10, 0)


@pytest.mark.parametrize("pattern", ["log", "log/**/*.parquet"])
def test_a_delta_table_gives_its_current_rows(pattern):
    deltalake.write_deltalake(
        "log", pd.DataFrame({"n": [1, 2], "city": "a b"}), partition_by="city"
    )
    deltalake.DeltaTable("log").delete("n = 1")
    later = pd.DataFrame({"n": [3], "city": "c", "new": "x"})
    deltalake.write_deltalake("log", later, mode="append", schema_mode="merge")
    rows = sorted((row["n"], row["city"], row["new"]) for row in cells_of(pattern))
    assert rows == [(2, "a b", None), (3, "c", "x")]


def test_a_streaming_sink_gives_its_committed_files():
    put("log/part-0.csv")
    put("log/part-failed.csv")
    put(
        "log/_spark_metadata/0",
        b"v1\n" + json.dumps({"path": "file:///old/log/part-0.csv"}).encode(),
    )
    assert len(cells_of("log")) == 1


@pytest.mark.parametrize(
    ("log", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a", "Hudi")]
)
def test_a_table_whose_log_cannot_be_read_is_refused(log, kind):
    put("table/data/a.csv")
    put(f"table/{log}")
    for pattern in ("table", "table/data"):
        with pytest.raises(UserError, match=kind):
            cells_of(pattern)


def test_small_files_share_chunks_and_keep_their_order():
    for n in range(200):
        put(f"log/{n:03}.csv", b"n,m\n%d,2\n" % n)
    (chunk,) = Files("log").chunks()
    assert chunk.column("n").to_pylist() == list(map(str, range(200)))


def test_among_small_files_an_odd_one_is_read_and_a_bad_one_is_named():
    for n in range(50):
        put(f"log/{n:02}.csv", b"name,m\nx,2")
        put(f"json/{n:02}.jsonl", b'{"n": %d}' % n)
    put("log/10.csv", b"m;name\n2;x\n")
    put("log/20.csv", b"name,m\nx,2\nx,2\nTotal,4\n")
    assert cells_of("log") == [{"name": "x", "m": "2"}] * 51
    assert cells_of("json") == [{"n": n} for n in range(50)]
    put("log/30.csv", b"name,m\nx,2\nx,2,3\n")
    with pytest.raises(UserError, match="30.csv, line 3"):
        cells_of("log")


def test_a_file_that_changes_while_it_is_read_is_an_error():
    put("a.csv", b"n,m\n1,2\n3,4\n")
    files = Files("a.csv")
    put("a.csv")
    with pytest.raises(UserError, match="a.csv changed"):
        list(files.chunks())


@pytest.mark.parametrize(
    ("name", "condition"),
    [
        ("a.csv", "shop_id::INT > 3"),
        ("a.tfrecord", "shop_id > 3"),
        ("a.tfrecord", "shop_id[1] > 3"),
    ],
)
def test_a_filter_changes_no_kind(name, condition):
    rows = shop_rows(200, 0)
    flat(rows).to_csv("a.csv", index=False)
    write_tfrecord(rows, "a.tfrecord")
    filtered = Filtered(Files(name), condition)
    assert sum(map(len, filtered.chunks())) == (rows.shop_id > 3).sum()
    assert infer(filtered) == infer(name)
