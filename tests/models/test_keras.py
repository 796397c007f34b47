"""Each network as plain Keras, with no gin and no run."""

import keras
import numpy as np
import pytest

from mgtl_tf import models
from mgtl_tf.models.state import learnt_state, state

RNG = np.random.default_rng(0)
LAYOUT = models.Layout(sizes=[10, 30, 20], slots=[1, 1, 3])
IDS = LAYOUT.join(np.c_[RNG.integers(10, size=(512, 2)), RNG.integers(-1, 20, (512, 3))]).numpy()
VECTORS = RNG.normal(size=(512, 3, 4)).astype("float32")
PAIRS = RNG.integers(12, size=(512, 6))
SENTENCES = {name: one.numpy() for name, one in models.Dam(12, 8).embeddings(PAIRS).items()}
BY_ID, BY_WORD = IDS[:, 0] % 2, (PAIRS[:, 3:] == 5).any(1)


def with_backbone():
    layers = [
        keras.layers.Flatten(),
        keras.layers.Dense(8),
        keras.layers.BatchNormalization(momentum=0.5),
    ]
    return models.CtrTower(LAYOUT, backbone=keras.Sequential(layers))


CASES = {
    "tower": (lambda: models.CtrTower(LAYOUT, knots=4, l2=0.1, dropout=0.1), IDS, BY_ID),
    "folded": (lambda: models.CtrTower(LAYOUT, 64, fold=True, name="wide"), IDS, BY_ID),
    "backbone": (with_backbone, IDS, BY_ID),
    "selector": (lambda: models.Selector(LAYOUT), IDS, BY_ID),
    "discriminator": (lambda: models.Discriminator(LAYOUT, 4), VECTORS, VECTORS[:, 0, 0] > 0),
    "dam": (lambda: models.Dam(12, 8, hidden=16), PAIRS, BY_WORD),
    "pair selector": (lambda: models.PairSelector(12, 8), PAIRS, BY_WORD),
    "pair discriminator": (
        lambda: models.PairDiscriminator(8),
        SENTENCES,
        SENTENCES["premise"][..., 0].sum(1) > 0,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_fits_saves_and_loads(case):
    keras.utils.set_random_seed(0)
    make, inputs, labels = CASES[case]
    model, labels = make(), np.float32(labels)
    optimizer = keras.optimizers.Adam(0.03) if case == "dam" else models.LazyAdam(0.03)
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(inputs, labels, epochs=6, verbose=0)
    logits = model.predict(inputs, verbose=0)
    assert np.mean((logits[:, 0] > 0) == labels) > 0.9
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    np.testing.assert_allclose(loaded(inputs), logits, rtol=1e-4, atol=1e-4)
    assert loaded.optimizer.iterations == 96


@pytest.mark.parametrize("case", CASES)
def test_every_variable_has_a_name_that_is_the_same_each_time(case):
    first, second = (CASES[case][0]() for _ in range(2))
    named = state({"": first})
    assert list(named) == list(state({"": second}))
    assert set(map(id, named.values())) == set(map(id, first.variables))
    assert set(map(id, first.trainable_weights)) <= set(map(id, learnt_state({"": first}).values()))
