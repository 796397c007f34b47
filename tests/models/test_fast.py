"""Each fast layer against the plain arithmetic that it stands for."""

import gc
import weakref
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models import CtrTower, Dam, PairDiscriminator
from mgtl_tf.models.base import precompute
from mgtl_tf.models.embeddings import FieldEmbeddings
from mgtl_tf.models.fast import precision
from mgtl_tf.models.fast.dam import Sentences
from mgtl_tf.models.fast.dropout import ByteDropout
from mgtl_tf.models.fast.folding import FoldedDense, FoldedEmbeddings, arrangement
from mgtl_tf.models.fast.matcher import _with_neighbours
from mgtl_tf.models.fast.pooling import looked_up, pooled_mean, sum_of_fields
from mgtl_tf.models.layers import dense
from mgtl_tf.models.tower import FieldDense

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


@pytest.mark.parametrize(("width", "hidden"), [(8, ()), (8, (0, 1)), (64, ()), (64, (0, 1))])
def test_pooling_and_folding_equal_a_padded_lookup_and_a_dense_layer(width, hidden):
    kinds = (FoldedEmbeddings, FoldedDense) if width == 64 else (FieldEmbeddings, FieldDense)
    embeddings, first, ids = (
        kinds[0](LAYOUT, width),
        kinds[1](LAYOUT, width, 5, hidden),
        random_ids(30),
    )
    order = np.concatenate(arrangement(LAYOUT)).tolist() if width == 64 else range(4)
    *parts, bias = first.weights

    def plain():
        mask = tf.cast(ids > 0, tf.float32)[..., None]
        vectors = tf.gather(embeddings.table.value, ids) * mask
        mean = tf.reduce_sum(vectors[:, 3:], 1) / tf.maximum(tf.reduce_sum(mask[:, 3:], 1), 1)
        fields = [*tf.unstack(vectors[:, :3], axis=1), mean]
        blocks = tf.concat([tf.reshape(part, [-1, width, 5]) for part in parts], 0)
        return bias + sum(fields[f] @ blocks[at] for at, f in enumerate(order) if f not in hidden)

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
    values, large, small = variable(rows, 128), dense(128, 256), dense(128, 128)

    def results(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            output = large(values)
            loss = tf.reduce_sum(output**2)
        return small(values), output, *tape.gradient(loss, [values, large.kernel.value])

    with precision.in_bfloat16([large, small]):
        mixed = tf.function(results, [tf.TensorSpec([None, 128])], autograph=False)(values)
    exact, *rounded = zip(mixed, results(values), strict=True)
    np.testing.assert_allclose(*exact, atol=1e-4)
    for found, expected in rounded:
        error, size = np.linalg.norm(found - expected), np.linalg.norm(expected)
        assert 1e-4 * size <= error <= 1e-2 * size


def adapted(width):
    model = CtrTower(LAYOUT, width, (5,), knots=4, fold=width == 64)
    model.adapt(random_ids(200))
    return model


def test_a_curve_climbs_its_steps():
    curves, ids = adapted(8).embeddings.curves, tf.range(1, LAYOUT.table_size)

    def plain():
        position = curves.position.numpy()[1:, None]
        climbed = (np.clip(position * 4 - np.arange(4), 0, 1) - 0.5) * (position >= 0)
        steps = tf.gather(curves.steps.value, np.repeat(range(4), LAYOUT.sizes))
        return tf.einsum("ik,ikw->iw", np.float32(climbed), steps)

    assert np.count_nonzero(plain().numpy().any(1)) == 7
    assert_same_values_and_gradients(lambda: curves(ids), plain, [curves.steps.value])


@pytest.mark.parametrize("width", [8, 64])
def test_precomputed_tables_give_the_same(width):
    model, ids = adapted(width), random_ids(30)
    expected, embeddings = model(ids), model.embeddings
    precompute([model])
    model(ids[:1])
    traced = tf.function(lambda: model(ids), autograph=False).get_concrete_function()
    np.testing.assert_allclose(traced(), expected, atol=1e-5)
    assert not any(read is embeddings.table.value for read in traced.variables)


LAYOUTS = {
    "no list": Layout([30, 400]),
    "lists alone": Layout([30, 400], [3, 2]),
    "a list first": Layout([30, 400, 5], [3, 1, 1]),
    "a vector and a list": Layout([256, 30, 400, 5], [4, 1, 3, 1], vectors=[0]),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_request_gets_the_same_vectors_and_copies_no_table(layout):
    embeddings = FieldEmbeddings(layout, 32, knots=4)
    ids = layout.join(np.random.default_rng(0).integers(-1, 5, (20, sum(layout.slots))))
    expected = embeddings(ids)
    precompute([embeddings])
    traced = tf.function(lambda: embeddings(ids), autograph=False).get_concrete_function()
    np.testing.assert_allclose(traced(), expected, atol=1e-6)
    large = {
        op.type
        for op in traced.graph.get_operations()
        if any(out.shape.rank == 2 and (out.shape[0] or 0) > 400 for out in op.outputs)
    }
    assert large - {"IdentityN"} == {"ReadVariableOp"}


def test_an_epoch_of_penalties_adds_up_to_the_tables_norm():
    layout, ids = Layout(LAYOUT.sizes, LAYOUT.slots, [False] * 4), random_ids(60)
    counts = np.bincount(ids.numpy().ravel(), minlength=layout.table_size)
    embeddings, paid = FieldEmbeddings(layout, 4, l2=3.0), 0
    embeddings.adapt(counts)
    for batch in tf.split(ids, 3):
        embeddings(batch, training=True)
        paid += sum(embeddings.losses) * 20
    used = embeddings.table.numpy()[1:][counts[1:] > 0]
    assert float(paid) == pytest.approx(3.0 * np.sum(used**2) / 2, rel=1e-4)


VECTORS = np.random.default_rng(0).normal(size=(20, 6)).astype("float32")
PAIRS = np.int32(
    [
        [1, 2, 3, 2, 5, 4, 2, 0, 0, 0],
        [7, 0, 0, 0, 0, 7, 8, 9, 1, 1],
        [0, 0, 0, 0, 0, 3, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    ]
)


def matcher(**options):
    keras.utils.set_random_seed(0)
    model = Dam(20, 6, hidden=8, **options)
    model.embeddings.table.assign(VECTORS)
    model.adapt(counts=np.arange(20))
    return model


def test_decomposable_attention_equals_its_definition():
    model = matcher()
    dam, features = model.backbone, model.features(PAIRS)
    kernel = np.r_[dam.compare_own.kernel, dam.compare_aligned]
    for row, found in zip(PAIRS[:2], features, strict=False):
        a, b = (VECTORS[ids[ids > 0]] for ids in np.split(row, 2))
        scores = dam.attend(a).numpy() @ dam.attend(b).numpy().T
        sums = [
            dam.compare(np.maximum(np.c_[own, aligned] @ kernel, 0)).numpy().sum(0)
            for own, aligned in ((a, softmax(scores, 1) @ b), (b, softmax(scores, 0).T @ a))
        ]
        np.testing.assert_allclose(found, dam.aggregate(np.concatenate(sums)[None])[0], atol=1e-5)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("ours", [False, True])
def test_a_packed_matcher_equals_its_plain_twin(ours, training):
    plain, packed = (matcher(match_signals=ours, dropout=0.3, packed=one) for one in (False, True))
    packed.set_weights(plain.get_weights())
    results = []
    for model in (plain, packed):
        model.backbone.dropout.call = lambda x, training: (
            x * (1 + training * tf.sin(tf.range(0.0, x.shape[-1])))
        )
        with tf.GradientTape() as tape:
            output = tf.sin(model(PAIRS, training=training))
        gradients = tape.gradient(output, [weight.value for weight in model.trainable_weights])
        results.append([output, *map(tf.convert_to_tensor, gradients)])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_packed_discriminator_equals_its_plain_twin():
    plain, packed = PairDiscriminator(6), PairDiscriminator(6, packed=True)
    packed.set_weights(plain.get_weights())
    found, expected = (
        packed(matcher(packed=True).embeddings(PAIRS)),
        plain(matcher().embeddings(PAIRS)),
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("ours", [False, True])
def test_a_pairs_score_ignores_its_batch_and_padding(ours):
    model = matcher(match_signals=ours, packed=True)
    together = model(PAIRS).numpy()
    assert np.isfinite(together).all()
    for row, expected in zip(PAIRS, together, strict=True):
        wider = np.pad(row.reshape(2, 5), [(0, 0), (0, 3)]).reshape(1, -1)
        np.testing.assert_allclose(model(wider)[0], expected, atol=1e-5)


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


@pytest.mark.parametrize("width", [8, 64])
def test_a_lookup_equals_a_mean_of_one(width):
    vectors, picks = variable(4, width), (tf.constant([3, 0, 3]), tf.constant([0, 2, 3]), 5)
    assert_same_values_and_gradients(
        lambda: looked_up(vectors, *picks), lambda: pooled_mean(vectors, *picks), [vectors]
    )


def test_dropout_drops_its_share_afresh_and_keeps_the_mean():
    layer, ones = ByteDropout(0.25, seed=0), tf.ones([3, 1001, 33])
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert np.array_equal(layer(ones), ones)


def test_a_custom_gradient_lives_as_long_as_its_graph_and_no_longer():
    vectors, places = variable(3, 2), tf.constant([0, 2])
    traced = tf.function(partial(looked_up, vectors, places, tf.range(2), 2), autograph=False)
    graph = weakref.ref(traced.get_concrete_function().graph)
    gc.collect()
    assert_same_values_and_gradients(traced, partial(tf.gather, vectors, places), [vectors])
    del traced
    while gc.collect():
        pass
    assert graph() is None
