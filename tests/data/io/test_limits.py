"""Input past a limit is refused in a process that has little memory to spare."""

import gzip
import json
import struct
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xopen

from mgtl_tf.data.io import tfrecord
from tests.helpers import python, write_tfrecord

MB = 1 << 20
READ_EACH = """
import json, resource, sys
from mgtl_tf import UserError, runtime
runtime.tune_process()
from tests.helpers import infer
open("small.csv", "w").write("a,b\\nx|y,2024-01-01\\n")
infer("small.csv")
data = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (data + (600 << 20),) * 2)
messages = {}
for name in sys.argv[1:]:
    try:
        messages[name] = f"read {len(infer(name))} columns"
    except UserError as error:
        messages[name] = str(error)
print(json.dumps(messages))
"""


def write_long(stream, start, megabytes=800):
    stream.write(start)
    for _ in range(megabytes):
        stream.write(b"x" * MB)


def write_frames(stem, table):
    """In each format that can hold the table."""
    frame = table.to_pandas().map(lambda cell: cell.tolist() if hasattr(cell, "tolist") else cell)
    pq.write_table(table, f"{stem}.parquet")
    pyarrow.feather.write_feather(table, f"{stem}.feather")
    frame.to_json(f"{stem}.jsonl.gz", orient="records", lines=True)
    frame.to_csv(f"{stem}.csv.zip", index=False)
    write_tfrecord(frame, f"{stem}.tfrecord", "ZLIB")
    return frame


@pytest.mark.slow
def test_limits_hold_for_each_format_and_compression():
    for suffix in ("gz", "zst", "xz", "bz2"):
        with xopen.xopen(f"row.csv.{suffix}", "wb", compresslevel=1, threads=0) as stream:
            write_long(stream, b"a,b\n1,", 800 if suffix in ("gz", "zst") else 100)
    length = struct.pack("<Q", 800 * MB)
    for name, start in {
        "row.quoted.csv.gz": b'a,b\n1,"\n',
        "row.jsonl.gz": b'{"a": "',
        "row.json.gz": b'[\n{"a": "',
        "row.tfrecord.gz": length + struct.pack("<I", tfrecord._checksum(length)),
        "bomb.parquet.gz": b"PAR1",
    }.items():
        with gzip.open(name, "wb", compresslevel=6) as stream:
            write_long(stream, start)
    for name, member in (("row.zip", "a.csv"), ("bomb.xlsx", "xl/sharedStrings.xml")):
        with (
            zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(member, "w") as stream,
        ):
            write_long(stream, b"a,b\n1,")
    huge = pa.table({"a": ["x" * 800 * MB]})
    pyarrow.feather.write_feather(huge, "bomb.feather", compression="zstd")
    pq.write_table(huge, "row.parquet", compression="zstd", write_statistics=False)
    del huge
    write_frames("columns", pa.table({f"c{n}": [1] for n in range(2001)})).to_excel("columns.xlsx")
    write_frames("cell", pa.table({"a": ["x" * 1_000_001], "b": [1]}))
    write_frames("list", pa.table({"a": [list(range(10_001))], "b": [1]}))
    Path("columns.sparse.jsonl").write_text("".join(f'{{"k{n}": 1}}\n' for n in range(200_000)))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save("columns.corner.xlsx")

    names = [path.name for path in Path().iterdir()]
    finished = python("-c", READ_EACH, *names)
    assert finished.returncode == 0, finished.stderr
    causes = {
        "row": "4 MB",
        "bomb": "unpacks",
        "columns": "2,000",
        "cell": "1 MB",
        "list": "10,000",
    }
    messages = json.loads(finished.stdout)
    assert len(messages) == 31
    assert {n: text for n, text in messages.items() if causes[n.split(".")[0]] not in text} == {}
