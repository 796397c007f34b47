"""What workers send one another, as MessagePack. Reading a message runs no code of the sender's.

A message holds numbers, text, lists, dicts, arrays, Arrow tables and `UserError`s. A tuple arrives
as a list, and any mapping as a dict.
"""

import io
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from mgtl_tf.errors import UserError

ARRAY, TABLE, ERROR = range(3)


def pack(value: Any) -> bytes:
    return msgpack.packb(value, default=_packed, unicode_errors="surrogatepass")


def unpack(message: bytes | memoryview) -> Any:
    return msgpack.unpackb(message, ext_hook=_unpacked, unicode_errors="surrogatepass")


def _packed(value: Any) -> Any:
    file = io.BytesIO()
    match value:
        case np.generic():
            return value.item()
        case np.ndarray():
            np.save(file, value, allow_pickle=False)
            return msgpack.ExtType(ARRAY, file.getvalue())
        case pa.Table():
            with pa.ipc.new_stream(file, value.schema) as writer:
                writer.write_table(value)
            return msgpack.ExtType(TABLE, file.getvalue())
        case UserError():
            return msgpack.ExtType(ERROR, pack(str(value)))
    raise TypeError(f"Workers cannot exchange a {type(value).__name__}.")


def _unpacked(kind: int, payload: bytes) -> Any:
    if kind == ARRAY:
        return np.load(io.BytesIO(payload), allow_pickle=False)
    return pa.ipc.open_stream(payload).read_all() if kind == TABLE else UserError(unpack(payload))
