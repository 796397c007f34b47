import numpy as np
import pandas as pd
import tensorflow as tf

import mgtl_tf
from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models.compact import CompactEmbeddings, compact_places
from mgtl_tf.models.embeddings import FieldEmbeddings
from tests.helpers import QUICK_ENSEMBLE, clicks

LAYOUT = Layout([5, 3000, 900, 2000, 700], [1, 1, 1, 3, 1], [False, False, True, False, False])


def test_a_compact_table_gives_the_whole_ones_vectors():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 9, LAYOUT.table_size) * (rng.random(LAYOUT.table_size) < 0.3)
    sizes, places = compact_places(LAYOUT, counts > 0, np.arange(5) != 4)
    assert (sizes[0], sizes[2], sizes[4]) == (5, 900, 500) and sizes[1] < 1000 > sizes[3]
    whole, compact = FieldEmbeddings(LAYOUT, 4, 3), CompactEmbeddings(LAYOUT, sizes, 4, 3, 0, 0)
    compact.places.assign(places)
    for layer in (whole, compact):
        layer.adapt(counts)
    table = compact.table.numpy()
    table[places[counts > 0]] = whole.table.numpy()[counts > 0]
    compact.table.assign(table)
    compact.curves.steps.assign(whole.curves.steps)
    ids = tf.constant(
        LAYOUT.join(rng.integers(np.take(LAYOUT.sizes, LAYOUT.field_of_slot), size=(500, 7)))
    )
    np.testing.assert_allclose(compact(ids)[:, :4], whole(ids)[:, :4], atol=1e-6)
    assert not compact(ids)[:, 4].numpy().any()


def test_the_target_alone_owes_nothing_to_the_sources_ids_and_carries_over():
    def rows(count, seed, first, users):
        numbers = first + np.arange(count) % users
        return clicks(count, seed).assign(user_id=[f"u{n}" for n in numbers])

    tables = {"source": rows(4000, 0, 0, 2000), "target": rows(600, 1, 1500, 30)}
    files = ["gin/rec.gin", "gin/methods/target_only.gin"]
    params = [*QUICK_ENSEMBLE, "Rec.members={'plain': @plain/Member()}"]
    run = mgtl_tf.train(**tables, gin_files=files, gin_params=params, quiet=True)
    one = pd.concat([clicks(1, 2)] * 4).assign(user_id=["u3", "u700", "u1500", "u1501"])
    first = run.predict(one).probability.to_numpy()
    assert first[0] == first[1] != first[2] != first[3]
    params += ["Recipe.learning_rate=1e-9", "Recipe.max_steps=1", "Recipe.calibrate=False"]
    tables |= {"validation": rows(100, 3, 1500, 30), "test": rows(100, 4, 1500, 30)}
    later = mgtl_tf.train(**tables, warm_start=run.path, gin_files=files, gin_params=params)
    known = tables["test"]
    assert later.predict(known).probability.corr(run.predict(known).probability) > 0.995
