"""Reads many small text files as one, since each call to a parser has a fixed cost."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from mgtl_tf.data.io.sheets import TOTAL
from mgtl_tf.data.io.streams import BLOCK_BYTES, DataFile

MANY_FILES = 32  # from which small ones are joined, and a message names only the first of them
AND_MORE = " and the files after it"
SMALL_BYTES = 64 << 10
JSON_ROW = re.compile(r"\{.*\}\s*")
NAMES = re.compile(r"[^\n\0]*[^\W\d]\W*[,;\t|]\W*[^\W\d].*\s*")  # two of them, so not a title


@dataclass(frozen=True)
class Bundle(DataFile):
    parts: Sequence[DataFile] = ()
    content: bytes = b""

    def __str__(self) -> str:
        return f"{self.path}{AND_MORE}"

    @contextmanager
    def open(self) -> Iterator[Any]:
        yield io.BytesIO(self.content)


def bundled(files: Sequence[DataFile], with_header: bool) -> Iterator[DataFile]:
    """CSV files `with_header`, or JSON Lines. A file that is unusual in any way stays by itself."""
    parts: list[DataFile] = []
    content, start = bytearray(), None

    def joined() -> list[DataFile]:
        if len(parts) < 2:
            return parts
        return [Bundle(parts[0].path, None, parts[0].partition, parts, bytes(content))]

    for file in files:
        header, rows = _split(file, with_header) if len(files) > MANY_FILES else (b"", None)
        if rows is None or (header, file.partition) != start or len(content) > BLOCK_BYTES // 2:
            yield from joined()
            parts, content, start = [], bytearray(header), (header, file.partition)
        if rows is None:
            yield file
        else:
            parts.append(file)
            content += rows
    yield from joined()


def _split(file: DataFile, with_header: bool) -> tuple[bytes, bytes | None]:
    """The header and the rows, or None for the rows unless the file is small and plain UTF-8."""
    with suppress(OSError, UnicodeError), file.path.open("rb") as stream:
        if not file.member and len(data := stream.read(SMALL_BYTES)) < SMALL_BYTES:
            first, _, rest = data.decode("utf-8-sig").rstrip("\n").partition("\n")
            if not with_header and JSON_ROW.fullmatch(first):
                return b"", f"{first}\n{rest}\n".encode()
            is_whole = rest.count('"') % 2 == 0 and not TOTAL.search(rest.rpartition("\n")[2][:13])
            if with_header and is_whole and rest and NAMES.fullmatch(first[:500]):
                return f"{first}\n".encode(), f"{rest}\n".encode()
    return b"", None
