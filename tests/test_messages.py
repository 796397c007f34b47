import io
from collections import Counter

import msgpack
import numpy as np
import pyarrow as pa
import pytest

from mgtl_tf import UserError
from mgtl_tf.data.io.tables import UNTYPED, marked
from mgtl_tf.messages import ARRAY, pack, unpack


def test_a_message_arrives_whole():
    cities = pa.chunked_array([pa.array([name]).dictionary_encode() for name in ("Oslo", "Rome")])
    table = marked(pa.table({"city": cities, "seen": [[1, 2], None]}), UNTYPED)
    ids = np.arange(6, dtype=np.int32).reshape(2, 3).T
    plain = [None, np.True_, np.float32(0.5), Counter("ééa"), "caf\udce9.csv"]
    found = unpack(pack({"table": table, "ids": ids, "plain": plain, "error": UserError("No.")}))
    assert found["table"].equals(table, check_metadata=True)
    np.testing.assert_array_equal(found["ids"], ids, strict=True)
    assert found["plain"] == plain
    assert (type(found["error"]), str(found["error"])) == (UserError, "No.")


def test_objects_are_neither_sent_nor_read():
    with pytest.raises(TypeError, match="cannot exchange a range"):
        pack(range(3))
    np.save(file := io.BytesIO(), np.array([range(3), None], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        unpack(msgpack.packb(msgpack.ExtType(ARRAY, file.getvalue())))
