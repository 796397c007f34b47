"""Files, globs and folders as a table."""

import copy
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal, get_args

import pyarrow as pa

from mgtl_tf.data.io.bundles import AND_MORE, MANY_FILES
from mgtl_tf.data.io.columnar import read_feather, read_parquet
from mgtl_tf.data.io.delimited import Csv
from mgtl_tf.data.io.excel import read_excel
from mgtl_tf.data.io.folders import find
from mgtl_tf.data.io.jsonl import JsonReader
from mgtl_tf.data.io.streams import DataFile
from mgtl_tf.data.io.tables import CHUNK_BYTES, CHUNK_ROWS, UNTYPED, Chunk, Table, key
from mgtl_tf.data.io.tfrecord import TfRecordReader, is_tfrecord
from mgtl_tf.errors import UserError
from mgtl_tf.paths import forget_listings, is_url

Format = Literal["parquet", "feather", "delimited", "json", "excel", "tfrecord"]
Part = tuple[DataFile, pa.Table]
SUFFIXES = {
    "parquet": "parquet|pq|parq",
    "feather": "feather|arrows?|ipc",
    "delimited": "[ctp]sv|txt|tab",
    "json": "jsonl?|ndjson",
    "excel": "xls[xm]",
    "tfrecord": "tfrec(ords?)?",
    None: "xlsb?|ods|numbers|orc|avro|tar|tgz|7z|rar|lz4|snappy|zip|pkl|pickle|np[yz]|h5|hdf5?"
    "|db|sqlite3?|duckdb|xml|dta|sav|sas7bdat|rds|rdata|arff",
}
SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "feather", b"PK\x03\x04": "excel"}
UNEVEN_SHARES = 1.1  # the most by which one worker's bytes may exceed another's
PLAIN = {".csv": "delimited", ".jsonl": "json", ".parquet": "parquet"}


class Files(Table):
    """A file, a glob or a folder as a table.

    Args:
        path: where the files are.
        format: overrides what a file's name and first bytes say.
        rename: new names for columns, by their old ones.
        sheet: which of a workbook's sheets to read.
        csv: how delimited files are written.
    """

    def __init__(
        self,
        path: str,
        format: Format | None = None,
        rename: Mapping[str, str] | None = None,
        sheet: str | None = None,
        csv: Csv = Csv(),
    ) -> None:
        self.rename = {key(old): new for old, new in (rename or {}).items()}
        self.name, self.format, self.sheet, self.csv = path, format, sheet, csv
        self.decimal_comma = csv.decimal_comma
        self.files = self._all_files = find(path)
        self._stamps = {file.path: _stamp(file) for file in self.files}

    def chunks(self) -> Iterator[Chunk]:
        # Spark writes a part for every task, even one that had no rows.
        if not (files := [file for file in self.files if str(file) in self._formats]):
            raise UserError(f"{self.name} is empty.")
        runs = itertools.groupby(files, lambda file: self._formats[str(file)])
        parts = itertools.chain.from_iterable(self._read(kind, list(run)) for kind, run in runs)
        named = ((str(file), self._complete(file, table)) for file, table in parts)
        for origin, table in _merged(named) if len(files) > MANY_FILES else named:
            yield Chunk(origin, table)
        forget_listings(files[0].path)
        if changed := [file for file in self.files if _stamp(file) != self._stamps[file.path]]:
            raise UserError(f"{changed[0]} changed while it was being read. Run the command again.")

    def _read(self, kind: str, files: Sequence[DataFile]) -> Iterable[Part]:
        match kind:
            case "delimited":
                return self.csv.read(files)
            case "json":
                return self._json.read(files)
            case "tfrecord":
                return self._tfrecord.read(files)
        read = {"parquet": read_parquet, "feather": read_feather}.get(kind)
        read = read or partial(read_excel, sheet=self.sheet)
        return ((file, table) for file in files for table in read(file))

    def _complete(self, file: DataFile, table: pa.Table) -> pa.Table:
        """With its partition's columns, and renamed."""
        held = set(map(key, table.column_names))
        for name, value in file.partition.items():
            if key(name) not in held:
                field = pa.field(name, pa.null() if value is None else pa.string(), True, UNTYPED)
                table = table.append_column(field, pa.repeat(value, len(table)))
        if not self.rename:
            return table
        return table.rename_columns([self.rename.get(key(n), n) for n in table.column_names])

    @cached_property
    def _formats(self) -> dict[str, str]:
        """Of the files that are not empty."""
        formats = {}
        for file in self._all_files:
            size = self._stamps[file.path][0]
            if len(self._all_files) > MANY_FILES and size > 64 and file.path.suffix in PLAIN:
                formats[str(file)] = self.format or PLAIN[file.path.suffix]  # spares opening it
            elif size:
                with file.open() as stream:
                    head = stream.read(256)
                if head.strip():
                    formats[str(file)] = self.format or _format(file, head)
        return formats

    def _having(self, kind: str) -> list[DataFile]:
        return [file for file in self._all_files if self._formats.get(str(file)) == kind]

    @cached_property
    def _json(self) -> JsonReader:
        return JsonReader(self._having("json"), self.csv.encoding)

    @cached_property
    def _tfrecord(self) -> TfRecordReader:
        return TfRecordReader(self._having("tfrecord"))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in dict.fromkeys(file.path for file in self.files):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        if any(partitions := [file.partition for file in self.files]):
            meaning = hashlib.sha256(json.dumps(partitions).encode())
            return f"{digest.hexdigest()}:{meaning.hexdigest()}"
        return digest.hexdigest()

    def share(self, index: int, count: int) -> Table:
        """Whole files if they can be dealt evenly, and then nobody parses another's. A step takes
        as many rows from each share, so the rows of a small one would count for too much."""
        if count == 1:
            return self
        sizes = {file.path: self._stamps[file.path][0] for file in self.files}
        loads, own = [0] * count, set()
        for path in sorted(sizes, key=lambda path: -sizes[path]):
            lightest = loads.index(min(loads))
            loads[lightest] += sizes[path]
            own |= {path} if lightest == index else set()
        if not 0 < max(loads) <= UNEVEN_SHARES * min(loads):
            return super().share(index, count)
        dealt = copy.copy(self)
        dealt.files = [file for file in self.files if file.path in own]
        return dealt


