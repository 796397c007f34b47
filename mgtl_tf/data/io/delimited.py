"""CSV and TSV. Every cell stays text until the schema says what it is."""

import codecs
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Annotated, Any

import clevercsv
import pyarrow as pa
import pyarrow.csv
from pydantic import Field

from mgtl_tf.bounds import NonNegativeInt
from mgtl_tf.data.io import quotes, sheets
from mgtl_tf.data.io.bundles import Bundle, bundled
from mgtl_tf.data.io.streams import DataFile, read_lines
from mgtl_tf.data.io.tables import MAX_ROW_BYTES, UNTYPED, check_width, in_chunks
from mgtl_tf.errors import UserError
from mgtl_tf.runtime import private_copy

# Parsed after each block. If it does not come back as a row, the block ends inside quotes.
END = "\x1d"
SPARSE_LINE = re.compile(r"[-+]?[\d.]+( qid:\d+)?(\s+\d+:(\d+:)?[-+.\de]+)+\s*")
LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\r|\n)")
NOTE = re.compile(r"# |```")
csv = private_copy("_csv")  # the limit is the module's, and the caller may rely on its own
csv.field_size_limit(4 * MAX_ROW_BYTES)


@dataclass(frozen=True)
class Csv:
    """How delimited files are written. What is None is worked out from each file. Scope a binding
    for one input: `source/Csv.quote`.

    Args:
        delimiter: the mark between cells.
        quote: the mark around a cell, or '' if quotes are part of the text.
        skip_rows: how many lines stand above the header.
        column_names: for a file with no header.
        short_rows: whether rows may omit their last cells. If not, such a row is damage.
        decimal_comma: whether 1,200 is 1.2, and 1.200 is 1200.
        encoding: of the text, such as 'cp1252'.
    """

    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    quote: Annotated[str, Field(max_length=1)] | None = None
    skip_rows: NonNegativeInt | None = None
    column_names: Sequence[str] | None = None
    short_rows: bool = False
    decimal_comma: bool | None = None
    encoding: str | None = None

    gin_name = "Csv"  # so `@Files()` is given these

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"Csv.encoding is {self.encoding!r}, which is no encoding.") from None

    def read(self, files: Sequence[DataFile]) -> Iterator[tuple[DataFile, pa.Table]]:
        is_plain = self.skip_rows is None and not self.column_names
        sources = bundled(files, with_header=True) if is_plain else files
        for is_bundle, run in itertools.groupby(sources, lambda file: isinstance(file, Bundle)):
            yield from (self._read_bundles if is_bundle else self._read_each)(run)

    def _read_bundles(self, bundles: Iterable[Any]) -> Iterator[tuple[DataFile, pa.Table]]:
        for bundle in bundles:
            try:
                tables = list(self._read_each([bundle]))
            except UserError:  # read again, to name the file and its line
                tables = list(self._read_each(bundle.parts))
            yield from tables

    def _read_each(self, files: Iterable[DataFile]) -> Iterator[tuple[DataFile, pa.Table]]:
        parser = None
        for file in files:
            with file.open_text(self.encoding) as stream:
                block = read_lines(file, stream)
                # The parts of one export start alike, and are spared a look at each.
                if not (parser and parser.top and block.startswith(parser.top)):
                    parser = self._parser(file, block)
                for table in parser.read(file, block, stream):
                    yield file, table

    def _parser(self, file: DataFile, block: bytes) -> _Parser:
        skipped = self.skip_rows or 0
        lines = [
            line[0] for line in itertools.islice(LINE.finditer(block), skipped + sheets.HEAD_ROWS)
        ]
        head = [line.decode() for line in lines[skipped:]]
        if not (written := [line for line in head if re.search(r"[^\s,;|\"']", line)]):
            raise UserError(f"{file} is empty.")
        if all(SPARSE_LINE.fullmatch(line) for line in written[:5]):
            raise UserError(
                f"{file} has libsvm or libffm lines, which cannot be read. Save the rows with a "
                "column for each feature, as CSV or Parquet."
            )
        if hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE):  # Excel's
            head[0] = "\n"
            if len(written) == 1:
                raise UserError(f"{file} is empty.")
        delimiter = self.delimiter or (hint[1] if hint else _delimiter(file, written))
        parser = _Parser(self, delimiter, self.column_names or (), b"", False)
        header_lines = 0
        if not self.column_names:
            parser, header_lines = parser.with_header(head)
        check_width(str(file), len(parser.names))
        return replace(parser, top=b"".join(lines[: skipped + header_lines]))


