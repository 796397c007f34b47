"""Files, globs and folders as a table."""

import copy
import glob
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import duckdb
import gin
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from mgtl_tf.data.io.delimited import Csv
from mgtl_tf.data.io.tables import CHUNK_ROWS, UNTYPED, Chunk, Table, key, quoted, sql
from mgtl_tf.data.io.tfrecord import read_tfrecord
from mgtl_tf.errors import UserError

UNEVEN_SHARES = 1.1  # the most by which one worker's bytes may exceed another's
FORMATS = {
    "parquet": (".parquet", ".pq"),
    "delimited": (".csv", ".tsv", ".txt", ".tab"),
    "json": (".jsonl", ".ndjson", ".json"),
    "tfrecord": (".tfrecord", ".tfrecords"),
}


def format_of(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix.partition("-")[0]
    return next((name for name, suffixes in FORMATS.items() if suffix in suffixes), None)


def find(pattern: str) -> list[Path]:
    """The data files that a file name, a glob or a folder stands for, in name order."""
    path = Path(pattern).expanduser()
    matches = [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))
    found: list[Path] = []
    for match in matches:
        if match.is_dir():
            # Spark and Hadoop keep their bookkeeping under names that start with . or _
            found += [
                file
                for file in sorted(match.rglob("*"))
                if file.is_file()
                and format_of(file)
                and not any(part[0] in "._" for part in file.relative_to(match).parts)
            ]
        else:
            found.append(match)
    if not found:
        raise UserError(f"No data file at {pattern}.")
    return list(dict.fromkeys(found))


@gin.configurable
class Files(Table):
    """Parquet, CSV/TSV, JSON Lines or TFRecord. `format` overrides the file extension."""

    def __init__(
        self,
        path: str,
        format: Literal["parquet", "delimited", "json", "tfrecord"] | None = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self.rename = {key(old): new for old, new in (rename or {}).items()}
        self.name, self.paths, self.format, self.csv = path, find(path), format, Csv()

    def chunks(self) -> Iterator[Chunk]:
        for path in self.paths:
            try:
                for batch in self._read(path):
                    names = [self.rename.get(key(name), name) for name in batch.column_names]
                    yield Chunk(str(path), pa.table(batch).rename_columns(names))
            except (pa.ArrowException, duckdb.Error, OSError, tf.errors.OpError) as error:
                cause = str(error).strip().splitlines()[0][:300]
                raise UserError(f"Cannot read {path}, which may be damaged: {cause}") from None

    def _read(self, path: Path) -> Iterator[pa.RecordBatch | pa.Table]:
        if path.stat().st_size == 0:
            raise UserError(f"{path} is empty.")
        match self.format or format_of(path):
            case "parquet":
                return _read_parquet(path)
            case "delimited":
                return self.csv.read(path)
            case "json":
                return _read_json(path)
            case "tfrecord":
                return read_tfrecord(path)
        raise UserError(
            f"Cannot tell the format of {path} from its name. Use .parquet, .csv, .tsv, .jsonl or "
            f".tfrecord, or bind Files.format to one of {', '.join(FORMATS)}."
        )

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in self.paths:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def share(self, index: int, count: int) -> Table:
        """Whole files if they can be dealt evenly, and then nobody opens another's. A step takes
        as many rows from each share, so the rows of a small one would count for too much."""
        sizes, loads, own = {path: path.stat().st_size for path in self.paths}, [0] * count, set()
        for path in sorted(self.paths, key=lambda path: -sizes[path]):
            lightest = loads.index(min(loads))
            loads[lightest] += sizes[path]
            own |= {path} if lightest == index else set()
        if not 0 < max(loads) <= UNEVEN_SHARES * min(loads):
            return super().share(index, count)
        dealt = copy.copy(self)
        dealt.paths = [path for path in self.paths if path in own]
        return dealt


def _read_parquet(path: Path) -> Iterator[pa.RecordBatch | pa.Table]:
    source = pa.BufferReader(pa.input_stream(path).read()) if path.suffix == ".gz" else path
    with pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20) as file:
        # pandas stores a filtered frame's row numbers as a column.
        names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
        if file.metadata.num_rows == 0:
            yield file.read(names)
        yield from file.iter_batches(CHUNK_ROWS, columns=names)


def _read_json(path: Path) -> Iterator[pa.Table]:
    # Types come from every line, so that a late key or type is no surprise.
    rows = sql().read_json(glob.escape(str(path)), sample_size=-1)
    columns = []
    for name, dtype in zip(rows.columns, map(str, rows.types), strict=True):
        column = quoted(name)
        # DuckDB leaves a key that holds both 42 and "42" as JSON.
        unwrap = {"JSON": f"{column} ->> '$'", "JSON[]": f"to_json({column}) ->> '$[*]'"}
        unwrap["HUGEINT"] = f"{column}::VARCHAR"
        columns.append(f"({unwrap.get(dtype, column)}) AS {column}")
    for batch in rows.project(", ".join(columns)).to_arrow_reader(CHUNK_ROWS):
        # People quote numbers in JSON, so a string's contents decide its kind, as in CSV.
        yield pa.table(batch).cast(pa.schema([f.with_metadata(UNTYPED) for f in batch.schema]))