def _stamp(file: DataFile) -> tuple[int, int | str]:
    """S3 can give an object one time in a listing and another when asked for it alone."""
    status: Any = file.path.stat()
    tag = status.as_info().get("ETag") if is_url(file.path) else None
    return status.st_size, tag or status.st_mtime_ns


def _format(file: DataFile, head: bytes) -> str:
    if is_tfrecord(head):
        return "tfrecord"
    name = re.sub(r"\.(gz|bz2|xz|zstd?)$", "", (file.member or file.path.name).lower())
    suffix = re.split(r"[-@]", name.rpartition(".")[2])[0] if "." in name else ""
    named = [kind for kind, suffixes in SUFFIXES.items() if re.fullmatch(suffixes, suffix)]
    if named == [None]:
        raise UserError(
            f"{file} is a .{suffix} file, which cannot be read. Save it as Parquet or CSV, or if "
            f"its name misleads, bind Files.format to one of {', '.join(get_args(Format))}."
        )
    signed = [kind for signature, kind in SIGNATURES.items() if head.startswith(signature)]
    by_text = "json" if re.match(rb"(\xef\xbb\xbf)?[\s\[]*\{", head) else "delimited"
    return str([*signed, *named, by_text][0])


def _merged(parts: Iterable[tuple[str, pa.Table]]) -> Iterator[tuple[str, pa.Table]]:
    """Joins small tables of one schema, since each chunk has a fixed cost further on."""
    held: list[tuple[str, pa.Table]] = []
    rows = size = 0

    def joined() -> tuple[str, pa.Table]:
        first, last = held[0][0], held[-1][0]
        origin = first if first == last else f"{first.removesuffix(AND_MORE)}{AND_MORE}"
        return origin, pa.concat_tables(table for _, table in held).combine_chunks()

    for origin, table in parts:
        rows, size = rows + len(table), size + table.get_total_buffer_size()
        if held and (rows > CHUNK_ROWS or size > CHUNK_BYTES or table.schema != held[0][1].schema):
            yield joined()
            held, rows, size = [], len(table), table.get_total_buffer_size()
        held.append((origin, table))
    if held:
        yield joined()
