"""What keeps a large source cheap: coded strings, bounded samples and tables, and shares."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from mgtl_tf.data.features import forms
from mgtl_tf.data.features.fields import PAD, Items
from mgtl_tf.data.features.vocabulary import keys_of
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.sql import Filtered
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema import sample, spelling
from mgtl_tf.data.schema.cells import MISSING
from mgtl_tf.data.schema.column import PADDING, Column
from mgtl_tf.data.schema.strings import Lists
from mgtl_tf.threads import map_ahead
from tests.helpers import clicks, prepared

SEEDED = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@given(st.lists(st.none() | st.lists(st.sampled_from(["a", "B", "c", "", None]), max_size=6)))
@SEEDED
def test_a_file_and_a_server_give_a_list_its_last_items(lists):
    column, field = Column("x", "list", max_items=3), Items("x", keys_of(["a", "b"]), 1, 3)
    known = {"a": 2, "B": 3, "c": 1}
    kept = [[known[item] for item in row or () if item][-3:] for row in lists]
    read = column.read(Chunk("rows", pa.table({"x": pa.array(lists, pa.list_(pa.string()))})))
    sent = [[item or "" for item in row or ()] + [""] * (7 - len(row or ())) for row in lists]
    received = forms.from_tensor(column, tf.constant(sent, tf.string, (len(lists), 7)))
    for raw in (read, received, forms.from_tensor(column, forms.to_tensor(column, read))):
        clean = column.clean(raw)
        found = field.ids({"x": Lists(clean, clean.splits[1:])}).numpy().tolist()
        assert found == [ids + [PAD] * (3 - len(ids)) for ids in kept]


@given(st.lists(st.text("nNaA0 1.-_\u00a0٣", max_size=4)), st.booleans())
@SEEDED
def test_skipping_plain_values_changes_no_spelling(values, fold_case):
    spell = spelling.category_spelling(fold_case, MISSING + PADDING, False)
    # With a space before it no value is plain.
    plain, mended = (spell(tf.constant([pad + v for v in values], tf.string)) for pad in ("", " "))
    assert plain.numpy().tolist() == mended.numpy().tolist()


def test_ids_beyond_the_sample_share_a_bounded_table_and_frequent_ones_stay_exact(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 1000)
    rows = clicks(20_000, 0)
    rows["shop_id"] = np.where(rows.index % 4, 10**12 + rows.index, rows.shop_id)
    data, _ = prepared(["Vocabulary.max_hashed=500"], source=rows, target=clicks(100, 1))
    field = data.preprocessor.fields[-1]
    assert (set(field.keys), field.hash_buckets) == (set(keys_of(list("0123456789"))), 500)
    hashed = data.source.id_counts[data.preprocessor.layout.ids_of(3)][1:501]
    assert (hashed.sum(), hashed.min() > 0) == (15_000, True)


def test_long_rows_make_the_sample_smaller(monkeypatch):
    monkeypatch.setattr(sample, "MAX_BYTES", 100_000)
    chunks = (Chunk("rows", pa.table({"text": ["x" * 996] * 50})) for _ in range(40))
    (drawn,), total = sample.draw(chunks)
    assert (len(drawn), total) == (100, 2000)


@pytest.mark.parametrize(
    ("sizes", "files_opened"), [([300] * 3, 1), ([800, 50, 50], 3), ([900], 1)]
)
def test_shares_are_disjoint_even_and_whole(sizes, files_opened):
    for part, rows in enumerate(np.split(np.arange(1000, 1900), np.cumsum(sizes)[:-1])):
        Path(f"{part}.csv").write_text("n,m\n" + "".join(f"{n},0\n" for n in rows))
    shares = [list(Filtered(Files("*.csv"), "m = '0'").share(n, 3).chunks()) for n in range(3)]
    values = [[int(n) for chunk in one for n in chunk.column("n").to_pylist()] for one in shares]
    assert [len(one) for one in values] == [300] * 3
    assert sorted(sum(values, [])) == list(range(1000, 1900))
    assert {len({chunk.origin for chunk in one}) for one in shares} == {files_opened}


def test_working_ahead_keeps_the_order_and_a_bound():
    items = iter(range(100))
    results = map_ahead(lambda item: -item, items)
    assert [next(results) for _ in range(5)] == [0, -1, -2, -3, -4]
    assert next(items) == 7
