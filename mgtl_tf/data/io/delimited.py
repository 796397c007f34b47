"""CSV and TSV. Arrow parses; every cell stays text until the schema says what it is."""

import csv
import functools
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import gin
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pydantic import Field

from mgtl_tf.bounds import Whole
from mgtl_tf.data.io.tables import CHUNK_ROWS, UNTYPED, key
from mgtl_tf.errors import UserError

BLOCK_BYTES = 4 << 20
DECIMAL_COMMA = r"^\s*[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+\s*$"


@gin.configurable
@dataclass(frozen=True)
class Csv:
    """How delimited files are written. Scope a binding for one input: `source/Csv.quote`."""

    # By default a tab if the first line has one, or else its commonest of , ; and |.
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    quote: Annotated[str, Field(max_length=1)] = '"'
    skip_rows: Whole = 0
    column_names: Sequence[str] | None = None  # for a file with no header
    short_rows: bool = False  # whether rows may omit their last cells; if not, that is damage
    decimal_comma: bool = False
    encoding: str = "utf-8"

    def read(self, path: Path) -> Iterator[pa.Table]:
        try:
            yield from self._read(path)
        except pd.errors.ParserError as error:
            raise UserError(f"Cannot read {path}: {error}") from None
        except (UnicodeError, LookupError, pa.ArrowInvalid) as error:
            if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
                raise
            raise UserError(
                f"{path} is not {self.encoding} text. Save it as UTF-8, or name its encoding: "
                "--gin_param=\"Csv.encoding='cp1252'\" (or 'utf-16', …)."
            ) from None

    def _read(self, path: Path) -> Iterator[pa.Table]:
        blank, first = self._first_line(path)
        delimiter = self.delimiter or ("\t" if "\t" in first else max(",;|", key=first.count))
        parse = pyarrow.csv.ParseOptions(
            delimiter=delimiter, quote_char=self.quote or False, newlines_in_values=True
        )
        header = io.BytesIO(f"{first}\n".encode())
        names = self.column_names or pyarrow.csv.read_csv(header, parse_options=parse).column_names
        unnamed = sum(not name.strip() for name in names)
        if len(names) > 2 and unnamed >= len(names) - 1:
            raise UserError(f"{path} starts with a title, {names[0][:60]!r}. {self._skip_hint()}")
        ragged: list[pyarrow.csv.InvalidRow] = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f" \t\x1a{delimiter}"):
                return "skip"
            ragged.append(row)
            return "error"

        parse.invalid_row_handler = on_ragged
        places = [str(place) for place in range(len(names))]
        options = pyarrow.csv.ReadOptions(
            column_names=places,
            skip_rows=self.skip_rows + blank + (not self.column_names),
            encoding=self.encoding,
            block_size=BLOCK_BYTES,
            use_threads=False,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string()))
        # A column with no name is a pandas index or the trace of a trailing delimiter.
        named = [place for place, name in enumerate(names) if name.strip()]
        schema = pa.schema([pa.field(names[i], pa.string(), metadata=UNTYPED) for i in named])
        try:
            if self.short_rows:
                batches = self._padded(path, options, delimiter)
            else:
                batches = pyarrow.csv.open_csv(path, options, parse, as_text)
            for batch in batches:
                cells = self._clean(path, [batch.column(i) for i in named], delimiter)
                table = pa.table(cells, schema=schema)
                yield table.filter(_holds_data(table))
        except pa.ArrowInvalid as error:
            if ragged:
                raise UserError(self._describe(path, ragged[0], first)) from None
            if "straddl" in str(error):
                raise UserError(f"{path} has a row of over 4 MB, or an unclosed quote.") from None
            if "Empty CSV" not in str(error):
                raise
        yield schema.empty_table()  # a header alone still names the columns

    def _padded(
        self, path: Path, options: pyarrow.csv.ReadOptions, delimiter: str
    ) -> Iterator[pa.RecordBatch]:
        """Arrow can only skip a short row. pandas is slower, but fills it."""
        schema = pa.schema(dict.fromkeys(options.column_names, pa.string()))
        frames = pd.read_csv(
            path,
            sep=delimiter,
            names=schema.names,
            skiprows=options.skip_rows,
            quotechar=self.quote or '"',
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            encoding=self.encoding,
            dtype=str,
            na_filter=False,
            chunksize=CHUNK_ROWS,
        )
        for frame in frames:
            yield pa.RecordBatch.from_pandas(frame, schema, preserve_index=False)

    def _first_line(self, path: Path) -> tuple[int, str]:
        """The first line with content after `skip_rows`, and how many blank ones precede it."""
        with io.TextIOWrapper(pa.input_stream(path), self.encoding) as text:
            lines = iter(lambda: text.readline(BLOCK_BYTES), "")
            for number, line in enumerate(lines, -self.skip_rows):
                line = line.lstrip("\ufeff").rstrip("\n")
                if "\0" in line:
                    raise UnicodeError
                if number >= 0 and line.strip(" \t,;"):
                    return number, line
        raise UserError(f"{path} is empty.")

    def _clean(self, path: Path, columns: list[pa.Array], delimiter: str) -> list[pa.Array]:
        if delimiter == "\t" and self.quote:
            for cells in columns:
                if pc.any(pc.match_substring_regex(cells, r"\t.*\n|\n.*\t")).as_py():
                    raise UserError(f"A stray quote joins rows in {path}. Bind Csv.quote=''.")
        if not self.decimal_comma:
            return columns
        return [
            pc.if_else(
                pc.match_substring_regex(cells, DECIMAL_COMMA),
                pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", "."),
                cells,
            )
            for cells in columns
        ]

    def _skip_hint(self) -> str:
        return "Skip the lines above the header with --gin_param=Csv.skip_rows=N."

    def _describe(self, path: Path, row: pyarrow.csv.InvalidRow, first: str) -> str:
        problem = (
            f"{path}, row {row.number}: {row.actual_columns} cells where the first line has "
            f"{row.expected_columns}: {row.text[:80]!r}."
        )
        if row.expected_columns <= 2 < row.actual_columns or row.expected_columns == 1:
            return f"{problem} Is {first[:60]!r} a title? {self._skip_hint()}"
        return (
            f"{problem} The file may be cut short, have a title (Csv.skip_rows), stray quotes "
            "(Csv.quote='') or another delimiter (Csv.delimiter)."
        )


def _holds_data(table: pa.Table) -> pa.Array:
    """False for rows of empty cells, and for the header repeated where files were joined."""
    trimmed = [pc.utf8_trim_whitespace(cells) for cells in table.columns]
    filled = functools.reduce(pc.or_, (pc.not_equal(cells, "") for cells in trimmed))
    unlike_header = (
        pc.not_equal(pc.utf8_lower(cells), key(name))
        for cells, name in zip(trimmed[:3], table.column_names, strict=False)
    )
    return pc.and_(filled, functools.reduce(pc.or_, unlike_header))
