import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mgtl_tf import UserError
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema import sample
from mgtl_tf.data.schema.splits import Split
from mgtl_tf.data.store import disk as store
from mgtl_tf.data.store.disk import Store
from mgtl_tf.data.store.rows import Rows
from tests.helpers import clicks, prepared, shop_rows


def chunk(frame):
    return Chunk("rows", pa.table(frame))


def test_kinds_are_inferred():
    data, _ = prepared(source=shop_rows(500, 0), target=shop_rows(300, 1))
    assert {column.name: column.kind for column in data.encoder.columns} == {
        "AGE.years": "number",
        "class": "category",
        "history": "list",
        "Item Price": "number",
        "item_id": "category",
        "seen": "timestamp",
        "shop_id": "category",
    }


def test_an_id_is_matched_against_a_list_of_the_same_ids():
    rows = shop_rows(300, 1)
    data, _ = prepared(source=shop_rows(500, 0), target=rows)
    match = data.encoder.fields[-1]
    local = data.encoder.read(chunk(rows))[:, -1] - data.encoder.layout.offsets[-1]
    assert match.name == "item_id in history"
    assert list(local == 2) == [i in h for i, h in zip(rows.item_id, rows.history, strict=True)]


def test_held_out_rows_shape_no_vocabulary_or_bucket():
    held_out = clicks(200, 2).assign(colour="pink", price=lambda rows: rows.price + 1000)
    data, _ = prepared(validation=held_out, test=held_out)
    _, colour, price, _ = data.encoder.fields
    assert "pink" not in colour.values
    assert max(price.edges) < 100


def test_vocabularies_are_bounded_and_the_rest_is_hashed():
    source = clicks(3000, 0).assign(shop_id=np.r_[np.zeros(1000, int), np.arange(2000) // 2])
    data, _ = prepared(["Vocabulary.max_exact=20", "Vocabulary.max_hashed=50"], source=source)
    shops = data.encoder.fields[-1]
    assert (len(shops.values), shops.hash_buckets, shops.values[0]) == (20, 50, "0")
    assert len(np.unique(data.source.sample(3000).ids[:, -1])) == 70


def test_labels_map_and_dropped_rows_are_counted():
    words = [
        "Entailment",
        "entails",
        "TRUE",
        "yes",
        "1.0",
        "neutral",
        "No",
        "contradiction",
        "-",
        "",
    ]
    data, _ = prepared(source=clicks(100, 0).assign(label=words * 10))
    assert (len(data.source), data.source.positive_weight) == (70, 50)
    assert "Dropped 30 source rows" in data.notes[0]
    assert "10 with 'contradiction'" in data.notes[0]


def test_columns_that_only_one_domain_has():
    data, _ = prepared(source=clicks(500, 0).drop(columns="age").assign(extra=1))
    assert (data.source_only, data.target_only) == (["extra"], ["age"])
    assert set(data.source.sample(500).ids[:, 0]) == {data.encoder.layout.offsets[0]}


def test_test_rows_that_occur_in_training_are_reported():
    test = clicks(200, 2)
    data, _ = prepared(source=pd.concat([clicks(500, 0), test[:17]]), test=test)
    assert any(
        note.startswith("17 of 200 test rows also occur in the source") for note in data.notes
    )


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"target": clicks(500, 1).assign(label=0)}, "need both classes"),
        ({"target": clicks(6, 1)}, "need both classes"),
        ({"source": clicks(500, 1).assign(label=1)}, "source's 500 training rows need both"),
        ({"source": pd.DataFrame({"z": [1, 2], "label": [0, 1]})}, "shares no feature"),
        ({"test": clicks(50, 1).drop(columns="age")}, "no column 'age'"),
        ({"target": "nowhere.csv"}, "No data file at"),
    ],
)
def test_unusable_data_is_refused(tables, message):
    with pytest.raises(UserError, match=message):
        prepared(**tables)


def test_splits_by_chance_time_and_group():
    rows = shop_rows(1000, 0).dropna()

    def cut(**settings):
        return [part[0].table.to_pandas() for part in Split(**settings).cut([chunk(rows)], 2)]

    assert [round(len(part) / len(rows), 2) for part in cut()] == [0.8, 0.1, 0.1]
    train, validation, test = cut(time_column="seen")
    assert train.seen.max() < validation.seen.min() <= validation.seen.max() < test.seen.min()
    groups = [set(part.item_id) for part in cut(group_column="item_id")]
    assert all(groups)
    assert sum(map(len, groups)) == rows.item_id.nunique()


def numbered_store(folder, rows):
    stored, ids = Store(folder, 1, rows), np.arange(rows, dtype=np.int32)
    for part in np.array_split(ids, 3):
        stored.append(Rows(part[:, None], part >= rows // 2, np.ones(len(part)), part * 0))
    return stored


def test_a_sorted_file_comes_out_mixed(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "WINDOW_BYTES", 16_000)
    monkeypatch.setattr(store, "BLOCK_BYTES", 300)
    stored = numbered_store(tmp_path / "store", 20_000)
    epochs = stored.read(seed=1, start=0, count=40_000)
    assert np.abs(epochs.label.reshape(-1, 500).mean(1) - 0.5).max() < 0.1
    first, second = epochs.ids.reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(20_000))
    assert np.mean(first == second) < 0.01


def test_the_stream_depends_only_on_seed_and_position(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "WINDOW_BYTES", 100)
    monkeypatch.setattr(store, "BLOCK_BYTES", 48)
    stored = numbered_store(tmp_path / "store", 37)
    whole = stored.read(5, 0, 300).ids

    @given(st.integers(0, 150), st.integers(0, 150))
    @settings(derandomize=True, max_examples=40, deadline=None, database=None)
    def check(start, count):
        assert np.array_equal(stored.read(5, start, count).ids, whole[start : start + count])

    check()


def test_the_sample_is_bounded_uniform_and_blind_to_chunking(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 500)

    def draw(parts):
        chunks, total = sample.draw(
            chunk({"n": n}) for n in np.array_split(np.arange(20_000), parts)
        )
        return total, chunks[0].column("n").to_pylist()

    total, drawn = draw(40)
    assert (total, len(drawn)) == (20_000, 500)
    assert abs(np.mean(drawn) - 10_000) < 800
    assert draw(3) == (total, drawn)


def test_constant_and_empty_columns_are_ordinary():
    odd = {"same": 1.5, "blank": np.nan, "void": None, "none": [[]] * 500}
    data, _ = prepared(source=clicks(500, 0).assign(**odd), target=clicks(500, 1).assign(**odd))
    assert len(data.encoder.columns) == 8
    assert sum(np.ptp(data.target.sample(400).ids, 0) == 0) == 4
