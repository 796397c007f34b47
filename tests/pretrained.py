"""A tiny model and tokenizer in Hugging Face's format, so that no test has to download one."""

import json

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from tests.helpers import QUICK

LETTERS = "abeéAÉ\u0301ßİıΣσςяЯйشَकिก้한한がカ世界😀👍🏽\u200d7.,'¿—。\t\u00a0\u00ad"
TINY = [*QUICK, "Text.max_tokens=6", "Pretrained.learning_rate=0.01", "Pretrained.budget=320"]
TINY += ["Recipe.max_steps=80", "Game.warm_up_steps=20", "Game.discriminator_steps=0"]
# Its blocks are random, and have all to learn.
TINY += ["Pretrained.frozen=0.0", "Pretrained.fewest_steps=160"]
WORDS = ["a", "b", "ab", "aba", "я", "7", "世", "ße"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "ab", "aba", "##ba", "##bab", "ße", *LETTERS]
PIECES += [f"##{letter}" for letter in LETTERS]
WIDTH, HEADS, INNER, DEPTH = 12, 3, 20, 2
CONFIGS = {
    "bert": {
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "intermediate_size": INNER,
        "num_hidden_layers": DEPTH,
        "type_vocab_size": 2,
    },
    "distilbert": {"dim": WIDTH, "n_heads": HEADS, "hidden_dim": INNER, "n_layers": DEPTH},
}
# By a layer's role: its shape, and its name in BERT and in DistilBERT.
LAYERS = {
    "query": ((WIDTH, WIDTH), "attention.self.query", "attention.q_lin"),
    "key": ((WIDTH, WIDTH), "attention.self.key", "attention.k_lin"),
    "value": ((WIDTH, WIDTH), "attention.self.value", "attention.v_lin"),
    "out": ((WIDTH, WIDTH), "attention.output.dense", "attention.out_lin"),
    "first norm": ((WIDTH,), "attention.output.LayerNorm", "sa_layer_norm"),
    "up": ((INNER, WIDTH), "intermediate.dense", "ffn.lin1"),
    "down": ((WIDTH, INNER), "output.dense", "ffn.lin2"),
    "last norm": ((WIDTH,), "output.LayerNorm", "output_layer_norm"),
}


def reference_tokenizer(lower_case=True):
    vocabulary = {piece: place for place, piece in enumerate(PIECES)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, max_input_chars_per_word=100))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lower_case)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def layer_name(kind, block, role):
    if kind == "bert":
        return f"encoder.layer.{block}.{LAYERS[role][1]}"
    return f"transformer.layer.{block}.{LAYERS[role][2]}"


def sentences(rows, seed, objective="binary"):
    """The label follows how often the hypothesis has the word `界`."""
    rng = np.random.default_rng(seed)
    count = rng.integers(2 if objective == "binary" else 3, size=rows)
    labels = {"classes": np.array(["none", "one", "two"])[count], "number": 1 + 2.5 * count}
    return pd.DataFrame(
        {
            "premise": [" ".join(rng.choice(WORDS, rng.integers(3, 7))) for _ in count],
            "hypothesis": [" ".join([*rng.choice(WORDS, 3), *["界"] * n]) for n in count],
            "label": labels.get(objective, count),
        }
    )


def write_model(folder, kind="bert", **config):
    """Returns its weights."""
    tables = {"word": len(PIECES), "position": 16} | ({"token_type": 2} if kind == "bert" else {})
    shapes = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in tables.items()}
    layers = {layer_name(kind, n, role): LAYERS[role][0] for n in range(DEPTH) for role in LAYERS}
    for name, shape in (layers | {"embeddings.LayerNorm": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    weights = {
        name: np.float32(rng.normal(name.lower().endswith("norm.weight"), 0.2, shape))
        for name, shape in shapes.items()
    }
    save_file({f"{kind}.{k}": v for k, v in weights.items()}, folder / "model.safetensors")
    sizes = {"model_type": kind, "vocab_size": len(PIECES), "max_position_embeddings": 16}
    (folder / "config.json").write_text(json.dumps(sizes | CONFIGS[kind] | config))
    reference_tokenizer().save(str(folder / "tokenizer.json"))
    return weights