def _delimiter(file: DataFile, lines: Sequence[str]) -> str:
    check_width(str(file), min(line.count(max(",;\t", key=line.count)) + 1 for line in lines[:9]))
    sample = "".join(line[:4000].rstrip("\r\n") + "\n" for line in lines[:30]).replace("\0", "")
    # A mark that the top lines lack can only be part of the cells, as `|` is in a list.
    marks = [mark for mark in ",;\t|" if mark in "".join(lines[: 1 + len(lines) // 2])]
    marks += [" "] * (" " in lines[0].strip() and not any(mark in lines[0] for mark in marks))
    if len(marks) > 1 and (dialect := clevercsv.Sniffer().detect(sample, marks)):
        marks = [dialect.delimiter or ","]
    return max(marks or ",", key=lines[0].count)


@dataclass(frozen=True)
class _Parser:
    """Reads the files that start with `top`."""

    settings: Csv
    delimiter: str
    names: Sequence[str]
    top: bytes  # the header and all above it
    padded: bool  # whether spaces follow each delimiter

    @property
    def quote(self) -> str:
        return '"' if self.settings.quote is None else self.settings.quote

    def with_header(self, head: Sequence[str]) -> tuple[_Parser, int]:
        """With the header's names, and the number of lines up to its end."""
        reader = replace(self, padded=self.delimiter != " ")._rows("".join(head))
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        at = next(at for at, row in enumerate(rows) if any(map(str.strip, row)))
        at = sheets.find_header(rows) if self.settings.skip_rows is None else at
        padded = f"{self.delimiter} " in head[ends[at] - 1]
        names = rows[at]
        if self.delimiter == " " and padded:
            names = next(replace(self, padded=True)._rows(head[ends[at] - 1].strip()))
        elif (body := [row for row in rows[at + 1 :] if row]) and all(
            len(row) == len(names) + 1 for row in body
        ):
            if not any(row[-1] for row in body):
                names = [*names, ""]  # each row ends with a delimiter
            elif len({row[0] for row in body}) == len(body) > 1:
                names = ["", *names]  # R gives its row names no header
        end = ends[at + sheets.has_units(rows[at + 1 :])]
        return replace(self, names=sheets.column_names(names), padded=padded), end

    def read(self, file: DataFile, block: bytes, stream: IO[bytes]) -> Iterator[pa.Table]:
        block, line = block[len(self.top) :], 1 + self.top.count(b"\n")
        while True:
            block, table = self._whole_rows(file, block, stream, line)
            if self.settings.quote is None and len(table) < block.count(b"\n"):
                self._check_no_row_is_swallowed(file, block, table, line)
            line, block = line + block.count(b"\n"), read_lines(file, stream)
            yield from in_chunks(sheets.data_rows(table, is_last=not block))
            if not block:
                return

    def _check_no_row_is_swallowed(
        self, file: DataFile, block: bytes, table: pa.Table, line: int
    ) -> None:
        if (cell := quotes.swallowed_rows(table, self.delimiter)) is not None:
            line += block[: max(block.find(f'"{cell}'.encode()), 0)].count(b"\n")
            raise UserError(
                f"{file}, line {line}: a stray quote joins several rows into one cell. Remove it, "
                "or bind Csv.quote='' if quotes are part of the text, or Csv.quote='\"' if the "
                "cell is meant."
            )

    def _whole_rows(
        self, file: DataFile, block: bytes, stream: IO[bytes], line: int
    ) -> tuple[bytes, pa.Table]:
        """Reads on while the block ends inside a quoted cell."""
        limit, quote = len(block) + MAX_ROW_BYTES, self.quote.encode()
        while (table := self._parse(file, block, line)) is None:
            more = bytearray()
            while len(block) + len(more) < limit and (last := stream.readline(MAX_ROW_BYTES)):
                more += last
                if last.count(quote) % 2:
                    break
            if not more:
                reader = self._rows(block.decode(errors="replace"))
                line += [0, *(reader.line_num for _ in reader)][-2]
                raise UserError(
                    f"{file}, line {line}: a quote is never closed, or the row is over the limit "
                    "of 4 MB. Remove it, or bind Csv.quote='' if quotes are part of the text."
                )
            block += more if more.endswith(b"\n") else more + b"\n"
        return block, table

    def _parse(self, file: DataFile, block: bytes, line: int) -> pa.Table | None:
        """None if the block ends inside a quoted cell."""
        if self.quote == '"':
            block = quotes.standardised(block, self.delimiter)
        block += f"{END}{self.delimiter * (len(self.names) - 1)}\n".encode()
        try:
            table = None if self.padded else self._parse_quickly(block)
        except pa.ArrowInvalid:
            table = None
        if table is None:
            table = self._parse_leniently(file, block, line)
        return table[:-1] if len(table) and table.column(0)[-1].as_py() == END else None

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema([pa.field(name, pa.string(), metadata=UNTYPED) for name in self.names])

    def _parse_quickly(self, block: bytes) -> pa.Table:
        places = [str(place) for place in range(len(self.names))]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=places
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.quote or False,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "skip" if END in row.text else "error",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
        return pa.Table.from_arrays(table.columns, schema=self._schema)

    def _parse_leniently(self, file: DataFile, block: bytes, line: int) -> pa.Table:
        """Python's parser is slower than Arrow's, but skips spaces and fills short rows."""
        text, width = block.decode(), len(self.names)
        if self.delimiter == " " and self.padded:
            text = re.sub(r"(?m) +\r?$", "", text)
        reader, rows, first_line = self._rows(text), [], line
        for row in reader:
            is_note = len(row) == 1 < width and NOTE.match(row[0])
            if len(row) == width or row == [END]:
                rows.append(row + [""] * (width - len(row)))
            elif "".join(row).strip(" \t\x1a") and not is_note and END not in row[-1]:
                if len(row) > width or not self.settings.short_rows:
                    raise self._ragged(file, row, line)
                rows.append(row + [""] * (width - len(row)))
            line = first_line + reader.line_num
        return pa.table(list(zip(*rows, strict=True)) or [()] * width, schema=self._schema)

    def _rows(self, text: str) -> Any:
        return csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
        )

    def _ragged(self, file: DataFile, row: Sequence[str], line: int) -> UserError:
        return UserError(
            f"{file}, line {line}: {len(row)} cells where the header has {len(self.names)}: "
            f"{self.delimiter.join(row)[:80]!r}. The file may be cut short, or have stray quotes "
            "(Csv.quote=''), another delimiter (Csv.delimiter), a title (Csv.skip_rows) or rows "
            "that omit their last cells (Csv.short_rows=True)."
        )
