"""One data file's bytes or text, whatever its compression and encoding."""

import codecs
import io
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import chardet
import pyarrow as pa
import xopen

from mgtl_tf.data.io.tables import MAX_ROW_BYTES, row_too_long
from mgtl_tf.errors import UserError
from mgtl_tf.paths import is_url

BLOCK_BYTES = 4 << 20
# What has to be unpacked whole may grow to the larger of these.
UNPACKED_BYTES, UNPACKED_RATIO = 128 << 20, 100
# Beside Unicode, what Excel and Notepad save by default somewhere in the world.
ENCODINGS = [
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *(f"utf-{form}" for form in ("8", "16", "16-le", "16-be", "32")),
    *("big5", "gb18030", "mac-roman"),
]
RIVAL_CONFIDENCE = 0.75  # of the best guess's, from which another reading makes a file ambiguous
DAMAGE = (
    OSError,
    EOFError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    xopen.zstd.ZstdError,
)


@dataclass(frozen=True)
class DataFile:
    path: Path
    member: str | None = None  # its name in the zip archive at `path`
    # Columns that its folder gives every row, as `city=Oslo/` does.
    partition: Mapping[str, str | None] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The bytes, decompressed. A file that turns out to be damaged is named."""
        try:
            with ExitStack() as opened:
                stream: Any = opened.enter_context(self.path.open("rb"))
                if is_url(self.path):
                    stream = io.BufferedReader(stream)  # which can peek
                if self.member:
                    stream = opened.enter_context(_open_member(stream, self.member))
                if _is_zlib(stream.peek(64)[:64]):  # which TFRecords use, and xopen does not know
                    yield io.BufferedReader(pa.CompressedInputStream(stream, "gzip"))
                else:
                    yield opened.enter_context(xopen.xopen(stream, "rb", threads=0))
        except DAMAGE as error:
            raise self.damaged(error) from None

    @contextmanager
    def open_seekable(self) -> Iterator[Any]:
        """For formats that are read from their end. If compressed or remote, they go through the
        disk."""
        with self.open() as stream:
            if isinstance(getattr(stream, "raw", None), io.FileIO):
                yield stream
                return
            with tempfile.TemporaryFile() as unpacked:
                while block := stream.read(BLOCK_BYTES):
                    unpacked.write(block)
                    self.check_unpacked(unpacked.tell())
                unpacked.seek(0)
                yield unpacked

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[io.BufferedReader]:
        """As UTF-8 with no byte-order mark. `encoding` is for a file that is not UTF-8."""
        with self.open() as stream:
            try:
                yield io.BufferedReader(_Joined(self._as_utf8(stream, encoding)))
            except UnicodeError:
                raise self._unknown_encoding(f"is not {encoding or 'all of one'} text") from None

    def check_unpacked(self, size: int) -> None:
        if size > UNPACKED_BYTES and size > UNPACKED_RATIO * self.path.stat().st_size:
            raise UserError(
                f"{self} unpacks to over {UNPACKED_BYTES >> 20} MB and {UNPACKED_RATIO} times its "
                "size, which is the limit. Save it as plain Parquet or as CSV."
            )

    def damaged(self, cause: object) -> UserError:
        cause = str(cause).strip().partition("\n")[0][:300]
        return UserError(f"Cannot read {self}, which may be damaged: {cause}")

    def _as_utf8(self, stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
        decoder, old_mac = None, None
        while block := stream.read(BLOCK_BYTES):
            # ASCII reads the same in every encoding, so the choice waits for other bytes.
            if decoder is None and (not block.isascii() or b"\0" in block[:4]):
                decoder = codecs.getincrementaldecoder(self._encoding(block, encoding))()
            block = decoder.decode(block).encode() if decoder else block
            if old_mac is None:
                block, old_mac = block.removeprefix(codecs.BOM_UTF8), b"\n" not in block
            yield block.replace(b"\r", b"\n") if old_mac else block
        if decoder:
            decoder.decode(b"", final=True)

    def _encoding(self, block: bytes, given: str | None) -> str:
        try:
            if b"\0" not in block[:4]:
                codecs.utf_8_decode(block, "strict", len(block) < BLOCK_BYTES)
                return "utf-8"
        except UnicodeDecodeError as error:
            if not given and not block[: error.start].isascii() and error.start > 256:
                raise  # UTF-8 that is broken, or joined to something else
        if given:
            return given
        first = re.search(rb"[\x80-\xff\0]", block)
        sample = block[max(first.start() - 1024, 0) if first else 0 :][: 1 << 17]
        guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=ENCODINGS)
        bar = RIVAL_CONFIDENCE * guesses[0]["confidence"]
        likely = [one["encoding"] for one in guesses if one["confidence"] >= bar]
        if None in likely:
            raise UserError(f"{self} is not text, nor in another format that can be read.")
        if len({sample.decode(str(name), "ignore") for name in likely}) > 1:
            raise self._unknown_encoding(f"could be in {' or '.join(map(str, likely[:3]))}")
        return str(likely[0])

    def _unknown_encoding(self, problem: str) -> UserError:
        return UserError(
            f"{self} {problem}. Save it as UTF-8, or name its encoding: "
            "--gin_param=\"Csv.encoding='cp1252'\"."
        )


def _open_member(stream: IO[bytes], member: str) -> IO[bytes]:
    try:
        return zipfile.ZipFile(stream).open(member)
    except RuntimeError as error:  # a password, or a rare compression
        raise OSError(error) from None


def _is_zlib(head: bytes) -> bool:
    try:
        zlib.decompressobj().decompress(head, 1)
    except zlib.error:
        return False
    return head.startswith(b"x") and not head.isascii()


class _Joined(io.RawIOBase):
    """Blocks of bytes as one stream."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def read_lines(file: DataFile, stream: IO[bytes]) -> bytes:
    """The next block of whole lines, each with its line end. Empty at the file's end."""
    block = stream.read(BLOCK_BYTES)
    rest = stream.readline(MAX_ROW_BYTES + 1)
    if len(block) - 1 - block.rfind(b"\n") + len(rest) > MAX_ROW_BYTES:
        raise row_too_long(str(file))
    block += rest
    return block + b"\n" if block and not block.endswith(b"\n") else block
