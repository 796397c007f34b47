"""Each fast layer against the plain arithmetic that it stands for."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models import precision
from mgtl_tf.models.dam import DecomposableAttention, Sentences, WordEmbeddings
from mgtl_tf.models.embeddings import Arrangement, FieldEmbeddings, FirstLayer, Priors
from mgtl_tf.models.frozen import frozen
from mgtl_tf.models.matcher import MatchingAttention, _with_neighbours
from mgtl_tf.models.optimizer import Adam
from mgtl_tf.models.pooling import pooled_mean, sum_of_fields

LAYOUT = Layout(sizes=[3, 400, 7, 300], slots=[1, 1, 1, 4], ordered=[False, False, True, False])


def random_ids(rows):
    rng = np.random.default_rng(0)
    ids = np.stack([rng.integers(LAYOUT.sizes[f], size=rows) for f in LAYOUT.field_of_slot], 1)
    ids += LAYOUT.offsets[LAYOUT.field_of_slot]
    ids[:, 3:] *= np.arange(4) < rng.integers(5, size=(rows, 1))
    return tf.constant(ids, tf.int32)


def variable(*shape):
    return tf.Variable(np.float32(np.random.default_rng(shape).normal(size=shape)))


def assert_same_values_and_gradients(fast, plain, weights):
    results = []
    for function in (fast, plain):
        with tf.GradientTape() as tape:
            output = tf.sin(function())
        results.append([output, *map(tf.convert_to_tensor, tape.gradient(output, weights))])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)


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

    weights = [w.value for w in embeddings.trainable_weights + first.trainable_weights]
    assert_same_values_and_gradients(lambda: first(embeddings(ids)), plain, weights)


@pytest.mark.parametrize(("width", "gpus"), [(3, []), (40, []), (40, ["GPU:0"])])
def test_a_pooled_mean_equals_tensorflows(width, gpus, monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: gpus)
    rng = np.random.default_rng(0)
    vectors, places = variable(9, width), np.int32(rng.integers(8, size=50))
    segments = np.int32(np.sort(rng.choice([0, 2, 3, 5], 50)))
    assert_same_values_and_gradients(
        lambda: pooled_mean(vectors, places, segments, 7),
        lambda: tf.sparse.segment_mean(vectors, places, segments, num_segments=7),
        [vectors],
    )


@pytest.mark.parametrize("rows", [0, 7])
def test_a_sum_of_many_fields_equals_a_plain_gather(rows):
    vectors, ids = (
        variable(90, 40),
        np.int32(np.random.default_rng(0).integers(88, size=(rows, 37))),
    )
    assert_same_values_and_gradients(
        lambda: sum_of_fields(vectors, tf.constant(ids)),
        lambda: tf.reduce_sum(tf.gather(vectors, ids), 1),
        [vectors],
    )


@pytest.mark.parametrize("rows", [0, 130])
def test_mixed_precision_rounds_large_products_and_their_gradients_by_under_a_percent(
    rows, monkeypatch
):
    monkeypatch.setattr(precision, "bfloat16_pays", lambda: True)
    values, kernel = variable(rows, 128), variable(128, 256)

    def results(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            output, small = (precision.product(values, part) for part in (kernel, kernel[:, :128]))
            loss = tf.reduce_sum(output**2)
        return small, output, *tape.gradient(loss, [values, kernel])

    spec = [tf.TensorSpec([None, 128])]
    mixed = tf.function(precision.mixed_precision()(results), spec, autograph=False)(values)
    small, *large = zip(mixed, results(values), strict=True)
    np.testing.assert_allclose(*small, atol=1e-4)
    for found, expected in large:
        error, size = np.linalg.norm(found - expected), np.linalg.norm(expected)
        assert 1e-4 * size <= error <= 1e-2 * size


def with_priors(width):
    counts = np.bincount(random_ids(200).numpy().ravel(), minlength=LAYOUT.table_size)
    return FieldEmbeddings(Arrangement(LAYOUT, width), Priors(counts, knots=4, l2=0.0))


def test_a_curve_climbs_its_steps():
    curves, ids = with_priors(8).curves, tf.range(1, LAYOUT.table_size)

    def plain():
        position = curves.position.numpy()[1:, None]
        climbed = (np.clip(position * 4 - np.arange(4), 0, 1) - 0.5) * (position >= 0)
        steps = tf.gather(curves.steps.value, np.repeat(range(4), LAYOUT.sizes))
        return tf.einsum("ik,ikw->iw", np.float32(climbed), steps)

    assert np.count_nonzero(plain().numpy().any(1)) == 7
    assert_same_values_and_gradients(lambda: curves(ids), plain, [curves.steps.value])


@pytest.mark.parametrize("width", [8, 64])
def test_frozen_layers_give_the_same_from_precomputed_tables(width):
    embeddings, first = with_priors(width), FirstLayer(Arrangement(LAYOUT, width), 5, hidden=[0])
    ids, results = random_ids(30), {}
    expected = first(embeddings(ids))
    with frozen(results):
        first(embeddings(ids[:1]))
        traced = tf.function(lambda: first(embeddings(ids))).get_concrete_function()
    np.testing.assert_allclose(traced(), expected, atol=1e-5)
    assert not any(read is embeddings.table.value for read in traced.variables)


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


def test_a_wide_tables_rows_each_have_one_second_moment():
    rng = np.random.default_rng(0)
    expected, mean, square = rng.normal(size=(5, 64)), np.zeros((5, 64)), np.zeros((5, 1))
    table = keras.Variable(np.float32(expected), name="table")
    adam = Adam([table], 0.1)
    for step, rows in enumerate(([0, 2], [2, 4], [0, 2, 3]), 1):
        gradient = rng.normal(size=(len(rows), 64))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.gather(table.value, rows) * np.float32(gradient))
        adam.minimize(tape, loss)
        mean[rows] = 0.9 * mean[rows] + 0.1 * gradient
        square[rows] = 0.999 * square[rows] + 0.001 * np.mean(gradient**2, 1, keepdims=True)
        corrected = mean[rows] / (1 - 0.9**step), square[rows] / (1 - 0.999**step)
        expected[rows] -= 0.1 * corrected[0] / np.sqrt(corrected[1])
    np.testing.assert_allclose(table, expected, atol=1e-4)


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


PLACES = PAIRS[:, :5] - 1


def test_grids_and_flat_runs_equal_plain_gathers():
    side, words, grid = Sentences(tf.constant(PLACES)), variable(20, 3), variable(4, 5, 3)
    assert_same_values_and_gradients(
        lambda: side.grid(tf.convert_to_tensor(words)),
        lambda: tf.gather(words, PLACES.clip(0)) * (PLACES >= 0)[..., None],
        [words],
    )
    assert_same_values_and_gradients(
        lambda: side.flat(tf.convert_to_tensor(grid)), lambda: grid[PLACES >= 0], [grid]
    )


def test_neighbours_stop_at_a_sentences_ends():
    side = Sentences(tf.constant([[0, 0, 0], [0, -1, -1], [0, 0, -1]]))
    found = _with_neighbours(side, tf.range(1.0, 7.0)[:, None])
    assert found.numpy().T.tolist() == [[1, 2, 3, 4, 5, 6], [0, 1, 2, 0, 0, 5], [2, 3, 0, 0, 6, 0]]


@pytest.mark.parametrize("training", [False, True])
def test_comparing_by_blocks_equals_one_layer_on_them_all(training):
    matcher, side = MatchingAttention(6, 8, 0.3, np.arange(20)), Sentences(tf.constant(PLACES))
    vectors, aligned, signals, mask = (
        variable(20, 6),
        variable(6, 6),
        variable(6, 10),
        variable(4, 24),
    )
    matcher.dropout.call = lambda ones, training: ones * mask

    def plain():
        own = tf.gather(vectors, side.word)
        words = tf.concat([own, aligned, own * aligned, tf.abs(own - aligned)], 1)
        words *= tf.gather(mask, side.row) if training else 1.0
        return matcher.compare(tf.concat([words, 2 * signals], 1))

    assert_same_values_and_gradients(
        lambda: matcher._compare(side, vectors, aligned, signals, training),
        plain,
        [vectors, aligned, *(weight.value for weight in matcher.compare.weights)],
    )
