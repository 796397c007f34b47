"""JSON Lines, and JSON that is one array of rows. Strings and long numbers stay as written."""

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from mgtl_tf.data.io.bundles import bundled
from mgtl_tf.data.io.streams import BLOCK_BYTES, DataFile, read_lines
from mgtl_tf.data.io.tables import (
    CHUNK_BYTES,
    MAX_ROW_BYTES,
    UNTYPED,
    check_width,
    in_chunks,
    marked,
    row_too_long,
)
from mgtl_tf.errors import UserError

EXACT_FLOATS = 2**53  # whole numbers from here on would be rounded
TYPES = {
    pa.null(): set(),
    pa.bool_(): {"bool"},
    pa.int64(): {"integer", "long"},
    pa.float64(): {"integer", "float"},
}
BETWEEN_ROWS = re.compile(r"(?:[\s,\[\]\x1a]|(?://|#|```)[^\n]*\n)*+")


class _Number(str):
    """A JSON number, as its text."""


class _Integer(_Number):
    pass


DECODER = json.JSONDecoder(parse_int=_Integer, parse_float=_Number, parse_constant=_Number)


class JsonReader:
    """Types come from every row of every file, so a key that turns up late is no surprise.

    Arrow parses what fits the types. Python's parser finds them, and reads what does not fit.
    """

    def __init__(self, files: Sequence[DataFile], encoding: str | None) -> None:
        self.encoding, self.types = encoding, dict[str, pa.DataType]()
        forms: dict[str, set[str]] = defaultdict(set)
        for file, block in self._blocks(files):
            while block and not _is_exact(self._parse_quickly(block), forms):
                # A few rows mostly settle the types, and Arrow then takes the rest.
                end = block.find(b"\n", len(block) // 8) + 1
                end = end if len(block) > 1 << 16 else len(block)
                for row in _rows(file, block[:end]):
                    for name, value in row.items():
                        forms[name] |= _forms(value)
                    check_width(str(file), len(forms))
                self.types, block = {name: _type(seen) for name, seen in forms.items()}, block[end:]

    def read(self, files: Sequence[DataFile]) -> Iterator[tuple[DataFile, pa.Table]]:
        for file, block in self._blocks(files):
            if (table := self._parse_quickly(block)) is None:
                rows = list(_rows(file, block))
                try:
                    columns = {
                        name: pa.array([_as(dtype, row.get(name)) for row in rows], dtype)
                        for name, dtype in self.types.items()
                    }
                except UnicodeError as error:  # half of an emoji
                    raise file.damaged(error) from None
                table = pa.table(columns)
            # People quote numbers in JSON, so a string's contents decide its kind, as in CSV.
            yield from ((file, part) for part in in_chunks(marked(table, UNTYPED)))

    def _blocks(self, files: Sequence[DataFile]) -> Iterator[tuple[DataFile, bytes]]:
        for file in bundled(files, with_header=False):
            with file.open_text(self.encoding) as stream:
                if re.match(rb"\s*\{.*\}\s*\n\s*(\{|\Z)|\{[^\n]{4096}", stream.peek(8192)):
                    blocks = iter(lambda: read_lines(file, stream), b"")  # noqa: B023
                else:
                    blocks = _one_row_a_line(file, stream)
                for block in blocks:
                    yield from ((file, part) for part in self._bounded(block))

    def _bounded(self, block: bytes) -> Iterator[bytes]:
        """Short rows with sparse keys make far more cells than they have bytes."""
        if block.count(b"\n") * len(self.types) * 8 <= CHUNK_BYTES:
            yield block
            return
        middle = block.rfind(b"\n", 0, len(block) // 2) + 1 or block.find(b"\n") + 1
        yield from self._bounded(block[:middle])
        yield from self._bounded(block[middle:])

    def _parse_quickly(self, block: bytes) -> pa.Table | None:
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(pa.schema(self.types), unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except pa.ArrowException:
            return None
        return table


def _is_exact(table: pa.Table | None, forms: dict[str, set[str]]) -> bool:
    """Whether Arrow read the rows, and met no long number that `forms` has yet to hear of."""
    if table is None:
        return False
    for name, values in zip(table.column_names, table.columns, strict=True):
        values = pc.list_flatten(values) if pa.types.is_list(values.type) else values
        if values.type in (pa.int64(), pa.float64()) and not forms[name] & {"long", "[long"}:
            low, high = (end or 0 for end in pc.min_max(values).as_py().values())
            if max(-low, high) >= EXACT_FLOATS:
                return False
    return True


def _rows(file: DataFile, block: bytes) -> Iterator[dict[str, Any]]:
    for line in block.decode().split("\n"):
        if not BETWEEN_ROWS.fullmatch(line + "\n"):
            try:
                row = DECODER.decode(line.rstrip(", \r"))
            except (ValueError, RecursionError) as error:
                raise file.damaged(f"the line {line[:60]!r} is not JSON: {error}") from None
            if not isinstance(row, dict):
                raise UserError(f"{file} has the line {line[:60]!r}. Each row is a JSON object.")
            yield row


def _one_row_a_line(file: DataFile, stream: IO[bytes]) -> Iterator[bytes]:
    """An array of rows, or rows that are spread over lines, as JSON Lines."""
    decoder, text = codecs.getincrementaldecoder("utf-8")(), ""
    while True:
        block = stream.read(BLOCK_BYTES)
        text, place, lines = text + decoder.decode(block) + "\n" * (not block), 0, []
        while (place := BETWEEN_ROWS.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            try:
                end = DECODER.raw_decode(text, place)[1]
            except (ValueError, RecursionError) as error:
                if not block:
                    raise file.damaged(f"{text[place:][:60]!r} is not JSON: {error}") from None
                break
            lines.append(text[place:end].replace("\n", " ") + "\n")
            place = end
        if len(text := text[place:]) > MAX_ROW_BYTES:
            raise row_too_long(str(file))
        if lines:
            yield "".join(lines).encode()
        if not block:
            return


def _forms(value: Any) -> set[str]:
    """What a value is: a form that `TYPES` names, or "text". A list's forms start with "["."""
    if isinstance(value, list):
        items = (_forms("" if isinstance(item, list) else item) for item in value)
        return {"[", *(f"[{form}" for forms in items for form in forms)}
    if isinstance(value, _Integer) and abs(float(value)) >= EXACT_FLOATS:
        return {"long" if len(value) < 21 and abs(int(value)) < 2**63 else "text"}
    forms = {_Integer: "integer", _Number: "float", bool: "bool"}
    return set() if value is None else {forms.get(type(value), "text")}


def _type(forms: set[str]) -> pa.DataType:
    """The narrowest type that holds all these forms unchanged. Text holds anything."""
    if forms and all(form.startswith("[") for form in forms):
        return pa.list_(_type({form[1:] for form in forms} - {""}))
    return next((dtype for dtype, held in TYPES.items() if forms <= held), pa.string())


def _as(dtype: pa.DataType, value: Any) -> Any:
    if value is None:
        return None
    if pa.types.is_list(dtype):
        return [_as(dtype.value_type, item) for item in value]
    if pa.types.is_string(dtype):
        return str(value) if isinstance(value, str) else _as_json(value)
    return value if isinstance(value, bool) else (int if dtype == pa.int64() else float)(value)


def _as_json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_json(k)}: {_as_json(v)}' for k, v in value.items())}}}"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
