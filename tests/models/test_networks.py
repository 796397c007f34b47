"""Each fast layer against the plain arithmetic that it stands for."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from mgtl_tf.data.layout import Layout
from mgtl_tf.models.dam import DecomposableAttention, WordEmbeddings
from mgtl_tf.models.embeddings import Arrangement, FieldEmbeddings, FirstLayer, Priors
from mgtl_tf.models.matcher import MatchingAttention
from mgtl_tf.models.optimizer import Adam

LAYOUT = Layout(sizes=[3, 400, 7, 300], slots=[1, 1, 1, 4], ordered=[False, False, True, False])


def random_ids(rows):
    rng = np.random.default_rng(0)
    ids = np.stack([rng.integers(LAYOUT.sizes[f], size=rows) for f in LAYOUT.field_of_slot], 1)
    ids += LAYOUT.offsets[LAYOUT.field_of_slot]
    ids[:, 3:] *= np.arange(4) < rng.integers(5, size=(rows, 1))
    return tf.constant(ids, tf.int32)


@pytest.mark.parametrize(("width", "hidden"), [(8, ()), (64, ()), (64, (0, 1))])
def test_pooling_and_folding_equal_a_padded_lookup_and_a_dense_layer(width, hidden):
    shape, ids = Arrangement(LAYOUT, width), random_ids(30)
    embeddings, first = FieldEmbeddings(shape), FirstLayer(shape, 5, hidden)
    assert len(shape.folded) == (2 if width == 64 else 0)

    def plain():
        mask = tf.cast(ids > 0, tf.float32)[..., None]
        vectors = tf.gather(embeddings.table.value, ids) * mask
        mean = tf.reduce_sum(vectors[:, 3:], 1) / tf.maximum(tf.reduce_sum(mask[:, 3:], 1), 1)
        fields = [*tf.unstack(vectors[:, :3], axis=1), mean]
        kernels = dict(zip(shape.pooled, tf.split(first.pooled, len(shape.pooled)), strict=True))
        kernels |= {field: first.folded[place] for place, field in enumerate(shape.folded)}
        return first.bias + sum(fields[f] @ kernels[f] for f in range(4) if f not in hidden)

    results = []
    for function in (lambda: first(embeddings(ids)), plain):
        with tf.GradientTape() as tape:
            output = tf.sin(function())
        weights = [w.value for w in embeddings.trainable_weights + first.trainable_weights]
        results.append([output, *map(tf.convert_to_tensor, tape.gradient(output, weights))])
    for fast, expected in zip(*results, strict=True):
        np.testing.assert_allclose(fast, expected, atol=1e-5)


def test_an_epoch_of_penalties_adds_up_to_the_tables_norm():
    layout, ids = Layout(LAYOUT.sizes, LAYOUT.slots, [False] * 4), random_ids(60)
    counts = np.bincount(ids.numpy().ravel(), minlength=layout.table_size)
    embeddings = FieldEmbeddings(Arrangement(layout, 4), Priors(counts, 0, l2=3.0))
    paid = sum(embeddings(batch, training=True)["penalty"] * 20 for batch in tf.split(ids, 3))
    used = embeddings.table.numpy()[1:][counts[1:] > 0]
    assert float(paid) == pytest.approx(3.0 * np.sum(used**2) / 2, rel=1e-4)


def test_adam_equals_keras_on_touched_rows_and_leaves_the_others():
    start = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")
    ours, theirs = ([keras.Variable(start), keras.Variable(start[0])] for _ in range(2))
    adam, reference = Adam(ours, 0.1), keras.optimizers.Adam(0.1)

    def loss(weights, rows):
        return tf.reduce_sum(tf.sin(tf.gather(weights[0].value, rows) * weights[1]))

    for rows in ([0, 2, 2, 4], [4, 0, 2], [2, 0, 4, 0]):
        with tf.GradientTape(persistent=True) as tape:
            losses = loss(ours, rows), loss(theirs, rows)
        adam.minimize(tape, losses[0])
        reference.apply(list(map(tf.convert_to_tensor, tape.gradient(losses[1], theirs))), theirs)
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-5)
    before = ours[0].numpy()
    with tf.GradientTape() as tape:
        last = loss(ours, [1])
    adam.minimize(tape, last)
    assert np.flatnonzero((ours[0].numpy() != before).any(1)).tolist() == [1]


VECTORS = np.random.default_rng(0).normal(size=(20, 6)).astype("float32")
PAIRS = np.int32(
    [
        [1, 2, 3, 2, 5, 4, 2, 0, 0, 0],
        [7, 0, 0, 0, 0, 7, 8, 9, 1, 1],
        [0, 0, 0, 0, 0, 3, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    ]
)


def test_decomposable_attention_equals_its_definition():
    dam = DecomposableAttention(6, 5)
    features = dam(WordEmbeddings(VECTORS, True)(PAIRS))
    kernel = np.r_[dam.compare_own.kernel, dam.compare_aligned]
    for row, found in zip(PAIRS[:2], features, strict=False):
        a, b = (VECTORS[ids[ids > 0]] for ids in np.split(row, 2))
        scores = dam.attend(a).numpy() @ dam.attend(b).numpy().T
        sums = [
            dam.compare(np.maximum(np.c_[own, aligned] @ kernel, 0)).numpy().sum(0)
            for own, aligned in ((a, softmax(scores, 1) @ b), (b, softmax(scores, 0).T @ a))
        ]
        np.testing.assert_allclose(found, dam.aggregate(np.concatenate(sums)[None])[0], atol=1e-5)


@pytest.mark.parametrize("ours", [False, True])
def test_a_pairs_score_ignores_its_batch_and_padding(ours):
    embed = WordEmbeddings(VECTORS, True)
    matcher = MatchingAttention(6, 8, 0.3, np.arange(20)) if ours else DecomposableAttention(6, 8)
    together = matcher(embed(PAIRS)).numpy()
    assert np.isfinite(together).all()
    for row, expected in zip(PAIRS, together, strict=True):
        wider = np.pad(row.reshape(2, 5), [(0, 0), (0, 3)]).reshape(1, -1)
        np.testing.assert_allclose(matcher(embed(wider))[0], expected, atol=1e-5)
