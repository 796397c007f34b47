import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import ndtr, softmax

from mgtl_tf import UserError
from mgtl_tf.models.pretrained import load_bert
from tests.pretrained import DEPTH, HEADS, PIECES, WIDTH, layer_name, write_model

IDS = np.array([[2, 9, 3, 11, 12, 3], [2, 3, 4, -1, -1, -1], [7, -1, -1, -1, -1, -1]])
SEGMENTS = np.array([[0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 0, 0], [0] * 6])


def hidden_states(weights, kind, ids, segments, with_mean=False):
    """Of one unpadded row, as Devlin et al. (2019) define them. `with_mean`, the last block reads
    the tokens' mean too, which is no key."""

    def layer(name, x):
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if weight.ndim == 2:
            return x @ weight.T + bias
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * weight + bias

    x = weights["embeddings.word_embeddings.weight"][ids]
    x += weights["embeddings.position_embeddings.weight"][: len(ids)]
    if kind == "bert":
        x += weights["embeddings.token_type_embeddings.weight"][segments]
    x = layer("embeddings.LayerNorm", x)
    for block in range(DEPTH):

        def own(role, x, block=block):
            return layer(layer_name(kind, block, role), x)

        if with_mean and block == DEPTH - 1:
            x = np.vstack([x, x.mean(0)])
        q, k, v = (own(role, x).reshape(len(x), HEADS, -1) for role in ("query", "key", "value"))
        k, v = k[: len(ids)], v[: len(ids)]
        attention = softmax(np.einsum("ihs,jhs->hij", q, k) / (WIDTH / HEADS) ** 0.5, -1)
        x = own(
            "first norm", x + own("out", np.einsum("hij,jhs->ihs", attention, v).reshape(x.shape))
        )
        up = own("up", x)
        x = own("last norm", x + own("down", up * ndtr(up)))
    return x


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_hidden_states_follow_the_definition_whatever_the_padding(kind, tmp_path):
    weights = write_model(tmp_path, kind)
    model, tokenizer = load_bert(tmp_path)
    assert (tokenizer.pieces, tokenizer.strip_accents) == (PIECES, True)
    specs = [tf.TensorSpec([None, None], tf.int64)] * 2
    traced = tf.function(lambda *pair: model(*pair), input_signature=specs, autograph=False)
    for ids, segments, found in zip(IDS, SEGMENTS, traced(IDS, SEGMENTS).numpy(), strict=True):
        expected = hidden_states(weights, kind, ids[ids >= 0], segments[ids >= 0])
        np.testing.assert_allclose(found[ids >= 0], expected, atol=1e-5)
        assert not found[ids < 0].any()
    for ids, segments, found in zip(IDS, SEGMENTS, model.summary(IDS, SEGMENTS), strict=True):
        expected = hidden_states(weights, kind, ids[ids >= 0], segments[ids >= 0], with_mean=True)
        np.testing.assert_allclose(found, expected[-1], atol=1e-5)
    model.save("bert.keras")
    np.testing.assert_array_equal(keras.saving.load_model("bert.keras")(IDS), model(IDS))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "roberta"}, "is roberta. Only"),
        ({"position_embedding_type": "relative_key"}, "relative_key positions"),
        ({"num_hidden_layers": 3}, "lacks 'encoder.layer.2"),
        ({"intermediate_size": 7}, "Cannot load"),
    ],
)
def test_another_model_is_refused_by_name(config, message, tmp_path):
    write_model(tmp_path, **config)
    with pytest.raises(UserError, match=message):
        load_bert(tmp_path)


def test_pickled_weights_are_not_opened(tmp_path):
    write_model(tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="model.safetensors"):
        load_bert(tmp_path)
