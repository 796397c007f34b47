import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mgtl_tf import UserError
from mgtl_tf.data.features.vocabulary import keys_of
from mgtl_tf.data.io.frames import Frame
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema import sample
from mgtl_tf.data.store import disk as store
from mgtl_tf.data.store.disk import Store
from mgtl_tf.data.store.rows import Rows
from tests.helpers import WORDS, clicks, fit, prepared, shop_rows


def chunk(frame):
    return Chunk("rows", pa.table(frame))


def test_kinds_are_inferred():
    data, _ = prepared(source=shop_rows(500, 0), target=shop_rows(300, 1))
    assert {column.name: column.kind for column in data.preprocessor.columns} == {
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
    match = data.preprocessor.fields[-1]
    local = data.preprocessor.read(chunk(rows))[:, -1] - data.preprocessor.layout.offsets[-1]
    assert match.name == "item_id in history"
    assert list(local == 2) == [i in h for i, h in zip(rows.item_id, rows.history, strict=True)]


def test_held_out_rows_shape_no_vocabulary_or_bucket():
    held_out = clicks(200, 2).assign(colour="pink", price=lambda rows: rows.price + 1000)
    data, _ = prepared(validation=held_out, test=held_out)
    _, colour, price, _ = data.preprocessor.fields
    assert not set(keys_of(["pink"])) & set(colour.keys)
    assert max(price.edges) < 100


def test_vocabularies_are_bounded_and_the_rest_is_hashed():
    source = clicks(3000, 0).assign(shop_id=np.r_[np.zeros(1000, int), np.arange(2000) // 2])
    data, _ = prepared(["Vocabulary.max_exact=20", "Vocabulary.max_hashed=50"], source=source)
    shops = data.preprocessor.fields[-1]
    assert (len(shops.keys), shops.hash_buckets, shops.describe(51)) == (20, 50, "0")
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
    assert (len(data.source), data.label_totals[1, 1]) == (70, 50)
    assert "Dropped 30 source rows" in data.notes[0]
    assert "10 with 'contradiction'" in data.notes[0]


def test_columns_that_only_one_domain_has():
    data, _ = prepared(source=clicks(500, 0).drop(columns="age").assign(extra=1))
    assert (data.source_only, data.target_only) == (["extra"], ["age"])
    assert set(data.source.sample(500).ids[:, 0]) == {data.preprocessor.layout.offsets[0]}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"target": clicks(500, 1).assign(label=0)}, "need both classes"),
        ({"target": clicks(3, 1)}, "need both classes"),
        ({"source": clicks(500, 0).assign(label=1)}, "source's 500 training rows need both"),
        ({"source": pd.DataFrame({"z": [1, 2], "label": [0, 1]})}, "shares no feature"),
        ({"test": clicks(50, 1).drop(columns="age")}, "no column 'age'"),
        ({"target": "nowhere.csv"}, "No data file at"),
    ],
)
def test_unusable_data_is_refused(tables, message):
    with pytest.raises(UserError, match=message):
        prepared(**tables)


def numbered_store(folder, rows):
    stored, ids = Store(folder, 1, rows), np.arange(rows, dtype=np.int32)
    for part in np.array_split(ids, 3):
        ids = part[:, None]
        stored.append(Rows(ids, part >= rows // 2, np.ones(len(part)), part * 0, ids[:, :0]))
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


def test_columns_that_carry_nothing_are_named_and_left_out():
    def rows(seed):
        odd = {"same": 1.5, "blank": np.nan, "void": None, "none": [[]] * 500}
        ids = [f"{seed}-{n}" for n in range(500)]
        sometimes = np.where(np.arange(500) % 2, ids, None)
        return clicks(500, seed).assign(**odd, event=ids, voucher=sometimes, side=seed)

    data, _ = prepared(source=rows(0), target=rows(1))
    names = [column.name for column in data.preprocessor.columns]
    assert names == ["age", "colour", "price", "shop_id", "side", "voucher"]
    assert "'event' (unique in each row), 'none' (empty), 'same' (constant)" in data.notes[0]
    data, _ = prepared(["Columns.kinds={'same': 'number'}"], source=rows(0), target=rows(1))
    assert "same" in [column.name for column in data.preprocessor.columns]


@pytest.mark.parametrize(
    ("values", "params"),
    [((1, 2), ["Labels.positive=[2]"]), ((1, 2), ["Labels.negative=[1]"]), ((-1, 1), [])],
)
def test_naming_one_of_two_labels_is_enough(values, params):
    source, target = (
        one.assign(label=np.take(values, one.label)) for one in (clicks(500, 0), clicks(500, 1))
    )
    data, _ = prepared(params, source=source, target=target)
    assert data.label_totals[1, 1] == clicks(500, 0).label.sum()


def test_a_log_of_positives_is_told_that_it_needs_negatives():
    with pytest.raises(UserError, match="Every label is positive.*needs negatives"):
        prepared(source=clicks(500, 0).assign(label=1), target=clicks(500, 1).assign(label=1))


def test_a_source_that_shrinks_between_passes_is_an_error():
    class Shrinking(Frame):
        def chunks(self):
            self.table = self.table[:-10]
            return super().chunks()

    with pytest.raises(UserError, match="changed while it was being read"):
        prepared(source=Shrinking(clicks(500, 0)))


def test_long_lists_are_counted_and_their_padding_is_not_an_item():
    def rows(seed):
        rng = np.random.default_rng(seed)
        lists = [[*rng.permutation(50)[: 1 + n % 7] + 1, *[0] * 20][:20] for n in range(350)]
        return clicks(350, seed).assign(seen=lists)

    data, _ = prepared(["Columns.max_items=5"], source=rows(0), target=rows(1))
    field = data.preprocessor.fields[3]
    assert "Cut 'seen' to its last 5 items in 200 rows." in data.notes
    assert set(field.keys) == set(keys_of([str(n) for n in range(1, 51)]))


@pytest.mark.parametrize("kind", ["vector", "text"])
def test_vectors_and_free_text_are_learnt_from(kind):
    def rows(count, seed):
        rng = np.random.default_rng(seed)
        vectors = rng.normal(3, 2, (count, 24))
        label = (vectors - 3) @ np.linspace(-1, 1, 24) > 0
        words = [
            " ".join([*rng.choice(WORDS, 8), "good" if y else "bad"]).replace("w", "word")
            for y in label
        ]
        return pd.DataFrame({"x": list(vectors) if kind == "vector" else words, "label": label})

    fitted = fit("shared", source=rows(2000, 0), target=rows(1000, 1))
    assert fitted.method.data.preprocessor.columns[0].kind == kind
    assert fitted.grades()["test"]["auc"] > 0.97


def test_marking_keeps_the_stream_and_asks_once_for_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "WINDOW_BYTES", 16_000)
    stored, asked = numbered_store(tmp_path / "store", 5001), []

    def keep(rows):
        asked.extend(rows.ids[:, 0].tolist())
        return rows.ids[:, 0] % 3 > 0

    plain, marked = (one.read(1, 0, 12_000) for one in (stored, stored.marking(keep)))
    assert marked.kept().ids.tolist() == [row for row in plain.ids.tolist() if row[0] % 3]
    assert sorted(asked) == list(range(5001))
    assert stored.read(1, 0, 12_000).weight.min() == 1
